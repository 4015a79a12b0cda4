"""Where a history's entries lie in a body, so that those seen before need not be split again."""

import re
from array import array
from collections.abc import Mapping, Sequence

from msgspec import Raw, Struct

from lowtide.dialects import wire
from lowtide.dialects.base import Entry
from lowtide.dialects.wire import HISTORIES, loads

STAND_IN = b'{"role":"user","content":"[lowtide: old messages]"}'
"""Takes the place of the elided entries while a body is parsed. It is never sent."""
MAX_HEAD = 1_000_000
"""No tools and instructions are longer."""

_OPENING = re.compile(rb'"(?:%b)"\s*:\s*\[' % "|".join(HISTORIES).encode())
_BETWEEN = re.compile(rb"[\s,]+")


def from_history(body: bytes) -> int | None:
    """Where the history seems to begin. A nested field of that name misleads it, which only costs a whole parse."""
    return found.end() if (found := _OPENING.search(body, 0, MAX_HEAD)) else None


class Spans(Struct, frozen=True):
    """Of the first entries, counted from where the history begins."""

    starts: "array[int]"
    ends: "array[int]"

    @classmethod
    def none(cls) -> "Spans":
        return cls(array("q"), array("q"))

    def extended(self, body: bytes, origin: int, preamble: Sequence[Entry], entries: Sequence[Entry]) -> "Spans":
        """With the `entries` that come next, for as long as they stand in `body` byte for byte."""
        starts, ends = self.starts[:], self.ends[:]
        end = origin + ends[-1] if ends else _past(body, origin, preamble)
        for entry in entries if end else ():
            start = _next_element(body, end)
            # A dialect joins the elements of one reply with bare commas, whatever the client had between them.
            if not (end := _past(body, start, [entry]) or _past(body, start, loads(wire.array([entry]), list[Raw]))):
                break
            starts.append(start - origin)
            ends.append(end - origin)
        return Spans(starts, ends)


def _next_element(body: bytes, at: int) -> int:
    between = _BETWEEN.match(body, at)
    return between.end() if between else at


def _past(body: bytes, at: int, elements: Sequence[Entry]) -> int:
    """Where `elements` end if they come next, or else 0."""
    for element in elements:
        if not body.startswith(element, at := _next_element(body, at)):
            return 0
        at += len(element)
    return at


class Elided(Struct, frozen=True):
    """All of `spans` but the first and the last, which a dialect needs to tell where its entries begin and end.

    Its methods take the entries that were `parsed` with `STAND_IN` as the second.
    """

    body: bytes
    origin: int
    spans: Spans
    stop: int
    """The first position after them."""

    @classmethod
    def of(cls, body: bytes, origin: int, spans: Spans) -> "Elided":
        return cls(body, origin, spans, len(spans.starts) - 1)

    def abridged(self) -> bytes:
        body, starts = memoryview(self.body), self.spans.starts
        return b"".join((body[: self.origin + starts[1]], STAND_IN, b",", body[self.origin + starts[-1] :]))

    def fits(self, parsed: Sequence[Entry]) -> bool:
        """Whether what was taken out was indeed part of the history."""
        return len(parsed) > 2 and memoryview(parsed[1]) == STAND_IN

    def entry(self, parsed: Sequence[Entry], position: int) -> Entry:
        if position >= self.stop or not position:
            return parsed[position and position - self.stop + 2]
        return self.body[self.origin + self.spans.starts[position] : self.origin + self.spans.ends[position]]

    def with_changes(self, parsed: Sequence[Entry], changes: Mapping[int, bytes]) -> list[Entry]:
        text, starts, ends, stop = memoryview(self.body)[self.origin :], self.spans.starts, self.spans.ends, self.stop
        entries, done = [changes.get(0, parsed[0])], 1
        for position in sorted(changes):
            if 0 < position < stop:
                if position > done:
                    entries.append(Raw(text[starts[done] : ends[position - 1]]))
                entries.append(changes[position])
                done = position + 1
        if done < stop:
            entries.append(Raw(text[starts[done] : ends[stop - 1]]))
        return entries + [changes.get(position, entry) for position, entry in enumerate(parsed[2:], stop)]
