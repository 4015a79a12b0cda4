"""Writes once the start that a run of log lines shares: a job's name, a logger's, a package's path."""

import re
from collections.abc import Iterator
from itertools import groupby, islice
from operator import itemgetter
from os.path import commonprefix
from typing import Annotated

from msgspec import Meta

from lowtide.core.markers import MARKER
from lowtide.core.settings import Section
from lowtide.reducers.base import Configured, Context, Draft, Reason
from lowtide.reducers.cuts import FAILURE, may_be_source
from lowtide.reducers.format import keeps_layout

MORE = "…"
HEADING = re.compile(rf"(.*){MORE} \[starts the next (\d{{1,9}}) lines\]")


class Settings(Section, frozen=True):
    min_start: Annotated[int, Meta(ge=4, description="Lines form a run if so many characters agree.")] = 16
    min_saving: Annotated[int, Meta(ge=1, description="Saving fewer characters is not worth a heading.")] = 60


class PrefixFold(Configured[Settings]):
    name = "prefixfold"
    lossless = True

    def reduce(self, draft: Draft, context: Context) -> Draft | Reason:
        if refusal := keeps_layout(draft, context) if draft.kind == "command" else "source":
            return refusal
        lines, start = draft.text.split("\n"), itemgetter(slice(self.settings.min_start))
        if len(set(map(start, lines))) == len(lines):
            return "no_match"
        folded = [line for _, run in groupby(lines, start) for line in self._fold(list(run))]
        if len(folded) == len(lines):
            return "no_match"
        if may_be_source(draft):
            return "source"
        if MARKER.search(draft.text):  # the lines beside a marker are to read as those that it stands for
            return "already_shaped"
        return draft.rearranged("\n".join(folded)) if list(_unfold(folded)) == lines else "unverified"

    def _fold(self, run: list[str]) -> list[str]:
        """No word is split, and a line that reports a failure stays whole."""
        if len(run) < 3 or run[0].startswith((MORE, " " * self.settings.min_start)):
            return run
        shared = commonprefix(run)  # noqa: RUF071 (cut back to a word's end below)
        start = shared[: max(map(shared.rfind, " \t/")) + 1]
        heading = f"{start}{MORE} [starts the next {len(run)} lines]"
        if len(run) * (len(start) - len(MORE)) - len(heading) < self.settings.min_saving:
            return run
        if any(map(FAILURE.search, run)):
            return run
        return [heading, *(MORE + line[len(start) :] for line in run)]


def _unfold(folded: list[str]) -> Iterator[str]:
    """The inverse. It fails to give the input back where the input already had a heading."""
    for line in (lines := iter(folded)):
        if heading := HEADING.fullmatch(line):
            yield from (heading[1] + rest.removeprefix(MORE) for rest in islice(lines, int(heading[2])))
        else:
            yield line
