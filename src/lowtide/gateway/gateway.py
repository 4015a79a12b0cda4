"""Carries one client request to the provider and its reply back."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, nullcontext, suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from lowtide.assist.settings import ASSISTED
from lowtide.config import Config
from lowtide.core.advice import Consult
from lowtide.core.engine import DAY, Engine, Refused
from lowtide.core.exchange import Exchange
from lowtide.core.turn import Inbound, Turn
from lowtide.dialects.base import Dialect, Refusal, Wire
from lowtide.dialects.wire import Unreadable
from lowtide.economics import models
from lowtide.errors import StoreDown
from lowtide.gateway.background import Background
from lowtide.gateway.bookings import Bookings
from lowtide.gateway.ports import Clock, Last, Send, Start, Unreachable
from lowtide.gateway.timers import Timers
from lowtide.ledger import books
from lowtide.store import SqlStore

Parts = AsyncGenerator[Start | bytes, None]
"""A response: one `Start`, then its body. Closing it early cancels the upstream call."""

ROLL_UP_EVERY = 400
SPARE_SECONDS = 0.1
"""By then the provider is the one at work. After a quicker reply, spare time comes at the turn's end, if at all."""
STAND_BY_SECONDS = 0.005
"""Longer than a usual turn takes. Across a network, most of a job is waiting, and the loop has better to do."""
CLOSE_SECONDS = 5
CATCH_UP_SECONDS = 0.25
HEAVY_BYTES = 8_000_000
"""Deciding takes several copies of a request, so those larger than this are decided one at a time."""

log = logging.getLogger(__name__)


def error(dialect: Dialect, status: int, message: str) -> tuple[Start, bytes]:
    retry = [("retry-after", "1"), ("x-should-retry", "true")] if status == 503 else []
    return Start(status, [("content-type", "application/json"), *retry]), dialect.error(status, f"lowtide: {message}")


def _typed(start: Start, wire: Wire) -> Start:
    """Some of Codex's upstreams stream what was asked for without naming its type."""
    if wire.headers.get("accept") != "text/event-stream" or any(n.lower() == "content-type" for n, _ in start.headers):
        return start
    return Start(start.status, [*start.headers, ("content-type", "text/event-stream")])


async def relay(dialect: Dialect, wire: Wire, send: Send) -> Parts:
    """Forwards what lowtide has no part in. Raises `Unreachable` if the response breaks off."""
    started = False
    try:
        async with send(wire) as (start, chunks):
            started = True
            yield start
            async for chunk in chunks:
                yield chunk
    except Unreachable as problem:
        if started:
            raise
        for part in error(dialect, 502, str(problem)):
            yield part


