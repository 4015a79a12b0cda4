"""Runs the reducers over one output, and holds each to the rules that bind them all."""

import logging
from collections.abc import Sequence

from lowtide.core.markers import MARKER
from lowtide.reducers.base import Context, Draft, Reason, Reducer, Shaped
from lowtide.reducers.calls import kind_of
from lowtide.reducers.envelope import payloads

MIN_CHARS = 100
"""Nothing worth having can be saved on less."""

log = logging.getLogger(__name__)


def shape(text: str, context: Context, reducers: Sequence[Reducer]) -> Shaped:
    """`text` as the model should see it. A reducer that raises, or saves nothing, is passed over."""
    if len(text) < MIN_CHARS or MARKER.search(text):
        reason = "too_small" if len(text) < MIN_CHARS else "already_shaped"
        return Shaped(text, {}, {reducer.name: reason for reducer in reducers}, False, ())
    kind = kind_of(context.call)
    saved: dict[str, int] = {}
    declined = {reducer.name: "too_small" for reducer in reducers}
    parts: list[str] = []
    leans_on: list[str] = []
    done = 0
    for payload in payloads(text):
        if len(payload.text) < MIN_CHARS:
            continue
        first = text.count("\n", 0, payload.start) + 1
        numbers = None if payload.quoted else range(first, first + payload.text.count("\n") + 2)
        draft, encoded = Draft(payload.text, payload.text, kind, numbers), text[payload.start : payload.stop]
        for reducer in reducers:
            result = _attempt(reducer, draft, context)
            if isinstance(result, str):
                declined[reducer.name] = result
            elif len(shorter := payload.encode(result.text)) < len(encoded):
                saved[reducer.name] = saved.get(reducer.name, 0) + len(encoded) - len(shorter)
                draft, encoded = result, shorter
            else:
                declined[reducer.name] = "no_match" if result.text == draft.text else "not_smaller"
        parts += text[done : payload.start], encoded
        leans_on += draft.leans_on
        done = payload.stop
    return Shaped(
        "".join([*parts, text[done:]]),
        saved,
        {name: reason for name, reason in declined.items() if name not in saved},
        any(not reducer.lossless for reducer in reducers if reducer.name in saved),
        tuple(dict.fromkeys(leans_on)),
    )


def _attempt(reducer: Reducer, draft: Draft, context: Context) -> Draft | Reason:
    if not reducer.lossless and context.marker is None:
        return "cannot_expand"
    if not reducer.lossless and draft.kind == "instructions":
        return "instructions"
    try:
        return reducer.reduce(draft, context)
    except Exception as error:
        # Only the type: an exception's message may quote the output.
        log.warning("reducer %s raised %s and was skipped", reducer.name, type(error).__name__)
        return "error"
