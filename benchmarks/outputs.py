"""Rollcall with Cloud Map, identity and slices on. 2,000 of the pods are in Cloud Map."""

import asyncio
import contextlib
import statistics
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence

import requests

from benchmarks.cluster import HOME, Cluster, for_each
from benchmarks.figures import ROUNDS, compare, cpu_seconds
from benchmarks.workload import PODS_PER_SERVICE, ip_of, virtual_node
from rollcall.model.bodies import POD, SERVICE, VIRTUAL_NODE, Body, conditions_of, is_true
from rollcall.runtime.rates import DEFAULT_RATES
from rollcall.sandbox.discovery import Discovery
from rollcall.sandbox.sandbox import CLOUD_MAP_NAMESPACE

APPS = 2000 // PODS_PER_SERVICE
FLIPPED = range(0, 2000, PODS_PER_SERVICE)
"""One pod of each app that is in Cloud Map."""


def journal(cluster: Cluster, service: str) -> list[Body]:
    url = f"{cluster.sandbox.emulator_url}/_emulator/journal"
    return list(requests.get(url, params={"service": service}, timeout=30).json())


async def synced(cluster: Cluster, name: str, instances: int, home: str = HOME) -> None:
    while True:
        body = await cluster.kube.get(VIRTUAL_NODE.path(home, name)) or {}
        count = body.get("status", {}).get("cloudMap", {}).get("registeredInstances")
        if count == instances and is_true(conditions_of(body).get("Ready")):
            return
        await asyncio.sleep(0.1)


async def ask_for_cloud_map(cluster: Cluster, wanted: bool) -> None:
    async def patch(number: int) -> None:
        target = {"namespaceName": CLOUD_MAP_NAMESPACE, "serviceName": f"s{number}"}
        spec = {"serviceDiscovery": {"awsCloudMap": target} if wanted else None}
        await cluster.kube.patch(
            VIRTUAL_NODE.path(cluster.home(number), f"s{number}"), {"spec": spec}
        )

    await for_each(patch, range(APPS))


@contextlib.asynccontextmanager
async def running(cluster: Cluster) -> AsyncIterator[int]:
    """Yields the operator's process ID, once everything is published."""
    await ask_for_cloud_map(cluster, True)
    (log := cluster.sandbox.processes.log("rollcall")).unlink(missing_ok=True)
    pid = cluster.start_rollcall()
    while "Publishing for" not in log.read_text():  # noqa: ASYNC110
        await asyncio.sleep(0.5)
    await cluster.quiet(pid)  # or a status may still be the last process's
    for number in range(APPS):
        await synced(cluster, f"s{number}", PODS_PER_SERVICE, cluster.home(number))
    await asyncio.sleep(11)  # as in `costs`
    await cluster.quiet(pid)
    try:
        yield pid
    finally:
        cluster.stop("rollcall")


async def flip(cluster: Cluster, pods: Sequence[int], ready: bool) -> list[float]:
    """Returns when each patch was sent. They are far enough apart not to be batched."""
    sent = []
    for pod in pods:
        sent.append(time.time())
        await cluster.set_ready(pod, ready)
        await asyncio.sleep(0.06)
    return sent


async def cpu_per_change(cluster: Cluster, pid: int) -> list[float]:
    """In milliseconds, with all that follows from a change in every output."""
    costs = []
    for _ in range(ROUNDS):
        before = cpu_seconds(pid)
        for ready in (False, True):
            await flip(cluster, FLIPPED, ready)
        await asyncio.sleep(1.5)  # for the last operations, and the status after them
        costs.append((cpu_seconds(pid) - before) * 1000 / (2 * len(FLIPPED)))
    return costs


