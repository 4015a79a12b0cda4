"""Collects what each component did, declined and took, for one line of the ledger."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Meter:
    def __init__(self, timer: Callable[[], float]) -> None:
        self.timer = timer
        self.counts: dict[str, float] = defaultdict(float)
        self.detail: dict[str, Any] = {}

    def add(self, component: str, figure: str, amount: float = 1) -> None:
        if amount:
            self.counts[f"components/{component}/{figure}"] += amount

    def decline(self, component: str, reason: str) -> None:
        self.add(component, f"declines/{reason}")

    @contextmanager
    def timing(self, component: str) -> Iterator[None]:
        began = self.timer()
        try:
            yield
        finally:
            self.add(component, "latency/total_ms", 1000 * (self.timer() - began))
            self.add(component, "latency/runs")
