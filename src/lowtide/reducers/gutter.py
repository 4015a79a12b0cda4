"""Removes the padding in front of line numbers. The numbers, and all that follows them, stay."""

import re
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from lowtide.core.settings import Section
from lowtide.reducers.base import Configured, Context, Draft, Reason
from lowtide.reducers.calls import command

WIDTH = 6
"""As `cat -n` and `nl` pad, and the file viewers that copy them."""
PADDING = re.compile(rf"\n(?=[ \d]{{{WIDTH}}}[→\t]) +(?=\d+[→\t])")
UNPADDED = re.compile(rf"\n\d{{1,{WIDTH - 1}}}[→\t]")
NUMBERING = re.compile(r"\bnl\b|\bcat +-\w*[nb]")


class Settings(Section, frozen=True):
    min_lines: Annotated[int, Meta(ge=1, description="Fewer numbered lines may not be a listing.")] = 4


class Gutter(Configured[Settings]):
    name = "gutter"
    lossless = True

    def reduce(self, draft: Draft, context: Context) -> Draft | Reason:
        padded = "\n" + draft.text
        text, lines = PADDING.subn("\n", padded)
        if lines < self.settings.min_lines:
            return "no_match"
        if (ran := command(context.call)) and not NUMBERING.search(ran):
            return "source"  # the numbers are the file's own
        # Padding every number again gives back the input, unless some had none to begin with.
        return "unverified" if UNPADDED.search(padded) else replace(draft, text=text[1:])