class Gateway:
    """Use it as an async context manager, on one event loop. `linger` is that of `Bookings`."""

    def __init__(self, config: Config, store: SqlStore, clock: Clock, linger: float = 0.0) -> None:
        self.config, self.store, self.clock = config, store, clock
        self.engine = Engine(config, store, time.perf_counter)
        self.background = Background(STAND_BY_SECONDS if store.engine.name == "sqlite" else 0)
        self._timers = Timers(self.engine, clock, self.background)
        self._turns, self._assistant = 0, None
        self._held_up = 0
        """Requests that wait for a booking."""
        self._heavy, self._catching_up = asyncio.Lock(), False
        self.bookings = Bookings(self.engine, self.background, self._rest, linger)
        if any(name in ASSISTED for name in config.active):
            from lowtide.assist.assistant import Assistant  # the other presets need none of it

            self._assistant = assistant = Assistant(self.engine, clock, self.background)
            self.engine.advisor, self._timers.stand_in = assistant.advice, assistant.before_expiry

    async def __aenter__(self) -> "Gateway":
        self._housekeeping = self.clock.call_at(self.clock.now() + 60, self._keep_house)
        self.background.spawn(self.background.call(self._warm_up))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._housekeeping.cancel()
        self._timers.close()
        if self._assistant:
            await self._assistant.close()
        with suppress(TimeoutError, StoreDown):
            await self.background.settle(CLOSE_SECONDS)
            await self.background.call(self.engine.journal.flush)
        self.background.close()

    def _warm_up(self) -> None:
        self._roll_up()
        models.resolve("claude", "anthropic")

    def _roll_up(self) -> None:
        self.store.roll_up()
        self.engine.reload_lessons()

    def _keep_house(self) -> None:
        now = self.clock.now()
        self._housekeeping = self.clock.call_at(now + DAY, self._keep_house)
        self.background.spawn(self.background.call(self.store.purge, now - self.config.idle_days * DAY))
        self.background.spawn(self.background.call(self.store.trim_ledger, now - self.config.ledger_days * DAY))

    async def respond(self, inbound: Inbound, send: Send, count_only: bool = False) -> Parts:
        """With `count_only`, the request asks for a token count: it is sent as journalled, and nothing is decided."""
        dialect = inbound.dialect
        try:
            if count_only:
                look = partial(self.engine.open, inbound, self.clock.now(), passive="count", commit=False)
                parts = relay(dialect, (await self.background.call(look)).wire, send)
            else:
                parts = self._converse(await self._advised(inbound, send), send)
        except Unreadable:
            parts = relay(dialect, Wire(inbound.body, inbound.headers), send)
        except Refused as refusal:
            yield error(dialect, 400, "")[0]
            yield refusal.body
            return
        except Exception as problem:
            # Sending the client's own body instead would undo the journal, and with it the model's reasoning.
            log.warning("a request was turned away: %r", problem, exc_info=not isinstance(problem, StoreDown))
            for part in error(dialect, 503, "this conversation's journal cannot be read just now; try again"):
                yield part
            return
        async with aclosing(parts):
            async for part in parts:
                yield part

    async def _advised(self, inbound: Inbound, send: Send) -> Turn:
        began = time.perf_counter()
        self._held_up += 1
        try:
            await self.bookings.wait(inbound.tenant)
        finally:
            self._held_up -= 1
        try:
            return await self._open(inbound, began=began)
        except Consult as wanted:
            assert self._assistant
            advice = await self._assistant.consult(wanted.jobs, send)
        return await self._open(replace(inbound, advice=advice), began=began)

    async def _open(self, inbound: Inbound, refused: Refusal | None = None, began: float = 0.0) -> Turn:
        began = began or time.perf_counter()
        decide = partial(self.engine.open, inbound, self.clock.now(), refused=refused)
        async with self._heavy if len(inbound.body) > HEAVY_BYTES else nullcontext():
            try:
                turn = await self.background.within(self.config.deadline_seconds, decide)
            except TimeoutError:  # the stalled attempt may still finish, but only the first to commit counts
                turn = await self.background.within(4 * self.config.deadline_seconds, decide, "deadline")
        books.count_latency(turn, 1000 * (time.perf_counter() - began))
        for thread in () if turn.aside else (turn.terms.thread, turn.replaces):
            self._timers.cancel((inbound.tenant, thread))
        return turn

    async def _converse(self, turn: Turn, send: Send) -> Parts:
        exchange, dialect = Exchange(self.engine, turn), turn.inbound.dialect
        streaming, over, why = False, False, "client_left"
        ending: asyncio.Future[Any] | None = None
        spare = asyncio.get_running_loop().call_later(SPARE_SECONDS, self._in_spare_time, turn)
        try:
            while not over:
                try:
                    async with send(exchange.wire) as (start, chunks):
                        if start.status != 200:
                            body = b"".join([chunk async for chunk in chunks])
                        else:
                            start = _typed(start, exchange.wire)
                            splicer = exchange.begin_round(streamed := start.streamed)
                            if streamed and not streaming:
                                streaming = True
                                yield start
                            async for chunk in chunks:
                                if passed := splicer.feed(chunk):
                                    yield passed
                except Unreachable as problem:
                    start, body = error(dialect, 502, str(problem))
                if start.status == 200 and (end := exchange.end_early()) is not None:
                    ending = self.bookings.add(exchange, send)
                    body, over = end, True
                elif start.status == 200:
                    ending = asyncio.ensure_future(self._end_round(exchange, send))
                    body = await asyncio.shield(ending)
                elif retry := await self._retry(exchange, start.status, body):
                    exchange = retry
                    continue
                else:
                    why = f"http_{start.status}"
                    ending = self.background.call(exchange.abort, why)
                    await asyncio.shield(ending)
                    body = exchange.splicer.fail(body) if streaming and exchange.splicer else body
                if (over := over or exchange.done) and not streaming:
                    yield start
                if body:
                    yield Last(body) if over else body
        finally:
            spare.cancel()
            self.background.spawn(self._settle(exchange, ending, why))

    async def _end_round(self, exchange: Exchange, send: Send) -> bytes:
        owed = await self.background.call(exchange.end_round)
        self._rest(exchange, send)
        return owed

    def _rest(self, exchange: Exchange, send: Send) -> None:
        if idle := exchange.idle():
            self._timers.start(idle, send)
            if self._assistant:
                self._assistant.after_reply(idle, send)

    def _in_spare_time(self, turn: Turn) -> None:
        if work := turn.spare_time:
            turn.spare_time = None
            self.background.spawn(self.background.call(work))

    async def _retry(self, refused: Exchange, status: int, body: bytes) -> Exchange | None:
        """One more attempt, if lowtide can remove what the provider objects to."""
        if refusal := refused.remedy(status, body):
            with suppress(StoreDown, TimeoutError):
                turn = await self._open(refused.turn.inbound, refusal)
                if turn.wire != refused.wire:
                    return Exchange(self.engine, turn, refusal)
        return None

    async def _settle(self, exchange: Exchange, ending: asyncio.Future[Any] | None, why: str) -> None:
        """What was spent is booked, however the turn ended."""
        if ending:
            await ending
        if not exchange.done:
            await self.background.call(exchange.abort, why)
        if self.background.idle and not self._held_up:
            self._in_spare_time(exchange.turn)
        if self.engine.journal.behind and not self._catching_up:
            self._catching_up = True
            await self._catch_up()
        self._turns += 1
        if self._turns % ROLL_UP_EVERY == 0:
            await self.background.call(self._roll_up)

    async def _catch_up(self) -> None:
        """Saves what an outage has held back as soon as it is over, since the next turn may go to another replica."""
        with suppress(StoreDown):
            await self.background.call(self.engine.journal.flush)
        self._catching_up = self.engine.journal.behind
        if self._catching_up:
            self.clock.call_at(self.clock.now() + CATCH_UP_SECONDS, lambda: self.background.spawn(self._catch_up()))
