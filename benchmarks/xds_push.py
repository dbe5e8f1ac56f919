"""How long one change takes to reach 500 streams, beside a bare grpc.aio server.

Each of 200 Services has an HTTPRoute with two rules. Each stream has a connection of its own and,
as Envoy does, holds every cluster, its endpoints and all the routes.
The bare server is handed Rollcall's own response, ready-made.
"""

import asyncio
import contextlib
import sys
import time
from collections.abc import AsyncIterator
from statistics import median
from typing import Any, NamedTuple

import grpc
import uvloop
from envoy.service.discovery.v3.discovery_pb2 import DiscoveryRequest, DiscoveryResponse

from benchmarks import workload
from benchmarks.figures import ROUNDS, compare, cpu_seconds, resident_mib
from rollcall.catalog.names import Names
from rollcall.catalog.snapshots import Snapshots
from rollcall.catalog.state import ClusterState
from rollcall.model.bodies import HTTP_ROUTE, Body
from rollcall.model.names import NameRules
from rollcall.model.nodes import parse_node
from rollcall.model.pods import parse_pod
from rollcall.model.services import parse_service
from rollcall.model.sources import parse_stored
from rollcall.runtime.collector import tune_collector
from rollcall.runtime.settings import Settings
from rollcall.runtime.values import Address
from rollcall.sandbox.processes import free_ports
from rollcall.serve.xds.defaults import OUTBOUND
from rollcall.serve.xds.server import XdsServer
from rollcall.serve.xds.types import CLUSTERS, ENDPOINTS, ROUTES
from rollcall.wire.peering import ADS

STREAMS, SERVICES, CHANGES = 500, 200, 20
METHOD = "StreamAggregatedResources"
NAMES = [f"s{number}.default.svc.cluster.local:80" for number in range(SERVICES)]
HELD = {CLUSTERS: [], ENDPOINTS: NAMES, ROUTES: [OUTBOUND]}
CHANGED = {"An endpoint": ENDPOINTS, "A weight": ROUTES}


def route(number: int, weight: int) -> Body:
    old, new = ({"name": f"s{each % SERVICES}", "port": 80} for each in (number, number + 1))
    canary = {"backendRefs": [old | {"weight": 100 - weight}, new | {"weight": weight}]}
    asked = {"matches": [{"headers": [{"name": "x-canary", "value": "yes"}]}], "backendRefs": [new]}
    parents = [{"group": "", "kind": "Service", "name": old["name"]}]
    metadata = {"name": f"r{number}", "namespace": "default", "generation": weight}
    spec = {"parentRefs": parents, "rules": [canary, asked]}
    return workload.as_stored(HTTP_ROUTE.body(metadata, spec=spec))


async def orders() -> AsyncIterator[bytes]:
    """A server's standard input: for each change, a line with the type that is to change."""
    reader = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    print("ready", flush=True)
    async for line in reader:
        yield line


async def serve_rollcall(port: int) -> None:
    def put_pod(number: int, *, ready: bool) -> None:
        body = workload.pod(number)
        status = workload.pod_status(number, ready=ready)
        catalog.put_pod(parse_pod(workload.as_stored(body, status=status)))

    state = ClusterState(Settings(), "benchmark")
    catalog = state.catalog
    names = Names(catalog, NameRules("cluster.local", (), ()))
    for number in range(workload.NODES):
        catalog.put_node(parse_node(workload.as_stored(workload.node(number))))
    for number in range(SERVICES):
        body = workload.as_stored(workload.service(f"s{number}"))
        body["spec"]["ipFamilies"] = ["IPv4"]
        catalog.put_source(parse_service(body), parse_stored(body))
        state.routes.put(HTTP_ROUTE, route(number, 1))
    for number in range(SERVICES * workload.PODS_PER_SERVICE):
        put_pod(number, ready=True)
    snapshots = Snapshots(state, names, behind_cluster_ips=True)
    server = XdsServer(snapshots, Settings(xds_listen=Address("127.0.0.1", port)))
    serving, count = asyncio.create_task(server.run(lambda: asyncio.sleep(0))), 0
    async for url in orders():
        count += 1
        if url.decode().strip() == ROUTES:
            state.routes.put(HTTP_ROUTE, route(0, 1 + count))
        else:
            put_pod(0, ready=count % 2 == 0)
    serving.cancel()