async def costs(cluster: Cluster, pid: int) -> dict[str, list[float]]:
    found = {"Services of 50": await cpu_per_change(cluster, pid)}
    await cluster.add_twin("big", {"five-thousand": "0"})
    await asyncio.sleep(12)  # each table is rewritten for it, and checked 10 s later
    await cluster.quiet(pid)
    found["and one of 5,000"] = await cpu_per_change(cluster, pid)
    await cluster.kube.delete(SERVICE.path(HOME, "big-twin"))
    await cluster.kube.delete(VIRTUAL_NODE.path(HOME, "big"))
    await cluster.quiet(pid)
    return found


async def call_latency(cluster: Cluster) -> None:
    async def note(events: AsyncGenerator[Body]) -> None:
        async for event in events:
            if event["type"] == "MODIFIED":
                seen[event["object"]["metadata"]["name"]] = time.time()

    delays: dict[str, list[float]] = {"the Cloud Map call": [], "a bare watch": []}
    seen: dict[str, float] = {}
    listing = await cluster.kube.get(POD.path(HOME), limit="1") or {}
    events = cluster.kube.watch(POD.path(HOME), listing["metadata"]["resourceVersion"])
    noting = asyncio.create_task(note(events))  # type: ignore[arg-type]
    for _ in range(ROUNDS):
        pairs = []
        for ready, operation in ((False, "DeregisterInstance"), (True, "RegisterInstance")):
            sent = await flip(cluster, FLIPPED, ready)
            await asyncio.sleep(1.5)
            calls = journal(cluster, CLOUD_MAP_NAMESPACE)
            arrived = {c["instance"]: c["time"] for c in calls if c["operation"] == operation}
            pairs += [
                (arrived[ip_of(pod)] - at, seen[f"pod-{pod}"] - at)
                for pod, at in zip(FLIPPED, sent, strict=True)
            ]
        assert min(map(min, pairs)) > 0
        for rounds, each in zip(delays.values(), zip(*pairs, strict=True), strict=True):
            rounds.append(statistics.median(each) * 1000)
    noting.cancel()
    compare("Patch to", "ms", delays, "at most 3x")


async def thousand_instances(cluster: Cluster) -> None:
    """From creating a VirtualNode that selects 1,000 pods until its status confirms them all."""
    rate, times = DEFAULT_RATES["RegisterInstance"], []
    for number in range(ROUNDS):
        Discovery(cluster.sandbox.emulator_url).create_namespace(name := f"thousand-{number}")
        body = virtual_node(name, {"thousand": "3"})
        body["spec"]["serviceDiscovery"] = {
            "awsCloudMap": {"namespaceName": name, "serviceName": "web"}
        }
        await asyncio.sleep(rate.burst / rate.per_second)  # for the limiter to fill
        began = time.perf_counter()
        await cluster.kube.create(VIRTUAL_NODE.path(HOME), body)
        await synced(cluster, name, 1000)
        times.append(time.perf_counter() - began)
    allowed = {"Rollcall": times, "the rate limit": [(1000 - rate.burst) / rate.per_second]}
    compare("1,000 new instances", "s", allowed, "at most 1.15x")
    for path in (VIRTUAL_NODE.path(HOME, f"thousand-{number}") for number in range(ROUNDS)):
        await cluster.kube.delete(path)
        while await cluster.kube.get(path):  # noqa: ASYNC110
            await asyncio.sleep(1)


async def at_rest(cluster: Cluster, seconds: int = 20) -> None:
    def writes() -> dict[str, float]:
        aws = cluster.metrics("rollcall_cloud_map_calls_total").items()
        changing = {k: v for k, v in aws if not ('operation="Get' in k or 'operation="List' in k)}
        return cluster.metrics("rollcall_kubernetes_writes_total") | changing

    await asyncio.sleep(11)  # a source's trigger time follows its last change by up to 10 s
    before = writes()
    await asyncio.sleep(seconds)
    made = {name: count - before.get(name, 0) for name, count in writes().items()}
    print(f"Writes in {seconds} s at rest: { {name: n for name, n in made.items() if n} }")
