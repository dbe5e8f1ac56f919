"""The process that answers. It takes updates on standard input, and ends when that closes."""

import asyncio
import contextlib
import gc
import json
import os
import pickle
import signal
import socket
import sys
from typing import Any

import uvloop

from rollcall.serve.dns import wire
from rollcall.serve.dns.responder import Responder
from rollcall.serve.dns.zones import Zones

MAX_CONNECTIONS = 256
TCP_TIMEOUT = 10.0
"""For a whole query to arrive over TCP, and again for its answer to be taken."""
_LARGEST_QUERY = 4096
_BATCH = 32  # then updates and TCP get their turn
LOADED = "loaded"


def frame(message: object) -> bytes:
    """Encode a message for the worker's standard input.

    Pickle is safe here, because the pipe has only this process and its parent at its ends.
    """
    payload = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(payload).to_bytes(4) + payload


def _drain(udp: socket.socket, responder: Responder) -> None:
    """Answer a batch of UDP queries, in three passes that each stay in the CPU's caches."""
    receive, send, respond, queries = udp.recvfrom, udp.sendto, responder.respond, []
    with contextlib.suppress(OSError):  # nothing more to read
        for _ in range(_BATCH):
            queries.append(receive(_LARGEST_QUERY))
    for reply, client in [(respond(query), client) for query, client in queries]:
        try:
            if reply:
                send(reply, client)
        except OSError:  # a client that cannot be answered
            pass


class Connections:
    def __init__(self, responder: Responder) -> None:
        self._responder = responder
        self._open: dict[asyncio.StreamWriter, None] = {}  # the longest idle first

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._open) >= MAX_CONNECTIONS:  # not the newcomer, or one hog could shut all out
            self._close(next(iter(self._open)))
        # Python 3.11 prints a traceback for a connection that is cancelled at exit.
        with contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            while not writer.is_closing():
                self._open[writer] = self._open.pop(writer, None)
                if not await self._exchange(reader, writer):
                    break
        self._close(writer)

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        async with asyncio.timeout(TCP_TIMEOUT):
            if (size := int.from_bytes(await reader.readexactly(2))) > _LARGEST_QUERY:
                return False
            reply = self._responder.respond(await reader.readexactly(size), tcp=True)
        if reply is None or writer.is_closing():
            return False
        writer.transport.set_write_buffer_limits(0)  # so that closing never discards an answer
        writer.write(len(reply).to_bytes(2) + reply)
        async with asyncio.timeout(TCP_TIMEOUT):
            await writer.drain()
        await asyncio.sleep(0)  # a client that pipelines must not keep the loop to itself
        return True

    def _close(self, writer: asyncio.StreamWriter) -> None:
        self._open.pop(writer, None)
        writer.transport.abort()


async def _read(updates: asyncio.StreamReader) -> Any:
    return pickle.loads(await updates.readexactly(int.from_bytes(await updates.readexactly(4))))


def _tell(message: object) -> None:
    with contextlib.suppress(BrokenPipeError):  # the parent has died, and the next read ends this
        os.write(sys.stdout.fileno(), f"{json.dumps(message)}\n".encode())


async def _report(responder: Responder) -> None:
    while True:
        await asyncio.sleep(1)
        counts, responder.counts = responder.counts, [0] * len(responder.counts)
        if any(counts):
            _tell({name: counts[rcode] for rcode, name in wire.RCODES.items()})


async def _main(udp: socket.socket, tcp: socket.socket) -> None:
    loop, updates = asyncio.get_running_loop(), asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(updates), sys.stdin)
    zones = Zones(await _read(updates))
    responder = Responder(zones)
    udp.setblocking(False)
    loop.add_reader(udp, _drain, udp, responder)
    await asyncio.start_server(Connections(responder).serve, sock=tcp, backlog=1024)
    reporting = asyncio.create_task(_report(responder))
    while not reporting.done():
        first = not zones.loaded
        zones.update(*await _read(updates))
        if first:
            _tell(LOADED)
            gc.freeze()  # or each full collection would walk every record


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):  # it is for the parent to say when to stop
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(EOFError):
        uvloop.run(_main(*(socket.socket(fileno=int(each)) for each in sys.argv[1:])))
