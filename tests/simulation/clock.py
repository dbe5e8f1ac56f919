"""An event loop with no sockets, whose clock jumps to the next timer."""

import asyncio
import contextlib
import itertools
import random
import time
import uuid
from datetime import UTC, datetime
from unittest import mock

EPOCH = 1_800_000_000
_TICK = 1e-8  # as on a real clock, no two readings are equal
_MOST_BUSY_TURNS = 100_000


class BusyLoopError(Exception):
    pass


class _Task(asyncio.Task):
    """Hashed by its number, so that a set of tasks has the same order in every process."""

    def __init__(self, coroutine, number, **options):
        self._number = number
        super().__init__(coroutine, **options)

    def __hash__(self):
        return self._number


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self.now = 0.0
        self._selector = self
        self._busy_turns = 0
        numbers = itertools.count()
        self.set_task_factory(lambda _, c, **more: _Task(c, next(numbers), loop=self, **more))

    def time(self):
        self.now += _TICK
        return self.now

    def timestamp(self):
        """The present as Kubernetes writes it, in whole seconds."""
        return datetime.fromtimestamp(EPOCH + int(self.now), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def run_for(self, seconds):
        """Returns early if something calls `stop`."""
        timer = self.call_later(seconds, self.stop)
        self.run_forever()
        timer.cancel()

    def select(self, timeout):
        self._busy_turns = 0 if timeout > 1e-4 else self._busy_turns + 1
        if self._busy_turns > _MOST_BUSY_TURNS:
            self._busy_turns = 0
            raise BusyLoopError
        self.now += timeout
        return ()

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


def seconds_at(timestamp):
    """The loop's time at a Kubernetes timestamp."""
    return datetime.fromisoformat(timestamp).timestamp() - EPOCH


@contextlib.contextmanager
def following(loop, seed):
    """Make the process's clocks follow the loop, and its random numbers and UUIDs the seed."""
    uuids, before = random.Random(f"{seed} uuids"), random.getstate()
    random.seed(seed)

    def wall_time():
        return EPOCH + loop.time()

    def next_uuid():
        return uuid.UUID(int=uuids.getrandbits(128))

    try:
        with (
            mock.patch.object(time, "monotonic", loop.time),
            mock.patch.object(time, "time", wall_time),
            mock.patch.object(uuid, "uuid4", next_uuid),
        ):
            yield
    finally:
        random.setstate(before)
