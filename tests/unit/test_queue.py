"""On a virtual clock."""

import asyncio
import contextlib

import pytest

from rollcall.model.problems import RollcallError
from rollcall.runtime.pacing import Limiter, Rate, now
from rollcall.runtime.queue import WorkQueue

pytestmark = pytest.mark.looptime


@contextlib.asynccontextmanager
async def running(work=lambda key: asyncio.sleep(0, True), **options):
    """Yields a queue, and a list of when each key's reconcile began."""
    began, runs = now(), []

    async def reconcile(key):
        runs.append((key, round(now() - began, 3)))
        return await work(key)

    queue = WorkQueue("test", reconcile, **options)
    task = asyncio.create_task(queue.run())
    yield queue, runs
    await asyncio.sleep(1000)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_duplicates_merge_and_a_key_added_while_it_runs_goes_again_afterwards():
    async with running(lambda key: asyncio.sleep(10, False)) as (queue, runs):
        queue.add("a")
        queue.add("a")
        await asyncio.sleep(1)
        for key in "aab":
            queue.add(key)
    assert runs == [("a", 0), ("b", 1), ("a", 10)]


async def test_a_lone_change_goes_at_once_and_a_burst_is_batched():
    async with running(min_interval=1) as (queue, runs):
        for pause in (0.25, 0.25, 9.5, 0):
            queue.add("a")
            await asyncio.sleep(pause)
    assert runs == [("a", 0), ("a", 1), ("a", 10)]


async def test_fresh_changes_go_before_routine_work():
    async with running(lambda key: asyncio.sleep(1, False), workers=1) as (queue, runs):
        queue.add_routine("routine")
        queue.add_routine("promoted")
        queue.add("fresh")
        queue.add("promoted")
    assert [key for key, _ in runs] == ["fresh", "promoted", "routine"]


async def test_the_earliest_alarm_counts():
    async with running() as (queue, runs):
        for delay in (5, 2, 9, float("inf")):
            queue.add_after("a", delay)
    assert runs == [("a", 2)]


async def test_an_alarm_that_is_overdue_rings_at_once_and_silences_no_later_one():
    async with running() as (queue, runs):
        queue.add_after("a", 5)
        queue.add_after("a", float("-inf"))
        await asyncio.sleep(1)
        queue.add_after("a", 8)
    assert runs == [("a", 0), ("a", 9)]


@pytest.mark.parametrize("error", [RollcallError("Oops", "broken"), KeyError("broken")])
async def test_failures_back_off_and_are_logged_once(error, caplog):
    async def work(key):
        if len(runs) < 6:
            raise error

    async with running(work) as (queue, runs):
        queue.add("a")

    assert len(runs) == 6
    assert 6.4 <= runs[5][1] - runs[4][1] <= 9.6
    assert len(caplog.records) == 1


async def test_a_limiter_allows_its_burst_and_then_its_rate():
    limiter, began = Limiter(Rate(10, 5)), now()
    await asyncio.gather(*(limiter.acquire() for _ in range(25)))
    assert now() - began == pytest.approx(2, abs=0.01)


async def test_a_limiter_halves_once_for_a_wave_of_refusals_and_recovers():
    async def seconds_for(calls):
        began = now()
        for _ in range(calls):
            await limiter.acquire()
        return round(now() - began, 1)

    limiter = Limiter(Rate(10, 5))
    for _ in range(8):
        limiter.throttled()
    assert await seconds_for(10) == 2
    for _ in range(100):
        limiter.succeeded()
    assert await seconds_for(10) == 1
