"""Hides blocks that an output has already printed, and runs of progress lines."""

import re
from typing import Annotated

from msgspec import Meta

from lowtide.core.settings import Section
from lowtide.reducers.base import Configured, Context, Draft, Reason
from lowtide.reducers.cuts import FAILURE, Cut, hide, may_be_source, runs
from lowtide.reducers.repeats import shared

# Only the time of day is disregarded. Any other number may be the very thing that was asked for.
CLOCK = re.compile(r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?")
BAR_SIGNS = ("%|", "━━━", "[=", "[#", "% (")
"""Every bar has one, and they are far quicker to look for."""
PROGRESS_BAR = re.compile(r"\d%\||━━━ +\d|\[[=#]{2,100}>? {0,100}\] +\d|(?:objects|deltas|files): +\d+% \(")


class Settings(Section, frozen=True):
    min_run: Annotated[int, Meta(ge=0, description="The fewest characters that one marker may replace.")] = 300


class Extract(Configured[Settings]):
    name = "extract"
    lossless = False

    def reduce(self, draft: Draft, context: Context) -> Draft | Reason:
        if len(draft.text) < 2 * self.settings.min_run:
            return "too_small"
        if draft.kind in ("search", "source"):
            return "source"
        lines = draft.text.split("\n")
        keys = CLOCK.sub("", draft.text).split("\n") if draft.kind != "data" and ":" in draft.text else lines
        # A repeat keeps its first and last line, to show what repeats and until when.
        what = "repeating lines above" if keys == lines else "repeating lines above but for their times"
        cuts = [Cut(start + 1, stop - 1, what) for start, stop, _ in shared(keys, keys)]
        if any(sign in draft.text for sign in BAR_SIGNS):
            bars = [bool(PROGRESS_BAR.search(line)) and not FAILURE.search(line) for line in lines]
            for cut in cuts:
                bars[cut.start : cut.stop] = [False] * (cut.stop - cut.start)
            cuts += [Cut(run.start, run.stop - 1, run.what) for run in runs(bars, "progress bars")]
        if cuts and may_be_source(draft):
            return "source"
        return hide(draft, context, lines, sorted(cuts), self.settings.min_run)
