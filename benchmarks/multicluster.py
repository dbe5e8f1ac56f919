"""How long a pod's change takes to reach another cluster's slice, beside its own cluster's.

The west exports 1,000 Services of five pods, and both clusters import them. Both slices are timed
from the same patch, so the two control planes and the two operators share the cores.
"""

import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import slices, workload
from benchmarks.cluster import HOME, Cluster, empty_cluster, for_each
from benchmarks.figures import ROUNDS, compare, p99
from rollcall.model.bodies import POD, SERVICE, SERVICE_EXPORT, Body
from rollcall.model.manifests import write_manifests
from rollcall.sandbox.stand_ins import multicluster_crds

EXPORTS, PODS_PER_EXPORT, PATCHES = 1000, 5, 100


def fill(west: Cluster) -> None:
    def add_export(number: int) -> None:
        west.api.create(SERVICE.path(HOME), workload.service(name := f"s{number}"))
        west.api.create(SERVICE_EXPORT.path(HOME), SERVICE_EXPORT.body({"name": name}))

    def add_pod(number: int) -> None:
        body = workload.pod(number)
        body["metadata"]["labels"]["app"] = f"s{number // PODS_PER_EXPORT}"
        west.api.create(POD.path(HOME), body)
        status = {"status": workload.pod_status(number)}
        west.api.patch(f"{west.pod_path(number)}/status", status)

    for_each(add_export, range(EXPORTS))
    for_each(add_pod, range(EXPORTS * PODS_PER_EXPORT))


def start(name: str, cluster: Cluster, peer_name: str, peer: Cluster) -> int:
    flags = "--multicluster", "--no-cloud-map", "--no-identity", f"--cluster-name={name}"
    return cluster.start_rollcall(
        *flags,
        f"--xds-listen=127.0.0.1:{cluster.sandbox.xds_port}",
        f"--peer={peer_name}=127.0.0.1:{peer.sandbox.xds_port}",
        f"--peer-cidr={peer_name}=198.18.0.0/15",
    )


def arrival(watched: Iterator[Body], pod: int, ready: bool) -> float:
    """Return when a slice of the pod's export lists it, or no longer does."""
    export, address = f"s{pod // PODS_PER_EXPORT}", [workload.ip_of(pod)]
    while True:
        each = next(watched)
        is_listed = any(e["addresses"] == address for e in each.get("endpoints") or ())
        if is_listed == ready and export in each["metadata"]["labels"].values():
            return time.perf_counter()


def delays(west: Cluster, watches: list[Iterator[Body]], seed: int) -> list[list[float]]:
    """Return, for each watch, the milliseconds that each of a round's changes took."""
    found: list[list[float]] = [[] for _ in watches]
    exports = random.Random(seed).sample(range(EXPORTS), PATCHES // 2)
    with ThreadPoolExecutor() as threads:
        for ready in (False, True):
            for pod in (each * PODS_PER_EXPORT for each in exports):
                arrivals = [threads.submit(arrival, each, pod, ready) for each in watches]
                began = time.perf_counter()
                west.set_ready(pod, ready)
                for times, moment in zip(found, arrivals, strict=True):
                    times.append((moment.result() - began) * 1000)
                time.sleep(0.1)
    return found


def measure(east: Cluster, west: Cluster) -> None:
    for cluster in (east, west):
        cluster.sandbox.kubectl("apply", "-f", "-", stdin=write_manifests(multicluster_crds()))
        cluster.sandbox.kubectl("wait", "--for=condition=Established", "crd", "--all")
    fill(west)
    watches = [slices.slices_from_now(cluster) for cluster in (east, west)]
    began = time.perf_counter()
    pids = start("east", east, "west", west), start("west", west, "east", east)
    for_each(lambda n: slices.all_written(watches[n], EXPORTS * PODS_PER_EXPORT), range(2))
    print(f"From their start until both had every slice: {time.perf_counter() - began:.0f} s")
    for cluster in (east, west):
        cluster.quiet(*pids)
    rounds = [delays(west, watches, seed) for seed in range(ROUNDS)]
    for title, summary, target in (("median", statistics.median, "at most 2.5x"), ("p99", p99, "")):
        figures = {
            name: [summary(each[index]) for each in rounds]
            for index, name in enumerate(("the other cluster's", "its own"))
        }
        compare(f"Patch to an import's slice, {title}", "ms", figures, target)


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        empty_cluster(Path(scratch, "east")) as east,
        empty_cluster(Path(scratch, "west")) as west,
    ):
        measure(east, west)


if __name__ == "__main__":
    main()
