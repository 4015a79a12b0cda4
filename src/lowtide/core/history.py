"""A request's messages, and the hash chain over them that keys the journal."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from xxhash import xxh3_128_digest

from lowtide.core.conversation import Message, Stamp
from lowtide.core.spans import Elided
from lowtide.dialects.base import Dialect, Entry, Request
from lowtide.dialects.wire import Unreadable


def extend(key: bytes, digest: bytes) -> bytes:
    return xxh3_128_digest(key + digest)


class Chain(Struct, kw_only=True):
    """What every request needs to know of each of its messages. It holds none of their text."""

    root: bytes = b""
    """The key before the first message."""
    hashes: list[bytes] = []
    """Of each entry's bytes."""
    stamps: list[Stamp] = []
    keys: list[bytes] = []
    reasonings: list[str] = []
    marks: dict[int, int] = {}
    """The client's breakpoints: a lifetime by position."""

    def fields(self) -> dict[str, Any]:
        """Those of a `Chain` alone, not copied."""
        return {name: getattr(self, name) for name in Chain.__struct_fields__}

    def first(self, count: int) -> "Chain":
        return Chain(
            root=self.root,
            hashes=self.hashes[:count],
            stamps=self.stamps[:count],
            keys=self.keys[:count],
            reasonings=self.reasonings[:count],
            marks={at: seconds for at, seconds in self.marks.items() if at < count},
        )

    def add(self, hash: bytes, stamp: Stamp) -> None:
        if stamp.marks:
            self.marks[len(self.keys)] = stamp.marks[-1]
        self.keys.append(extend(self.keys[-1] if self.keys else self.root, stamp.digest))
        self.hashes.append(hash)
        self.stamps.append(stamp)
        self.reasonings.append(stamp.reasoning)


class History(Chain):
    tenant: str
    dialect: Dialect
    request: Request
    """With `elided`, its `entries` are not all of them: use `entry`."""
    elided: Elided | None = None
    parsed: dict[int, Message] = {}

    def entry(self, position: int) -> Entry:
        entries = self.request.entries
        return self.elided.entry(entries, position) if self.elided else entries[position]

    def message(self, position: int) -> Message:
        if position not in self.parsed:
            try:
                self.parsed[position] = self.dialect.read(self.entry(position))
            except Unreadable:  # it passes through, for the provider to judge
                self.parsed[position] = Message("system", Stamp(xxh3_128_digest(self.entry(position), salt(self.root))))
        return self.parsed[position]

    def with_changes(self, changes: Mapping[int, bytes]) -> Sequence[Entry]:
        """The entries, with others at some positions. A run of old ones may come as one; the last never does."""
        if self.elided:
            return self.elided.with_changes(self.request.entries, changes)
        entries = list(self.request.entries)
        for position, entry in changes.items():
            entries[position] = entry
        return entries


def salt(root: bytes) -> int:
    """Tenants share nothing, not even by a collision."""
    return int.from_bytes(root[:8])