async def serve_bare(port: int, response: bytes) -> None:
    async def stream(_: object, call: Any) -> None:
        async def write() -> None:
            while True:
                await call.write(await outbox.get())

        outboxes.append(outbox := asyncio.Queue[bytes]())
        writing = asyncio.create_task(write())
        while isinstance(await call.read(), bytes):
            pass
        writing.cancel()

    outboxes: list[asyncio.Queue[bytes]] = []
    server = grpc.aio.server()
    handlers: Any = {METHOD: grpc.stream_stream_rpc_method_handler(stream)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(ADS, handlers)])
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    async for _ in orders():
        for each in outboxes:
            each.put_nowait(response)
    await server.stop(None)


def request(url: str, after: bytes = b"") -> bytes:
    names, nonce = HELD[url], DiscoveryResponse.FromString(after).nonce
    asked = DiscoveryRequest(
        node={"id": "x"}, type_url=url, resource_names=names, response_nonce=nonce
    )
    return bytes(asked.SerializeToString())


async def subscribe(channel: grpc.aio.Channel, *, answered: bool) -> Any:
    call: Any = channel.stream_stream(f"/{ADS}/{METHOD}")(wait_for_ready=True)
    for url in HELD:
        await call.write(request(url))
        response = await call.read() if answered else b""
        if answered and url == ROUTES:
            assert response.count(b"x-canary") == SERVICES
        await call.write(request(url, response))
    return call


class Run(NamedTuple):
    milliseconds: float
    cpu_milliseconds: float
    kib_per_stream: float
    response: bytes


async def measure(url: str, response: bytes | None) -> Run:
    """Given a response, of the bare server."""
    [port], own = free_ports(1), [("grpc.use_local_subchannel_pool", 1)]
    command = sys.executable, "-m", __spec__.name, str(port), str(len(response or b""))
    pipe = asyncio.subprocess.PIPE
    server = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    assert server.stdin
    assert server.stdout
    server.stdin.write(response or b"")
    await server.stdout.readline()
    async with contextlib.AsyncExitStack() as stack:
        calls, times, costs, empty = [], [], [], resident_mib(server.pid)
        for _ in range(STREAMS):
            channel = await stack.enter_async_context(
                grpc.aio.insecure_channel(f"127.0.0.1:{port}", own)
            )
            calls.append(await subscribe(channel, answered=not response))
        for _ in range(CHANGES):
            reading = asyncio.gather(*(call.read() for call in calls))
            await asyncio.sleep(0.3)  # for the last answers to be taken in
            cpu, began = cpu_seconds(server.pid), time.perf_counter()
            server.stdin.write(f"{url}\n".encode())
            responses = await reading
            times.append(time.perf_counter() - began)
            costs.append(cpu_seconds(server.pid) - cpu)
            for call, each in zip(calls, responses, strict=True):
                assert len(DiscoveryResponse.FromString(each).resources) == 1
                await call.write(request(url, each))
        memory = (resident_mib(server.pid) - empty) * 1024 / STREAMS
    server.kill()
    await server.wait()
    return Run(median(times) * 1000, median(costs) * 1000, memory, responses[0])


async def compare_change(what: str, url: str) -> None:
    runs: dict[str, list[Run]] = {"Rollcall": [], "bare grpc.aio": []}
    for _ in range(ROUNDS):
        runs["Rollcall"].append(ours := await measure(url, None))
        runs["bare grpc.aio"].append(await measure(url, ours.response))

    def figures(field: str) -> dict[str, list[float]]:
        return {name: [getattr(run, field) for run in each] for name, each in runs.items()}

    title = f"{what} changes: {len(runs['Rollcall'][0].response)} bytes to {STREAMS} streams"
    compare(title, "ms", figures("milliseconds"), "at most 1.3x")
    compare("The server's CPU meanwhile", "ms", figures("cpu_milliseconds"))
    compare("Memory for each stream", "KiB", figures("kib_per_stream"))


if __name__ == "__main__":
    tune_collector()
    match sys.argv[1:]:
        case [port, "0"]:
            uvloop.run(serve_rollcall(int(port)))
        case [port, size]:
            uvloop.run(serve_bare(int(port), sys.stdin.buffer.read(int(size))))
        case _:
            for change in CHANGED.items():
                uvloop.run(compare_change(*change))
