"""An output that repeats an earlier one becomes a pointer to it."""

from typing import Annotated

from msgspec import Meta

from lowtide.core.markers import MARKER
from lowtide.core.settings import Section
from lowtide.reducers.base import Configured, Context, Draft, Reason
from lowtide.reducers.envelope import payloads
from lowtide.reducers.pointers import asked_again, digest, holding, pointer, recent

WRAPPING = 2000
"""How much a client's header and reminders may add to an output."""


class Settings(Section, frozen=True):
    min_chars: Annotated[int, Meta(ge=0, description="A shorter repeat is cheaper to read than to look up.")] = 300
    max_age: Annotated[int, Meta(ge=0, description="How many turns back a pointer may reach.")] = 40


class Dedup(Configured[Settings]):
    name = "dedup"
    lossless = False

    def reduce(self, draft: Draft, context: Context) -> Draft | Reason:
        assert context.marker
        text, size = draft.original, len(draft.original)
        if size < self.settings.min_chars:
            return "too_small"
        for _, earlier in holding(recent(context, self.settings.max_age, size, 2 * size + WRAPPING), [digest(text)]):
            if any(payload.text == text for payload in payloads(earlier.original)) and not MARKER.search(earlier.shown):
                if asked_again(context):
                    return "asked_again"
                marker = context.marker(f"output, the {pointer(earlier, context)}", size)
                return Draft(marker, text, draft.kind, None, (earlier.call_id,))
        return "no_match"
