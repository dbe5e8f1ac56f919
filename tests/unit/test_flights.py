import asyncio

import pytest

from rollcall.clients.aws import CALLS_AT_ONCE
from rollcall.publish.cloudmap.flights import Flight, Runways
from rollcall.publish.cloudmap.plan import Deregister, Register

ROOM = 2 * CALLS_AT_ONCE


@pytest.mark.looptime
async def test_flights_wait_in_order_with_no_task_and_never_behind_another_kind():
    async def fly(flight):
        started.append(flight.instance_id)

    started, flights = [], [Flight(str(n), Register({}), fly) for n in range(1000)]
    async with asyncio.TaskGroup() as tasks:
        runways = Runways(tasks)
        for each in (*flights, Flight("removal", Deregister(), fly)):
            runways.launch(each)
        runways.launch(Flight("retry", Deregister(), fly), 5)
        runways.launch(dropped := Flight("dropped", Deregister(), fly), 5)
        await asyncio.sleep(1)
        assert started == [*map(str, range(ROOM)), "removal"]
        assert not any(each.task for each in flights[ROOM:])

        started.clear()
        runways.call_off(dropped)
        runways.call_off(flights[ROOM])
        runways.vacate(flights[0])
        runways.vacate(flights[0])
        runways.call_off(flights[1])
    assert started == [str(ROOM + 1), str(ROOM + 2), "retry"]
