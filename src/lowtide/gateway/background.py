"""Work off the event loop, and work that no request waits for."""

import asyncio
import logging
from _thread import LockType
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from time import monotonic
from typing import Any, TypeVar, TypeVarTuple

from msgspec import Struct, field

from lowtide.errors import StoreDown

T = TypeVar("T")
Args = TypeVarTuple("Args")

THREADS = 8
"""They take turns on one interpreter, so more would only cover more waits on the store, and each keeps its own heap."""
QUIET_SECONDS = 0.001
"""After so long without a job, the loop has seen to all else, and the next job need not wait for its turn."""

log = logging.getLogger(__name__)


class _Job(Struct):
    work: Callable[[], Any]
    future: asyncio.Future[Any]
    claim: LockType = field(default_factory=Lock)
    """Taken by the loop when it stops standing by, or else by the worker when it has finished."""
    outcomes: SimpleQueue[Callable[[], None]] = field(default_factory=SimpleQueue)


_Worker = SimpleQueue[_Job | None]


class Background:
    """Its threads are its own. A `ThreadPoolExecutor` adds a second future to each hand-over, and refuses work once
    the main thread has ended, while a library's callers may still be running.

    The loop stands by for up to `stand_by` seconds while a job runs, and starts jobs for no longer than that in a row.
    If both ran, each system call would pass the interpreter's lock to the other: a fifth of a busy process's time.
    """

    def __init__(self, stand_by: float = 0.0) -> None:
        self._stand_by = stand_by
        self._tasks: set[asyncio.Future[Any]] = set()
        self._workers: list[_Worker] = []
        self._free: list[_Worker] = []
        """The last to finish is the first to be used: its memory is still in the processor's cache."""
        self._waiting: deque[_Job] = deque()
        self._starting, self._quiet_from = False, 0.0

    @property
    def idle(self) -> bool:
        return not self._waiting and len(self._free) == len(self._workers)

    def call(self, function: Callable[[*Args], T], *args: *Args) -> asyncio.Future[T]:
        """Runs blocking work on a thread, so that no stream waits long for it."""
        if len(self._free) <= len(self._waiting) and len(self._workers) < THREADS:
            Thread(target=self._work, args=(worker := _Worker(),), name="lowtide", daemon=True).start()
            self._workers.append(worker)
            self._free.insert(0, worker)
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Job(partial(function, *args), future))
        if self._starting or monotonic() < self._quiet_from:
            self._start_soon()
        else:
            self._start()
        return future

    async def within(self, seconds: float, function: Callable[[*Args], T], *args: *Args) -> T:
        """As `call`, but raises `TimeoutError`. The work may still finish after that."""
        future = self.call(function, *args)
        try:
            async with nullcontext() if future.done() else asyncio.timeout(seconds):
                return await future
        finally:
            del future  # as in `_run`

    def _start_soon(self) -> None:
        if self._waiting and self._free and not self._starting:
            self._starting = True
            asyncio.get_running_loop().call_soon(self._start)

    def _start(self) -> None:
        self._starting, until = False, monotonic() + self._stand_by
        while self._waiting and self._free:
            if not (job := self._waiting.popleft()).future.cancelled():
                self._attend(self._free.pop(), job)
            if monotonic() >= until:
                break
        self._quiet_from = monotonic() + QUIET_SECONDS
        self._start_soon()

    def _attend(self, worker: _Worker, job: _Job) -> None:
        worker.put(job)
        try:
            self._deliver(worker, job, job.outcomes.get(timeout=self._stand_by))
        except Empty:
            if not job.claim.acquire(blocking=False):
                self._deliver(worker, job, job.outcomes.get())

    def _work(self, worker: _Worker) -> None:
        while job := worker.get():
            self._run(worker, job)
            del job  # it holds a request

    def _run(self, worker: _Worker, job: _Job) -> None:
        try:
            outcome = partial(job.future.set_result, job.work())
        except Exception as error:
            outcome = partial(job.future.set_exception, error)
        if job.claim.acquire(blocking=False):
            job.outcomes.put(outcome)
        else:
            with suppress(RuntimeError):  # the loop has closed
                job.future.get_loop().call_soon_threadsafe(self._deliver, worker, job, outcome)
        del job, outcome  # an error's traceback holds this frame, and a cycle would hold the request

    def _deliver(self, worker: _Worker, job: _Job, outcome: Callable[[], None]) -> None:
        if not job.future.cancelled():
            outcome()
        self._free.append(worker)
        self._start_soon()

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
