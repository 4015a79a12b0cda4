"""Work off the event loop, and work that no request waits for."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar, TypeVarTuple

from lowtide.errors import StoreDown

T = TypeVar("T")
Args = TypeVarTuple("Args")

THREADS = 8
"""They take turns on one interpreter, so more would only cover more waits on the store, and each keeps its own heap."""

log = logging.getLogger(__name__)


Job = tuple[asyncio.Future[Any], Callable[..., Any], tuple[Any, ...]]


class Background:
    """Its threads are its own. A `ThreadPoolExecutor` adds a second future to each hand-over, which a request makes
    twice, and refuses work once the main thread has ended, while a library's callers may still be running.
    """

    def __init__(self) -> None:
        self._tasks: set[asyncio.Future[Any]] = set()
        self._workers: list[SimpleQueue[Job | None]] = []
        self._free: list[SimpleQueue[Job | None]] = []
        """The last to finish is the first to be used: its memory is still in the processor's cache."""
        self._waiting: deque[Job] = deque()

    def call(self, function: Callable[[*Args], T], *args: *Args) -> asyncio.Future[T]:
        """Runs blocking work on a thread, so that no stream waits for it."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if not self._free and len(self._workers) < THREADS:
            jobs: SimpleQueue[Job | None] = SimpleQueue()
            Thread(target=self._work, args=(jobs,), name="lowtide", daemon=True).start()
            self._workers.append(jobs)
            self._free.append(jobs)
        if self._free:
            self._free.pop().put((future, function, args))
        else:
            self._waiting.append((future, function, args))
        return future

    def _work(self, jobs: SimpleQueue[Job | None]) -> None:
        while job := jobs.get():
            self._run(jobs, *job)
            del job  # it holds a request

    def _run(
        self, jobs: SimpleQueue[Job | None], future: asyncio.Future[T], function: Callable[..., T], args: Any
    ) -> None:
        try:
            outcome = partial(future.set_result, function(*args))
        except Exception as error:
            outcome = partial(future.set_exception, error)
        with suppress(RuntimeError):  # the loop has closed
            future.get_loop().call_soon_threadsafe(self._deliver, jobs, future, outcome)
        del future, outcome  # an error's traceback holds this frame, and a cycle would hold the request

    def _deliver(self, jobs: SimpleQueue[Job | None], future: asyncio.Future[Any], outcome: Callable[[], None]) -> None:
        if not future.cancelled():
            outcome()
        while self._waiting and self._waiting[0][0].cancelled():
            self._waiting.popleft()
        if self._waiting:
            jobs.put(self._waiting.popleft())
        else:
            self._free.append(jobs)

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
        for jobs in self._workers:
            jobs.put(None)
