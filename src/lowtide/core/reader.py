"""Makes a `History` of a body. Only what is new in it is split and read."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from threading import Lock

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_128, xxh3_128_digest

from lowtide.core.conversation import Stamp
from lowtide.core.history import Chain, History, salt
from lowtide.core.spans import Elided, Spans, from_history
from lowtide.dialects.base import Dialect, Request
from lowtide.dialects.wire import Unreadable, dumps

Parse = Callable[[bytes], tuple[Dialect, Request]]

REMEMBERED = 50_000
"""Messages: in the known histories together, and in each of two generations of stamps."""
UNSETTLED = 3
"""Some clients' newest entries come back changed, as their cache breakpoints move on."""
STRIDE, SAMPLE = 8192, 256
"""A known history is found by the `SAMPLE` bytes before its last multiple of `STRIDE`."""

_Place = tuple[str, int, bytes]


class _Known(Struct, frozen=True):
    """The start of a history that has come before."""

    place: _Place
    digest: bytes
    """Of the bytes up to the end of `spans`."""
    spans: Spans
    chain: Chain


class Reader:
    """Any thread may call it."""

    def __init__(self) -> None:
        self._stamps: dict[bytes, Stamp] = {}
        self._older_stamps: dict[bytes, Stamp] = {}
        self._known: OrderedDict[_Place, _Known] = OrderedDict()
        self._known_messages = 0
        self._lock = Lock()

    def __call__(self, tenant: str, body: bytes, parse: Parse) -> History:
        """Raises what `parse` does."""
        if (origin := from_history(body)) is None:
            return self.follow(tenant, *parse(body))
        known, hasher = self._recognise(tenant, memoryview(body)[origin:])
        history = self._abridged(tenant, Elided.of(body, origin, known.spans), known, parse) if known else None
        if history is None:
            history, known, hasher = self.follow(tenant, *parse(body)), None, xxh3_128()
        if history.request.may_call:  # if not, the cause may lie in what would be elided
            with suppress(Unreadable):  # nested to the very limit
                self._remember(history, origin, known, hasher)
        return history

    def follow(
        self, tenant: str, dialect: Dialect, request: Request, start: Chain | None = None, elided: Elided | None = None
    ) -> History:
        """The history of a parsed request. It takes over `start`, the chain of its first messages."""
        start = start or Chain(root=_root(tenant, dialect, request))
        return self.extend(History(tenant, dialect, request, elided, **start.fields()))

    def extend(self, history: History) -> History:
        """Adds to its chain the entries of its request that are not on it yet."""
        elided = history.elided
        seed, count = salt(history.root), len(history.request.entries) + (elided.stop - 2 if elided else 0)
        for position in range(len(history.keys), count):
            hash = xxh3_128_digest(history.entry(position), seed)
            if (stamp := self._stamps.get(hash)) is None:
                if len(self._stamps) >= REMEMBERED:
                    self._stamps, self._older_stamps = {}, self._stamps
                stamp = self._stamps[hash] = self._older_stamps.get(hash) or history.message(position).stamp
            history.add(hash, stamp)
        return history

    def _recognise(self, tenant: str, text: memoryview) -> tuple[_Known | None, xxh3_128]:
        """The known history that begins `text`, and a hasher that has read so far. Only the longest is tried."""
        for end in range(len(text) // STRIDE * STRIDE, 0, -STRIDE):
            if known := self._known.get(_place(tenant, text, end)):
                hasher = xxh3_128(text[: known.spans.ends[-1]])
                return known if hasher.digest() == known.digest else None, hasher
        return None, xxh3_128()

    def _abridged(self, tenant: str, elided: Elided, known: _Known, parse: Parse) -> History | None:
        with suppress(Unreadable):  # the whole body is to say where the fault is
            dialect, request = parse(elided.abridged())
            if elided.fits(request.entries) and _root(tenant, dialect, request) == known.chain.root:
                request = replace(request, body=elided.body)
                return self.follow(tenant, dialect, request, known.chain.first(elided.stop), elided)
        return None

    def _remember(self, history: History, origin: int, before: _Known | None, hasher: xxh3_128) -> None:
        request, spans = history.request, before.spans if before else Spans.none()
        stop = len(history.keys) - (1 if before and _only_grew(before.chain, history) else UNSETTLED)
        settled = [history.entry(at) for at in range(len(spans.ends), stop)]
        spans = spans.extended(request.body, origin, request.preamble, settled)
        if len(spans.ends) < 3 or spans.ends[-1] < STRIDE:
            return
        text = memoryview(request.body)[origin : origin + spans.ends[-1]]
        hasher.update(text[before.spans.ends[-1] if before else 0 :])
        chain = Chain(**history.fields())
        known = _Known(_place(history.tenant, text, len(text) // STRIDE * STRIDE), hasher.digest(), spans, chain)
        with self._lock:
            self._forget(before.place if before else known.place)
            self._forget(known.place)
            self._known[known.place] = known
            self._known_messages += len(chain.keys)
            while self._known_messages > REMEMBERED:
                self._forget(next(iter(self._known)))

    def _forget(self, place: _Place) -> None:
        if known := self._known.pop(place, None):
            self._known_messages -= len(known.chain.keys)


def _only_grew(before: Chain, now: Chain) -> bool:
    return before.hashes[-UNSETTLED:] == now.hashes[len(before.hashes) - UNSETTLED : len(before.hashes)]


def _root(tenant: str, dialect: Dialect, request: Request) -> bytes:
    return xxh3_128_digest(dumps((tenant, dialect.name, request.held)))


def _place(tenant: str, text: memoryview, end: int) -> _Place:
    return tenant, end, bytes(text[end - SAMPLE : end])
