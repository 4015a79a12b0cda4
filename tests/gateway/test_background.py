"""Blocking work, and the bookings that share it."""

import asyncio
import threading
from contextlib import closing

import pytest
from support import Agent

from lowtide.gateway.background import THREADS, Background
from lowtide.gateway.bookings import Bookings


@pytest.mark.parametrize("stand_by", [0, 0.0001, 0.01])
async def test_every_job_gets_its_own_outcome(stand_by):
    with closing(Background(stand_by)) as background:
        jobs = [background.call(lambda n=n: sum(range(30 * n)) // (n % 7)) for n in range(300)]
        outcomes = await asyncio.wait_for(asyncio.gather(*jobs, return_exceptions=True), 20)
        assert all(isinstance(outcome, ZeroDivisionError) for outcome in outcomes[::7])
        assert all(outcomes[n] == sum(range(30 * n)) // (n % 7) for n in range(300) if n % 7)
        assert background.idle


async def test_stuck_jobs_hold_up_neither_the_loop_nor_a_free_thread_and_a_cancelled_one_never_runs():
    with closing(Background(0.001)) as background:
        release, ran = threading.Event(), []
        stuck = [background.call(release.wait, 5) for _ in range(THREADS - 1)]
        assert await background.call(int, "7") == 7
        stuck.append(background.call(release.wait, 5))
        background.call(ran.append, "cancelled").cancel()
        waiting = background.call(ran.append, "waiting")
        assert not (background.idle or any(job.done() for job in stuck))
        release.set()
        assert await asyncio.gather(*stuck, waiting) == [*[True] * THREADS, None]
        assert ran == ["waiting"]


async def test_a_job_starts_at_once_only_on_a_quiet_loop(monkeypatch):
    monkeypatch.setattr("lowtide.gateway.background.QUIET_SECONDS", 3600)
    with closing(Background(5)) as background:
        first, second = background.call(int, "1"), background.call(int, "2")
        assert (first.done(), second.done()) == (True, False)
        assert await second == 2


async def test_a_job_that_overruns_is_given_up():
    with closing(Background(0.001)) as background:
        release = threading.Event()
        with pytest.raises(TimeoutError):
            await background.within(0.01, release.wait, 5)
        release.set()


async def test_replies_that_end_together_are_booked_in_one_transaction(proxy, provider, monkeypatch):
    agents = [Agent(proxy, provider, task=f"Job {number}.") for number in range(5)]
    for agent in agents:
        await agent.work(2)
    all_ended, book, write, sizes = asyncio.Event(), Bookings._book, proxy.store.write, []

    async def held_back(self, group):
        await all_ended.wait()
        await book(self, group)

    monkeypatch.setattr(Bookings, "_book", held_back)
    monkeypatch.setattr(proxy.gateway.bookings, "wait", lambda _: asyncio.sleep(0))
    for agent in agents:
        await agent.run()
    monkeypatch.setattr(proxy.store, "write", lambda *batches: (sizes.append(len(batches)), write(*batches)))
    all_ended.set()
    stats = await proxy.stats()
    assert sizes == [5]
    assert (stats["requests"], stats["actual_usd"]) == (15, pytest.approx(provider.dollars))


async def test_a_booking_that_lingers_is_made_as_soon_as_someone_waits(agent, proxy):
    proxy.gateway.bookings._linger = 3600
    for _ in range(3):
        await agent.run()
    async with proxy.http.get("/stats") as response:
        assert (await response.json())["requests"] == 3


async def test_spare_work_does_not_go_ahead_of_a_request_that_waited_for_a_booking(agent, proxy, monkeypatch):
    await agent.work(1)  # a first reply is booked before it ends
    spare = []
    monkeypatch.setattr("lowtide.gateway.gateway.SPARE_SECONDS", 3600)
    monkeypatch.setattr(proxy.gateway, "_in_spare_time", spare.append)
    proxy.gateway.bookings._linger = 3600
    for _ in range(3):
        await agent.run()
    assert not spare
    await proxy.gateway.bookings.wait(None)
    await proxy.gateway.background.settle()
    assert len(spare) == 1
