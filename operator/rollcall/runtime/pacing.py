"""Rate limits and back-off."""

import asyncio
import random
from typing import NamedTuple


def now() -> float:
    """The event loop's monotonic clock, which tests can replace along with the loop."""
    return asyncio.get_running_loop().time()


def jittered(delay: float) -> float:
    return delay * random.uniform(0.8, 1.2)


def backoff(failures: int, *, first: float = 0.5, limit: float = 30.0) -> float:
    return jittered(min(first * 2.0 ** min(failures - 1, 30), limit))


class Rate(NamedTuple):
    per_second: float
    burst: int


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
