"""The work queue that every publisher has an instance of."""

import asyncio
import logging
import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, NoReturn, TypeVar

from rollcall.model.problems import RollcallError
from rollcall.runtime import metrics
from rollcall.runtime.pacing import backoff, now

K = TypeVar("K", bound=Hashable)

log = logging.getLogger(__name__)


class WorkQueue(Generic[K]):
    """Runs `reconcile(key)` for each key that is added.

    Duplicates merge, a key never runs twice at once, and a key added while it runs goes again.
    A failed key is retried with back-off. `reconcile` returns whether it wrote anything, and a
    key that did is not run again for `min_interval` seconds. So a lone change is sent at once, and
    a burst is batched.
    """

    def __init__(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[bool]],
        *,
        workers: float = math.inf,
        min_interval: float | Callable[[K], float] = 0.0,
    ) -> None:
        self._name = name
        self._reconcile = reconcile
        self._workers = workers
        self._min_interval = min_interval if callable(min_interval) else lambda _: min_interval
        self._fresh: OrderedDict[K, float] = OrderedDict()  # and since when
        self._routine: OrderedDict[K, float] = OrderedDict()
        self._busy: dict[K, bool] = {}  # running or pausing, and whether added again since
        self._running = 0
        self._failures: dict[K, tuple[int, str]] = {}  # how many in a row, and the last
        self._alarms: dict[K, tuple[float, asyncio.TimerHandle]] = {}
        self._wakeup = asyncio.Event()

    def __len__(self) -> int:
        return len(self._fresh) + len(self._routine)

    def age(self) -> float:
        """How long the key that has waited longest for a worker has waited."""
        return max((now() - t for t in (*self._fresh.values(), *self._routine.values())), default=0)

    def add(self, key: K) -> None:
        if key in self._busy:
            self._busy[key] = True
        else:
            self._fresh.setdefault(key, self._routine.pop(key, now()))
            self._wakeup.set()

    def add_routine(self, key: K) -> None:
        """Add behind every fresh change."""
        if key in self._busy:
            self._busy[key] = True
        elif key not in self._fresh:
            self._routine.setdefault(key, now())
            self._wakeup.set()

    def add_after(self, key: K, delay: float) -> None:
        """Add as routine work after `delay`. Of several such calls, the earliest counts."""
        delay = max(delay, 0)
        due = now() + delay
        if key in self._alarms:
            if self._alarms[key][0] <= due:
                return
            self._alarms[key][1].cancel()
        if math.isfinite(due):
            self._alarms[key] = due, asyncio.get_running_loop().call_later(delay, self._ring, key)

    async def run(self) -> NoReturn:
        try:
            with metrics.queue_gauges(self._name, self.__len__, self.age):
                async with asyncio.TaskGroup() as tasks:
                    while True:
                        self._wakeup.clear()
                        self._dispatch(tasks)
                        await self._wakeup.wait()
        finally:
            for _, timer in self._alarms.values():
                timer.cancel()
        raise AssertionError("unreachable")

    def _dispatch(self, tasks: asyncio.TaskGroup) -> None:
        while len(self) and self._running < self._workers:
            key, _ = (self._fresh or self._routine).popitem(last=False)
            self._busy[key] = False
            self._running += 1
            tasks.create_task(self._work(key))

    def _ring(self, key: K) -> None:
        del self._alarms[key]
        self.add_routine(key)

    async def _work(self, key: K) -> None:
        pause = await self._attempt(key)
        self._running -= 1
        self._wakeup.set()
        if pause:
            await asyncio.sleep(pause)
        if self._busy.pop(key):
            self.add(key)

    async def _attempt(self, key: K) -> float:
        """Reconcile once, and return how long the key must then wait."""
        count, last = self._failures.pop(key, (0, ""))
        try:
            wrote = await self._reconcile(key)
        except Exception as error:
            if str(error) != last or not count:
                expected = isinstance(error, RollcallError)
                log.warning("%s %s: %s", self._name, key, error, exc_info=not expected)
            metrics.count_reconcile(self._name, success=False)
            self._failures[key] = count + 1, str(error)
            self.add_after(key, backoff(count + 1, limit=15.0))
            # Without this, a key that changes often would fail as often, whatever its back-off.
            return max(self._min_interval(key), 0.5)
        metrics.count_reconcile(self._name, success=True)
        return self._min_interval(key) if wrote else 0.0
