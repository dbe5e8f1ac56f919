"""Rate limits, back-off, and sharing the event loop."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_LONGEST_TURN = 0.0005
# A small change passes through several tasks, and would otherwise wait again before each of them.
_TURNS_GIVEN = 6


def now() -> float:
    """The event loop's monotonic clock, which tests can replace along with the loop."""
    return asyncio.get_running_loop().time()


async def cooperatively(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield the items, and let other tasks run whenever the work on them has taken a while."""
    began = time.monotonic()  # the loop's own clock may stand still within a turn
    for item in items:
        if time.monotonic() - began > _LONGEST_TURN:
            for _ in range(_TURNS_GIVEN):
                await asyncio.sleep(0)
            began = time.monotonic()
        yield item


def finish(steps: Iterable[None]) -> None:
    """Do all of some work that could be done `cooperatively`, without a pause."""
    for _ in steps:
        pass


async def finish_cooperatively(steps: Iterable[None]) -> None:
    async for _ in cooperatively(steps):
        pass


def jittered(delay: float) -> float:
    return delay * random.uniform(0.8, 1.2)


def backoff(failures: int, *, first: float = 0.5, limit: float = 30.0) -> float:
    return jittered(min(first * 2.0 ** min(failures - 1, 30), limit))


class Rate(NamedTuple):
    per_second: float
    burst: int


SERVING_RATE = Rate(50, burst=10)
"""How often servers and peers are given news: a change goes at once, and a flood is batched."""


class Limiter:
    """A first-come, first-served token bucket that slows down when the server pushes back."""

    def __init__(self, rate: Rate) -> None:
        self._limit = rate
        self._per_second = rate.per_second
        self._tokens = float(rate.burst)
        self._filled = now()
        self._slowed = float("-inf")
        self._turn = asyncio.Lock()

    async def acquire(self) -> None:
        async with self._turn:
            # Timers may fire a hair early, so a token that is all but whole will do.
            while self._refill() < 0.999:  # noqa: ASYNC110
                await asyncio.sleep((1 - self._tokens) / self._per_second)
            self._tokens -= 1

    def throttled(self) -> None:
        self._tokens = min(self._refill(), 0)
        # Calls that were sent together are refused together: that is one signal, not many.
        if now() - self._slowed >= 1:
            self._slowed = now()
            self._per_second = max(self._per_second / 2, min(self._limit.per_second, 0.5))

    def succeeded(self) -> None:
        self._refill()
        self._per_second = min(self._per_second + 0.25, self._limit.per_second)

    def _refill(self) -> float:
        elapsed, self._filled = now() - self._filled, now()
        self._tokens = min(self._tokens + elapsed * self._per_second, self._limit.burst)
        return self._tokens
