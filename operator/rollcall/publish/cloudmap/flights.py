"""The steps that are under way, from waiting for a turn until Cloud Map has answered."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine
from dataclasses import dataclass

from rollcall.clients.aws import CALLS_AT_ONCE
from rollcall.publish.cloudmap.plan import Step
from rollcall.runtime.turnstile import Turnstile


@dataclass(eq=False, slots=True)
class Flight:
    instance_id: str
    step: Step
    fly: Callable[["Flight"], Coroutine[None, None, None]]
    task: asyncio.Task[None] | None = None
    sent: bool = False


class Runways:
    """One for each kind of step, shared by every service as the rate limits are.

    A flight has a task only once it is close to being sent.
    """

    def __init__(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = tasks
        self._turnstiles: dict[type[Step], Turnstile[Flight]] = defaultdict(
            lambda: Turnstile(2 * CALLS_AT_ONCE, self._start)
        )

    def launch(self, flight: Flight, delay: float = 0) -> None:
        if delay:
            flight.task = self._tasks.create_task(self._launch_later(flight, delay))
        else:
            self._turnstiles[type(flight.step)].join(flight)

    def vacate(self, flight: Flight) -> None:
        """It has been sent, or will not be."""
        self._turnstiles[type(flight.step)].leave(flight)

    def call_off(self, flight: Flight) -> None:
        if task := flight.task:
            flight.task = None  # whose traceback will hold the flight
            task.cancel()
        self.vacate(flight)

    async def _launch_later(self, flight: Flight, delay: float) -> None:
        await asyncio.sleep(delay)
        self.launch(flight)

    def _start(self, flight: Flight) -> None:
        flight.task = self._tasks.create_task(flight.fly(flight))
