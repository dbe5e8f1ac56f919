"""A server that has a thread and an event loop of its own."""

import asyncio
import threading


class Background:
    """A subclass has `_serving`, an async context manager that listens."""

    def __init__(self):
        started = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(started)))
        self._thread.start()
        started.wait()

    def close(self):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    async def _serve(self, started):
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        async with self._serving():
            started.set()
            await self._closing.wait()
