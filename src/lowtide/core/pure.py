"""Lets a host that plays one history several times do the work on its texts once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Args = TypeVarTuple("Args")

_results: ContextVar[dict[object, Any] | None] = ContextVar("results", default=None)


def pure(work: Callable[[*Args], T]) -> Callable[[*Args], T]:
    """Marks a function whose result follows from its hashable arguments, is not None, and is never changed."""

    @wraps(work)
    def reused(*args: *Args) -> T:
        if (results := _results.get()) is None:
            return work(*args)
        if (result := results.get(key := (work, args))) is None:
            result = results[key] = work(*args)
        return result

    return reused


@contextmanager
def reusing() -> Iterator[None]:
    """Within it, every result of a `pure` function is kept."""
    token = _results.set({})
    try:
        yield
    finally:
        _results.reset(token)
