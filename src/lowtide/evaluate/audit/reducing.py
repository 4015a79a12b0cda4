"""Lets the replays of one script share their reducers' work."""

from collections.abc import Iterator, Reversible

from msgspec.structs import replace

from lowtide.reducers import Context, Earlier, Reducer
from lowtide.reducers.base import Draft, Reason

Results = dict[tuple[int, str, Draft], Draft | Reason]
"""By turn, call and draft."""


class _Watched:
    def __init__(self, earlier: Reversible[Earlier]) -> None:
        self._earlier, self.read = earlier, False

    def __reversed__(self) -> Iterator[Earlier]:
        self.read = True
        return reversed(self._earlier)

    def __iter__(self) -> Iterator[Earlier]:
        self.read = True
        return iter(self._earlier)


class Shared:
    """A reducer with a memory. What depends on earlier outputs is not kept, since each replay sweeps others."""

    def __init__(self, reducer: Reducer, results: Results) -> None:
        self.name, self.lossless, self._reducer, self._results = reducer.name, reducer.lossless, reducer, results

    def reduce(self, draft: Draft, context: Context) -> Draft | Reason:
        key = context.turn, context.call.id if context.call else "", draft
        if (result := self._results.get(key)) is None:
            result = self._reducer.reduce(draft, replace(context, earlier=(earlier := _Watched(context.earlier))))
            if not earlier.read:
                self._results[key] = result
        return result
