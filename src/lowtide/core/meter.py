"""Collects what each component did, declined and took, for one line of the ledger."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Meter:
    """With no `timer` it is not `itemised`: the caller wants only net dollars, sweeps and lessons."""

    def __init__(self, timer: Callable[[], float] | None) -> None:
        self.timer, self.itemised = timer or float, timer is not None
        self.counts: dict[str, float] = defaultdict(float)
        self.detail: dict[str, Any] = {}
        self._accounts: list[tuple[Mapping[str, str], Mapping[str, float]]] = []

    def add(self, component: str, figure: str, amount: float = 1) -> None:
        if amount:
            self.counts[f"components/{component}/{figure}"] += amount

    def decline(self, component: str, reason: str) -> None:
        if self.itemised:
            self.counts[f"components/{component}/declines/{reason}"] += 1

    def timed(self, component: str, work: Callable[[*Args], T], *args: *Args) -> T:
        if not self.itemised:
            return work(*args)
        began = self.timer()
        try:
            return work(*args)
        finally:
            self._ran(component, self.timer() - began)

    def reduced(self, declined: Mapping[str, str], seconds: Mapping[str, float]) -> None:
        """Takes the account of one output's way through the reducers. No request waits for it to be counted."""
        if self.itemised:
            self._accounts.append((declined, seconds))

    def settled(self) -> dict[str, float]:
        """`counts`, with those accounts."""
        while self._accounts:
            declined, seconds = self._accounts.pop()
            for component, reason in declined.items():
                self.decline(component, reason)
            for component, taken in seconds.items():
                self._ran(component, taken)
        return self.counts

    def _ran(self, component: str, seconds: float) -> None:
        self.counts[f"components/{component}/latency/total_ms"] += 1000 * seconds
        self.counts[f"components/{component}/latency/runs"] += 1
