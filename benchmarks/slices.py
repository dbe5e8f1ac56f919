"""Rollcall beside kube-controller-manager's EndpointSlice controller, alone and unthrottled."""

import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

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


def slices_from_now(cluster: Cluster) -> Iterator[Body]:
    cluster.api.delete(ENDPOINT_SLICE.path(HOME))
    cluster.quiet()
    return cluster.api.watch(ENDPOINT_SLICE.path(HOME))


def all_written(slices: Iterator[Body], pods: int) -> None:
    sizes: dict[str, int] = {}
    while sum(sizes.values()) < pods:
        if endpoints := (each := next(slices)).get("endpoints"):
            sizes[each["metadata"]["name"]] = len(endpoints)


def latency(cluster: Cluster, slices: Iterator[Body], pod: int, ready: bool) -> float:
    began = time.perf_counter()
    cluster.set_ready(pod, ready)
    published(slices, pod, ready)
    return (time.perf_counter() - began) * 1000


def published(slices: Iterator[Body], pod: int, ready: bool) -> None:
    wanted = [ip_of(pod)], ready
    while True:
        endpoints = (next(slices)).get("endpoints") or ()
        if any((each["addresses"], each["conditions"]["ready"]) == wanted for each in endpoints):
            return


def run(cluster: Cluster, name: str, pods: list[int]) -> Run:
    slices = slices_from_now(cluster)
    began, pid = time.perf_counter(), start(cluster, name)
    all_written(slices, cluster.pods)
    elapsed, latencies = time.perf_counter() - began, []
    cluster.quiet(pid)
    for ready in (False, True):
        for pod in pods:
            latencies.append(latency(cluster, slices, pod, ready))
            time.sleep(0.03)
    memory = peak_mib(pid)
    cluster.quiet(pid)
    cluster.stop(name)
    return Run(elapsed, latencies, memory)


def failovers(cluster: Cluster) -> list[float]:
    """Return the seconds from a standby's taking the Lease until it withdraws a pod.

    The pod turns unready while nobody leads, and nothing else in the cluster changes.
    """
    lease, times = LEASE.path(HOME, LEASE_NAME), []
    slices = slices_from_now(cluster)
    cluster.start_rollcall(*SLICES_ONLY, name=(leader := "replica"))
    all_written(slices, cluster.pods)
    for number, pod in enumerate(random.Random(0).sample(range(cluster.pods), ROUNDS)):
        cluster.admin = f"127.0.0.1:{free_ports(1)[0]}"
        pid = cluster.start_rollcall(*SLICES_ONLY, name=(standby := f"replica-{number}"))
        cluster.wait_until_ready()
        cluster.quiet(pid)
        cluster.sandbox.processes.stop(leader)
        cluster.set_ready(pod, False)
        cluster.api.patch(lease, {"spec": {"holderIdentity": ""}})  # as if it ran out
        published(slices, pod, False)
        withdrawn, taken = time.time(), cluster.api.get(lease)["spec"]["acquireTime"]
        times.append(withdrawn - datetime.fromisoformat(taken).timestamp())
        latency(cluster, slices, pod, True)
        leader = standby
    cluster.stop(leader)
    return times


def measure(cluster: Cluster) -> None:
    runs = defaultdict(list)
    # At the largest size, one start of the baseline takes many minutes.
    for number in range(ROUNDS if cluster.pods < max(TARGETS) else 1):
        pods = random.Random(number).sample(range(cluster.pods), PATCHES // 2)
        for name in ("rollcall", "kube-controller-manager"):
            runs[name].append(run(cluster, name, pods))
    median, tail, start_up, memory = (f"at most {each}x" for each in TARGETS[cluster.pods])
    for title, summary, target in (("median", statistics.median, median), ("p99", p99, tail)):
        figures = {name: [summary(r.latencies) for r in each] for name, each in runs.items()}
        compare(f"Patch to slice, {title}", "ms", figures, target)
    starts = {name: [r.start for r in each] for name, each in runs.items()}
    compare("Start to all slices written", "s", starts, start_up)
    compare("Peak memory", "MiB", {n: [r.memory for r in e] for n, e in runs.items()}, memory)
    if cluster.pods == 50_000:
        cold = starts["kube-controller-manager"]
        warm = {"a standby": failovers(cluster), "the baseline's start": cold}
        compare("Lease to first withdrawal", "s", warm, "at most 0.1x")


def main(sizes: list[int]) -> None:
    with tempfile.TemporaryDirectory() as scratch, empty_cluster(Path(scratch)) as cluster:
        for pods in sizes:
            cluster.grow(pods)
            measure(cluster)


if __name__ == "__main__":
    if not (asked := set(sys.argv[1:] or ["10000", "50000"])) <= set(map(str, TARGETS)):
        sys.exit(f"The sizes are {', '.join(map(str, TARGETS))}.")
    main(sorted(map(int, asked)))
