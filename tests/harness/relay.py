"""A TCP load balancer, as a Service is in front of the replicas."""

import asyncio
import contextlib
import itertools

from tests.harness.background import Background


class Relay(Background):
    def __init__(self, *ports):
        self.ports = list(ports)
        """New connections take these in turn. With none, they are refused."""
        self.flowing = True
        """While it is False, connections stay open and nothing passes."""
        self._turn = itertools.count()
        super().__init__()

    @contextlib.asynccontextmanager
    async def _serving(self):
        server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.port = server.sockets[0].getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        yield
        server.close()

    async def _relay(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            if self.ports:
                port = self.ports[next(self._turn) % len(self.ports)]
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
                await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))

    async def _pump(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(2**16):
                while not self.flowing:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
                writer.write(data)
                await writer.drain()
