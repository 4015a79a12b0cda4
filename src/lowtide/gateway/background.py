"""Work off the event loop, and work that no request waits for."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, TypeVar, TypeVarTuple

from lowtide.errors import StoreDown

T = TypeVar("T")
Args = TypeVarTuple("Args")

THREADS = 16

log = logging.getLogger(__name__)


class Background:
    def __init__(self, pool: Executor | None = None) -> None:
        self._pool = pool or ThreadPoolExecutor(THREADS, "lowtide")
        self._tasks: set[asyncio.Future[Any]] = set()

    def call(self, function: Callable[[*Args], T], *args: *Args) -> asyncio.Future[T]:
        """Runs blocking work on a thread, so that no stream waits for it."""
        return asyncio.get_running_loop().run_in_executor(self._pool, function, *args)

    def spawn(self, work: Awaitable[Any]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Future[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.warning("background work failed: %r", error, exc_info=None if isinstance(error, StoreDown) else error)

    async def settle(self, timeout: float | None = None) -> None:
        """Returns when no spawned work is left."""
        async with asyncio.timeout(timeout):
            while self._tasks:
                await asyncio.wait(self._tasks)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._pool.shutdown(wait=False, cancel_futures=True)
