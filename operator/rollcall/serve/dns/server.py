"""The operator's side: binds the sockets, starts the worker and sends it each snapshot."""

import asyncio
import contextlib
import json
import logging
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import NoReturn

from rollcall.catalog.snapshots import Snapshot, Snapshots
from rollcall.model.problems import RollcallError
from rollcall.runtime import metrics
from rollcall.runtime.http import cannot_listen
from rollcall.runtime.values import Address
from rollcall.serve.admin import AdminRoute
from rollcall.serve.dns import worker
from rollcall.serve.dns.endpoints import EndpointSet
from rollcall.serve.dns.records import records_of
from rollcall.serve.dns.wire import Record
from rollcall.serve.dns.zones import Config

log = logging.getLogger(__name__)

_RECEIVE_BUFFER = 4 * 2**20  # the kernel caps this at net.core.rmem_max


class DnsServer:
    def __init__(self, snapshots: Snapshots, address: Address, config: Config) -> None:
        self.ready = False
        self.admin_routes: Mapping[str, AdminRoute] = {}
        self._snapshots = snapshots
        self._address = address
        self._config = config

    async def run(self, synced: Callable[[], Awaitable[None]]) -> NoReturn:
        """Serve until cancelled. Until `synced` returns, names in our zones get SERVFAIL."""
        with _bound(self._address) as descriptors:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-Pm", worker.__name__, *map(str, descriptors)),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                pass_fds=descriptors,
            )
        assert process.stdin
        assert process.stdout
        try:
            async with asyncio.TaskGroup() as tasks:
                feeding = tasks.create_task(self._feed(process.stdin, synced))
                await self._listen(process.stdout)
                feeding.cancel()
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            status = await process.wait()
        raise RollcallError("DnsStopped", f"The DNS worker has exited with {status}.")

    async def _feed(
        self, pipe: asyncio.StreamWriter, synced: Callable[[], Awaitable[None]]
    ) -> None:
        pipe.write(worker.frame(self._config))
        await synced()
        with contextlib.suppress(ConnectionError):
            async with contextlib.aclosing(self._snapshots.follow()) as snapshots:
                async for snapshot in snapshots:
                    unknown = [*snapshot.unknown.backends, *snapshot.unknown.zones]
                    pipe.write(worker.frame((_encode(snapshot), int(time.time()), unknown)))
                    await pipe.drain()

    async def _listen(self, pipe: asyncio.StreamReader) -> None:
        async for line in pipe:
            if (message := json.loads(line)) == worker.LOADED:
                self.ready = True
                continue
            for rcode, count in message.items():
                metrics.DNS_RESPONSES.labels(rcode).inc(count)


def _encode(snapshot: Snapshot) -> dict[str, list[Record | EndpointSet]]:
    changes = {}
    for key, publication in snapshot.changed.items():
        try:
            changes[str(key)] = list(records_of(publication)) if publication else []
        except Exception:  # or one odd object would end every replica, at each start
            log.exception("%s keeps its old DNS records; please report this.", key)
    return changes


@contextlib.contextmanager
def _bound(address: Address) -> Iterator[tuple[int, int]]:
    """Bind a UDP and a TCP socket. With no host, they take every address of both families."""
    both = address.host in ("", "::") and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in address.host else socket.AF_INET
    with contextlib.ExitStack() as stack:
        try:
            tcp = stack.enter_context(
                socket.create_server(address, family=family, dualstack_ipv6=both)
            )
            udp = stack.enter_context(socket.socket(family, socket.SOCK_DGRAM))
            if both:
                udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER)
            udp.bind(tcp.getsockname())
        except OSError as error:
            raise cannot_listen(address, "--dns-listen", error) from error
        yield udp.fileno(), tcp.fileno()
