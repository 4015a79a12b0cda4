"""Books the replies that their clients already have. Those that wait together share one job and one transaction."""

import asyncio
from collections.abc import Callable
from threading import Lock

from msgspec import Struct, field

from lowtide.core.engine import Engine
from lowtide.core.exchange import Exchange
from lowtide.core.ports import Batch
from lowtide.gateway.background import Background
from lowtide.gateway.ports import Send

GROUP = 16
"""The most replies in one job, so that it stays as short as a turn."""


class _Group(Struct):
    replies: list[tuple[Exchange, Send]] = []
    wanted: asyncio.Event = field(default_factory=asyncio.Event)
    begun: bool = False

    def concerns(self, tenant: str | None) -> bool:
        return any(tenant in (None, exchange.turn.inbound.tenant) for exchange, _ in self.replies)


class Bookings:
    """`then` is called for each reply once it is booked. Unless someone waits, that is put off by `linger` seconds."""

    def __init__(
        self, engine: Engine, background: Background, then: Callable[[Exchange, Send], None], linger: float
    ) -> None:
        self._engine, self._background, self._then, self._linger = engine, background, then, linger
        self._groups: dict[asyncio.Task[None], _Group] = {}
        self._joining = Lock()

    def add(self, exchange: Exchange, send: Send) -> asyncio.Task[None]:
        with self._joining:
            task, group = next(reversed(self._groups.items()), (None, _Group()))
            if task is None or group.begun or len(group.replies) >= GROUP:
                task = asyncio.create_task(self._book(group := _Group()))
                self._groups[task] = group
                task.add_done_callback(self._groups.pop)
            group.replies.append((exchange, send))
        return task

    async def wait(self, tenant: str | None) -> None:
        """Returns when the replies that a tenant has had are in the journal and the ledger. No tenant means all."""
        if tasks := [task for task, group in self._groups.items() if group.concerns(tenant)]:
            for task in tasks:
                self._groups[task].wanted.set()
            await asyncio.wait(tasks, timeout=self._engine.config.deadline_seconds)

    async def _book(self, group: _Group) -> None:
        if self._linger:
            asyncio.get_running_loop().call_later(self._linger, group.wanted.set)
            await group.wanted.wait()
        await self._background.call(self._write, group)
        for reply in group.replies:
            self._then(*reply)

    def _write(self, group: _Group) -> None:
        with self._joining:
            group.begun = True
        batches: list[Batch] = []
        for exchange, _ in group.replies:
            exchange.keep = batches.append
            exchange.end_round()
        self._engine.journal.record(*batches)
