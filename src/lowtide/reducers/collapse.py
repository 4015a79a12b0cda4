"""Keeps the head and tail of a huge output, and the failures in between."""

import re
from bisect import bisect_right
from itertools import accumulate
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from lowtide.core.markers import MARKER
from lowtide.core.settings import Section
from lowtide.reducers.base import Configured, Context, Draft, Reason
from lowtide.reducers.cuts import FAILURE, hide, may_be_source, runs

JSON_START = re.compile(r'^(?:\{\s*+"|\[\s*+\{|\[\d+\]\{)', re.MULTILINE)
SECTION = re.compile(r"^ {0,4}#{2,4} \w", re.MULTILINE)
AROUND_FAILURE = 2
MARKER_CHARS = 120
"""About what it costs to break the hidden middle in two."""


class Settings(Section, frozen=True):
    min_chars: Annotated[int, Meta(ge=0, description="A shorter output is shown whole.")] = 16_000
    min_document_chars: Annotated[
        int, Meta(ge=0, description="The same for JSON, Markdown and answers of other tools, which get read through.")
    ] = 50_000
    head_chars: Annotated[int, Meta(ge=0, description="How much of the start is kept.")] = 6000
    tail_chars: Annotated[int, Meta(ge=0, description="How much of the end is kept.")] = 4000
    failure_chars: Annotated[int, Meta(ge=0, description="How much is kept of the failures in between.")] = 6000


class Collapse(Configured[Settings]):
    name = "collapse"
    lossless = False

    def reduce(self, draft: Draft, context: Context) -> Draft | Reason:
        settings = self.settings
        size = len(draft.text)
        if size < settings.min_chars or (size < settings.min_document_chars and _is_document(draft)):
            return "too_small"
        if may_be_source(draft):
            return "source"
        lines = draft.text.split("\n")
        sizes = [len(line) + 1 for line in lines]
        # Each end keeps at least one line, which is clipped below if it is too long.
        start = max(1, bisect_right(list(accumulate(sizes)), settings.head_chars))
        stop = len(lines) - max(1, bisect_right(list(accumulate(reversed(sizes))), settings.tail_chars))
        hidden = [start <= at < stop for at in range(len(lines))]
        budget = 0 if draft.kind == "search" else settings.failure_chars  # a hit on "error" is no failure
        for at in range(start, stop):
            if budget <= 0:
                break
            if FAILURE.search(lines[at]):
                for near in range(max(start, at - AROUND_FAILURE), min(stop, at + AROUND_FAILURE + 1)):
                    budget -= sizes[near] * hidden[near]
                    hidden[near] = False
                budget -= MARKER_CHARS
        result = hide(draft, context, lines, runs(hidden, "the middle"), 0)
        draft = result if isinstance(result, Draft) else draft
        return replace(draft, text="\n".join(self._clip(line, context) for line in draft.text.split("\n")))

    def _clip(self, line: str, context: Context) -> str:
        assert context.marker
        start, stop = self.settings.head_chars, len(line) - self.settings.tail_chars
        if stop - start <= MARKER_CHARS or MARKER.search(line):
            return line
        return line[:start] + context.marker("the middle of this line", stop - start) + line[stop:]


def _is_document(draft: Draft) -> bool:
    return draft.kind == "data" or bool(JSON_START.search(draft.text, 0, 300) or SECTION.search(draft.text))
