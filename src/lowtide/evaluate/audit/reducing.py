"""Lets the replays of one script share their reducers' work."""

from lowtide.config import Config
from lowtide.core.arrivals import reducers_for
from lowtide.reducers import Context, Reducer
from lowtide.reducers.base import Draft, Reason
from lowtide.reducers.registry import LOOKING_BACK

Results = dict[tuple[int, str, Draft], Draft | Reason]
"""By turn, call and draft."""


class _Remembering:
    def __init__(self, reducer: Reducer, results: Results) -> None:
        self.name, self.lossless, self._reducer, self._results = reducer.name, reducer.lossless, reducer, results

    def reduce(self, draft: Draft, context: Context) -> Draft | Reason:
        key = context.turn, context.call.id if context.call else "", draft
        return self._results.get(key) or self._results.setdefault(key, self._reducer.reduce(draft, context))


def sharing(config: Config, kept: dict[object, Results]) -> list[Reducer]:
    """`kept` is by a reducer's settings. What depends on earlier outputs is not kept: each replay sweeps others."""
    return [
        reducer
        if reducer.name in LOOKING_BACK
        else _Remembering(reducer, kept.setdefault(getattr(config.components, reducer.name), {}))
        for reducer in reducers_for(config)
    ]
