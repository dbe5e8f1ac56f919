"""The operator's side: binds the sockets, starts the worker and sends it each snapshot."""

import asyncio
import contextlib
import json
import logging
import socket
import sys
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from typing import NoReturn

from rollcall.catalog.snapshots import Publication, Snapshots, Unknown
from rollcall.model.problems import RollcallError
from rollcall.model.sources import SourceKey
from rollcall.runtime import metrics
from rollcall.runtime.http import cannot_listen
from rollcall.runtime.pacing import cooperatively
from rollcall.runtime.values import Address
from rollcall.serve.admin import AdminRoute
from rollcall.serve.dns import worker
from rollcall.serve.dns.records import change_between
from rollcall.serve.dns.zones import Change, Config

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
            async with contextlib.aclosing(updates(self._snapshots)) as frames:
                async for frame in frames:
                    pipe.write(frame)
                    await pipe.drain()

    async def _listen(self, pipe: asyncio.StreamReader) -> None:
        async for line in pipe:
            if (message := json.loads(line)) == worker.LOADED:
                self.ready = True
                continue
            for rcode, count in message.items():
                metrics.DNS_RESPONSES.labels(rcode).inc(count)


async def updates(snapshots: Snapshots) -> AsyncGenerator[bytes]:
    """Yield the frames that keep a worker up to date, one for each snapshot."""
    sent: dict[SourceKey, Publication] = {}
    was_unknown = Unknown()
    async with contextlib.aclosing(snapshots.follow()) as following:
        async for snapshot in following:
            changes: dict[str, Change] = {}
            async for key, publication in cooperatively(snapshot.changed.items()):
                try:
                    changes[str(key)] = change_between(sent.get(key), publication)
                except Exception:  # or one odd object would end every replica, at each start
                    log.exception("%s keeps its old DNS records; please report this.", key)
                    continue
                if publication:
                    sent[key] = publication
                else:
                    sent.pop(key, None)
            unknown = None
            if snapshot.unknown != was_unknown:
                was_unknown = snapshot.unknown
                unknown = [*was_unknown.backends, *was_unknown.zones]
            yield worker.frame((changes, int(time.time()), unknown))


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
