"""A re-read or a re-run shows what changed, and points to the earlier output for the rest."""

from typing import Annotated

from msgspec import Meta

from lowtide.core.markers import MARKER
from lowtide.core.pure import pure
from lowtide.core.settings import Section
from lowtide.reducers.base import Configured, Context, Draft, Earlier, Reason
from lowtide.reducers.calls import files, target
from lowtide.reducers.cuts import Cut, hide
from lowtide.reducers.envelope import payloads
from lowtide.reducers.pointers import asked_again, bare, digest, holding, pointer, recent
from lowtide.reducers.repeats import Listing

MAX_PROBES = 8
MAX_BASES = 3
MAX_FILES = 6
SEARCH_CHARS = 40_000
"""How much earlier text is searched, on top of four times the output's own size."""


class Settings(Section, frozen=True):
    min_chars: Annotated[int, Meta(ge=0, description="A shorter output is a close look, and is shown whole.")] = 1000
    min_run: Annotated[int, Meta(ge=0, description="The fewest characters that one pointer may replace.")] = 400
    min_share: Annotated[
        float, Meta(ge=0, le=1, description="An output that repeats less than this is easier to read whole.")
    ] = 0.3
    max_age: Annotated[int, Meta(ge=0, description="How many turns back a pointer may reach.")] = 40


class XDedup(Configured[Settings]):
    name = "xdedup"
    lossless = False

    def reduce(self, draft: Draft, context: Context) -> Draft | Reason:
        if len(draft.text) < self.settings.min_chars:
            return "too_small"
        if not (related := self._related(draft, context)):
            return "no_match"
        probes = _probes(draft.text, min(MAX_PROBES, len(draft.text) // max(1, self.settings.min_run) + 1))
        if not (scored := holding(related, probes)):
            return "no_match"
        bases = [earlier for _, earlier in sorted(scored, key=lambda pair: -pair[0])[:MAX_BASES]]
        if asked_again(context):
            return "asked_again"
        cuts = [
            Cut(start, stop, pointer(bases[number], context), (bases[number].call_id,))
            for start, stop, number in _repeated(draft.text, tuple(map(_visible, bases)), self.settings.min_run)
        ]
        result = hide(draft, context, draft.text.split("\n"), cuts, self.settings.min_run)
        if isinstance(result, Draft) and len(result.text) > (1 - self.settings.min_share) * len(draft.text):
            return "no_match"
        return result

    def _related(self, draft: Draft, context: Context) -> list[Earlier]:
        """A file is compared only with views of itself: a model cannot edit one file by quoting its sibling."""
        names = files(context.call)[:MAX_FILES] if draft.kind == "source" else []
        tool = context.call and context.call.name
        budget, related = SEARCH_CHARS + 4 * len(draft.text), []
        for earlier in recent(context, self.settings.max_age, self.settings.min_run):
            if len(earlier.original) > budget:
                continue
            if (
                any(map(target(earlier.call).__contains__, names))
                if names
                else tool == (earlier.call and earlier.call.name)
            ):
                budget -= len(earlier.original)
                related.append(earlier)
        return related


@pure
def _probes(text: str, count: int) -> set[bytes]:
    """For long lines from all over the text."""
    lines = text.split("\n")
    step = len(lines) // count + 1
    longest = [max(lines[at : at + step], key=len) for at in range(0, len(lines), step)]
    return set(map(digest, filter(None, bare(longest))))


def _visible(earlier: Earlier) -> str:
    """Without a marker, the model has all of the original, if in another layout. With one, only what is shown."""
    return earlier.shown if MARKER.search(earlier.shown) else earlier.original


@pure
def _repeated(text: str, outputs: tuple[str, ...], min_run: int) -> list[tuple[int, int, int]]:
    """In order, the start and stop of each stretch of lines that one of `outputs` holds, and the first that does."""
    listing = Listing(text)
    bases = (Listing("\n\0\n".join(payload.text for payload in payloads(output))) for output in outputs)
    return sorted((*stretch, number) for number, base in enumerate(bases) for stretch in listing.take(base, min_run))
