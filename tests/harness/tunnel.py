"""An HTTP proxy, in the test's own event loop, that leads to one port on loopback."""

import asyncio
import contextlib
import os
from types import SimpleNamespace


@contextlib.asynccontextmanager
async def tunnel(monkeypatch, port=None, tls=None):
    """Yield the proxy, with the environment cleared of any other. With no port, it answers 407.

    Its `asked` has the method, the target and the Proxy-Authorization of each request.
    """
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    proxy = SimpleNamespace(asked=[])

    async def serve(reader, writer):
        ended = OSError, EOFError, asyncio.CancelledError
        with contextlib.closing(writer), contextlib.suppress(*ended):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = dict(line.split(": ", 1) for line in lines)
            proxy.asked.append((*first.split()[:2], headers.get("Proxy-Authorization")))
            if port is None:
                writer.write(b"HTTP/1.1 407 Who Are You\r\nContent-Length: 0\r\n\r\n")
                return
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        proxy.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield proxy


async def _pump(reader, writer):
    with contextlib.closing(writer):
        while data := await reader.read(2**16):
            writer.write(data)
