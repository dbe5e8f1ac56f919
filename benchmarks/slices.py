"""Rollcall beside kube-controller-manager's EndpointSlice controller, alone and unthrottled."""

import asyncio
import contextlib
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncGenerator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import uvloop

from benchmarks.cluster import HOME, Cluster, empty_cluster
from benchmarks.figures import ROUNDS, compare, p99, peak_mib
from benchmarks.workload import ip_of
from rollcall.model.bodies import ENDPOINT_SLICE, LEASE, Body
from rollcall.model.leases import LEASE_NAME
from rollcall.sandbox.processes import free_ports

PATCHES = 200
TARGETS = {
    10_000: (0.7, 0.8, 1.25, 0.5),
    50_000: (0.4, 0.4, 0.5, 0.25),
    150_000: (0.25, 0.4, 0.5, 0.2),
}
"""The ratios for the median, the p99, the start and memory."""
SLICES_ONLY = "--no-cloud-map", "--no-identity"


class Run(NamedTuple):
    start: float
    latencies: list[float]
    memory: float


def start(cluster: Cluster, name: str) -> int:
    if name == "rollcall":
        return cluster.start_rollcall(*SLICES_ONLY)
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
    began = time.perf_counter()
    patching = asyncio.create_task(cluster.set_ready(pod, ready))
    await published(slices, pod, ready)
    elapsed = time.perf_counter() - began
    await patching
    return elapsed * 1000


async def published(slices: AsyncGenerator[Body], pod: int, ready: bool) -> None:
    wanted = [ip_of(pod)], ready
    while True:
        endpoints = (await anext(slices)).get("endpoints") or ()
        if any((each["addresses"], each["conditions"]["ready"]) == wanted for each in endpoints):
            return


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


async def failovers(cluster: Cluster) -> list[float]:
    """Return the seconds from a standby's taking the Lease until it withdraws a pod.

    The pod turns unready while nobody leads, and nothing else in the cluster changes.
    """
    lease, times = LEASE.path(HOME, LEASE_NAME), []
    async with contextlib.aclosing(slices_from_now(cluster)) as slices:
        await anext(slices)
        cluster.start_rollcall(*SLICES_ONLY, name=(leader := "replica"))
        await all_written(slices, cluster.pods)
        for number, pod in enumerate(random.Random(0).sample(range(cluster.pods), ROUNDS)):
            cluster.admin = f"127.0.0.1:{free_ports(1)[0]}"
            pid = cluster.start_rollcall(*SLICES_ONLY, name=(standby := f"replica-{number}"))
            cluster.wait_until_ready()
            await cluster.quiet(pid)
            cluster.sandbox.processes.stop(leader)
            await cluster.set_ready(pod, False)
            await cluster.kube.patch(lease, {"spec": {"holderIdentity": ""}})  # as if it ran out
            await published(slices, pod, False)
            withdrawn, taken = time.time(), await cluster.kube.get(lease) or {}
            times.append(
                withdrawn - datetime.fromisoformat(taken["spec"]["acquireTime"]).timestamp()
            )
            await latency(cluster, slices, pod, True)
            leader = standby
    cluster.stop(leader)
    return times


async def measure(cluster: Cluster) -> None:
    runs = defaultdict(list)
    for number in range(ROUNDS):
        pods = random.Random(number).sample(range(cluster.pods), PATCHES // 2)
        for name in ("rollcall", "kube-controller-manager"):
            runs[name].append(await run(cluster, name, pods))
    median, tail, start_up, memory = (f"at most {each}x" for each in TARGETS[cluster.pods])
    for title, summary, target in (("median", statistics.median, median), ("p99", p99, tail)):
        figures = {name: [summary(r.latencies) for r in each] for name, each in runs.items()}
        compare(f"Patch to slice, {title}", "ms", figures, target)
    starts = {name: [r.start for r in each] for name, each in runs.items()}
    compare("Start to all slices written", "s", starts, start_up)
    compare("Peak memory", "MiB", {n: [r.memory for r in e] for n, e in runs.items()}, memory)
    if cluster.pods == 50_000:
        cold = starts["kube-controller-manager"]
        warm = {"a standby": await failovers(cluster), "the baseline's start": cold}
        compare("Lease to first withdrawal", "s", warm, "at most 0.1x")


async def main(sizes: list[int]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        async with empty_cluster(Path(scratch)) as cluster:
            for pods in sizes:
                await cluster.grow(pods)
                await measure(cluster)


if __name__ == "__main__":
    if not (asked := set(sys.argv[1:] or ["10000", "50000"])) <= set(map(str, TARGETS)):
        sys.exit(f"The sizes are {', '.join(map(str, TARGETS))}.")
    uvloop.run(main(sorted(map(int, asked))))
