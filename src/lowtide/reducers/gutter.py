"""Removes the padding in front of line numbers, and the numbers of empty lines. All that follows a number stays."""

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
EMPTY = re.compile(r"\n(?P<own>\d{1,9})([→\t])(?=\n(?P<next>\d{1,9})\2)", re.ASCII)
NUMBERING = re.compile(r"\bnl\b|\bcat +-\w*[nb]")


class Settings(Section, frozen=True):
    min_lines: Annotated[int, Meta(ge=1, description="Fewer numbered lines may not be a listing.")] = 4


class Gutter(Configured[Settings]):
    name = "gutter"
    lossless = True

    def reduce(self, draft: Draft, context: Context) -> Draft | Reason:
        if "\t" not in draft.text and "→" not in draft.text:
            return "no_match"
        padded = "\n" + draft.text
        text, lines = PADDING.subn("\n", padded)
        if lines < self.settings.min_lines:
            return "no_match"
        if (ran := command(context.call)) and not NUMBERING.search(ran):
            return "source"  # the numbers are the file's own
        if UNPADDED.search(padded):  # padding every number again would not give back the input
            return "unverified"
        return replace(draft, text=EMPTY.sub(_unnumbered, text[1:]))


def _unnumbered(empty: re.Match[str]) -> str:
    """Only a number that the next line's implies may go."""
    return "\n" if empty["own"] == str(int(empty["next"]) - 1) else empty[0]
