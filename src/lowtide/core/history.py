"""A request's messages, hashed into the chain that keys the journal. Only what is new is read."""

from collections.abc import Callable
from itertools import accumulate, repeat
from typing import Generic, TypeVar, TypeVarTuple

from msgspec import Struct
from xxhash import xxh3_128_digest

from lowtide.core.conversation import Message, Stamp
from lowtide.dialects.base import Dialect, Request
from lowtide.dialects.wire import Unreadable, dumps

T = TypeVar("T")
Args = TypeVarTuple("Args")

REMEMBERED = 50_000
"""Messages in each of two generations."""
RUN = 16
"""Messages that are remembered together, so that an old history is not walked one by one."""


def extend(key: bytes, digest: bytes) -> bytes:
    return xxh3_128_digest(key + digest)


class History(Struct):
    tenant: str
    dialect: Dialect
    request: Request
    hashes: list[bytes] = []
    """Of each entry's bytes."""
    stamps: list[Stamp] = []
    keys: list[bytes] = []
    reasonings: list[str] = []
    marks: dict[int, int] = {}
    """The client's breakpoints: a lifetime by position."""
    parsed: dict[int, Message] = {}

    def message(self, position: int) -> Message:
        if position not in self.parsed:
            try:
                self.parsed[position] = self.dialect.read(self.request.entries[position])
            except Unreadable:  # it passes through, for the provider to judge
                self.parsed[position] = Message("system", Stamp(self.hashes[position]))
        return self.parsed[position]


class _Run(Struct, frozen=True, gc=False):
    stamps: list[Stamp]
    keys: list[bytes]
    reasonings: list[str]
    marks: dict[int, int]


class _Memo(Generic[T]):
    """Keeps what was used in this generation or the last. Any thread may call it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._new: dict[bytes, T] = {}
        self._old: dict[bytes, T] = {}

    def __call__(self, name: bytes, make: Callable[[*Args], T], *args: *Args) -> T:
        if (value := self._new.get(name)) is None:
            if len(self._new) >= self._size:
                self._new, self._old = {}, self._new
            value = self._new[name] = self._old.get(name) or make(*args)
        return value


class Hasher:
    def __init__(self) -> None:
        self._stamps: _Memo[Stamp] = _Memo(REMEMBERED)
        self._runs: _Memo[_Run] = _Memo(REMEMBERED // RUN)

    def __call__(self, tenant: str, dialect: Dialect, request: Request) -> History:
        key = xxh3_128_digest(dumps((tenant, dialect.name, request.held)))
        salt = int.from_bytes(key[:8])  # tenants share nothing, not even by a collision
        history = History(tenant, dialect, request, list(map(xxh3_128_digest, request.entries, repeat(salt))))
        for start in range(0, len(history.hashes), RUN):
            if len(hashes := history.hashes[start : start + RUN]) == RUN:
                run = self._runs(b"".join((key, *hashes)), self._run, history, key, start, hashes)
            else:
                run = self._run(history, key, start, hashes)
            history.stamps += run.stamps
            history.keys += run.keys
            history.reasonings += run.reasonings
            history.marks |= run.marks
            key = run.keys[-1]
        return history

    def _run(self, history: History, key: bytes, start: int, hashes: list[bytes]) -> _Run:
        stamps = [self._stamps(hash, _stamp, history, at) for at, hash in enumerate(hashes, start)]
        return _Run(
            stamps,
            list(accumulate([stamp.digest for stamp in stamps], extend, initial=key))[1:],
            [stamp.reasoning for stamp in stamps],
            {at: stamp.marks[-1] for at, stamp in enumerate(stamps, start) if stamp.marks},
        )


def _stamp(history: History, position: int) -> Stamp:
    return history.message(position).stamp
