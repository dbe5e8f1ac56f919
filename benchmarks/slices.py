"""Rollcall beside kube-controller-manager's EndpointSlice controller, alone and unthrottled."""

import asyncio
import contextlib
import random
import statistics
import time
from collections import defaultdict
from collections.abc import AsyncGenerator
from typing import NamedTuple

from benchmarks.cluster import HOME, Cluster
from benchmarks.figures import ROUNDS, compare, p99, peak_mib
from benchmarks.workload import ip_of
from rollcall.model.bodies import ENDPOINT_SLICE, Body

PATCHES = 200
TARGETS = {10_000: (1.0, 2.0, 1.0), 50_000: (0.6, 1.0, 0.4)}


class Run(NamedTuple):
    start: float
    latencies: list[float]
    memory: float


def start(cluster: Cluster, name: str) -> int:
    if name == "rollcall":
        return cluster.start_rollcall("--no-cloud-map", "--no-identity")
    command = [
        cluster.sandbox.programs[name],
        f"--kubeconfig={cluster.sandbox.control_plane.kubeconfig}",
        "--controllers=endpointslice-controller",
        *("--kube-api-qps=100000", "--kube-api-burst=100000"),
        *("--leader-elect=false", "--secure-port=0"),
    ]
    return cluster.sandbox.processes.start(name, command).pid


async def slices_from_now(cluster: Cluster) -> AsyncGenerator[Body]:
    await cluster.kube.delete(ENDPOINT_SLICE.path(HOME))
    await cluster.quiet()
    _, version = await cluster.kube.list(ENDPOINT_SLICE, HOME)
    async for event in cluster.kube.watch(ENDPOINT_SLICE.path(HOME), version):
        yield event.get("object", {})


async def all_written(slices: AsyncGenerator[Body], pods: int) -> None:
    sizes: dict[str, int] = {}
    while sum(sizes.values()) < pods:
        if endpoints := (each := await anext(slices)).get("endpoints"):
            sizes[each["metadata"]["name"]] = len(endpoints)


async def latency(cluster: Cluster, slices: AsyncGenerator[Body], pod: int, ready: bool) -> float:
    began, wanted = time.perf_counter(), ([ip_of(pod)], ready)
    patching = asyncio.create_task(cluster.set_ready(pod, ready))
    while True:
        endpoints = (await anext(slices)).get("endpoints") or ()
        if any((each["addresses"], each["conditions"]["ready"]) == wanted for each in endpoints):
            elapsed = time.perf_counter() - began
            await patching
            return elapsed * 1000


async def run(cluster: Cluster, name: str, pods: list[int]) -> Run:
    async with contextlib.aclosing(slices_from_now(cluster)) as slices:
        await anext(slices)  # the watch is open
        began, pid = time.perf_counter(), start(cluster, name)
        await all_written(slices, cluster.pods)
        elapsed, latencies = time.perf_counter() - began, []
        await cluster.quiet(pid)
        for ready in (False, True):
            for pod in pods:
                latencies.append(await latency(cluster, slices, pod, ready))
                await asyncio.sleep(0.03)
    memory = peak_mib(pid)
    await cluster.quiet(pid)
    cluster.stop(name)
    return Run(elapsed, latencies, memory)


async def measure(cluster: Cluster) -> None:
    runs = defaultdict(list)
    for number in range(ROUNDS):
        pods = random.Random(number).sample(range(cluster.pods), PATCHES // 2)
        for name in ("rollcall", "kube-controller-manager"):
            runs[name].append(await run(cluster, name, pods))
    delay, start_up, memory = (f"at most {each}x" for each in TARGETS[cluster.pods])
    for title, summary in (("median", statistics.median), ("p99", p99)):
        figures = {name: [summary(r.latencies) for r in each] for name, each in runs.items()}
        compare(f"Patch to slice, {title}", "ms", figures, delay)
    starts = {name: [r.start for r in each] for name, each in runs.items()}
    compare("Start to all slices written", "s", starts, start_up)
    compare("Peak memory", "MiB", {n: [r.memory for r in e] for n, e in runs.items()}, memory)
