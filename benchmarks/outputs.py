"""Rollcall with Cloud Map, identity and slices on. 2,000 of the pods are in Cloud Map."""

import contextlib
import statistics
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from threading import Thread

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


def synced(cluster: Cluster, name: str, instances: int, home: str = HOME) -> None:
    while True:
        body = cluster.api.get(VIRTUAL_NODE.path(home, name)) or {}
        count = body.get("status", {}).get("cloudMap", {}).get("registeredInstances")
        if count == instances and is_true(conditions_of(body).get("Ready")):
            return
        time.sleep(0.1)


def ask_for_cloud_map(cluster: Cluster, wanted: bool) -> None:
    def patch(number: int) -> None:
        target = {"namespaceName": CLOUD_MAP_NAMESPACE, "serviceName": f"s{number}"}
        spec = {"serviceDiscovery": {"awsCloudMap": target} if wanted else None}
        cluster.api.patch(VIRTUAL_NODE.path(cluster.home(number), f"s{number}"), {"spec": spec})

    for_each(patch, range(APPS))


@contextlib.contextmanager
def running(cluster: Cluster) -> Iterator[int]:
    """Yields the operator's process ID, once everything is published."""
    ask_for_cloud_map(cluster, True)
    (log := cluster.sandbox.processes.log("rollcall")).unlink(missing_ok=True)
    pid = cluster.start_rollcall()
    while "Publishing for" not in log.read_text():
        time.sleep(0.5)
    cluster.quiet(pid)  # or a status may still be the last process's
    for number in range(APPS):
        synced(cluster, f"s{number}", PODS_PER_SERVICE, cluster.home(number))
    time.sleep(11)  # as in `costs`
    cluster.quiet(pid)
    try:
        yield pid
    finally:
        cluster.stop("rollcall")


def flip(cluster: Cluster, pods: Sequence[int], ready: bool) -> list[float]:
    """Returns when each patch was sent. They are far enough apart not to be batched."""
    sent = []
    for pod in pods:
        sent.append(time.time())
        cluster.set_ready(pod, ready)
        time.sleep(0.06)
    return sent


def cpu_per_change(cluster: Cluster, pid: int) -> list[float]:
    """In milliseconds, with all that follows from a change in every output."""
    costs = []
    for _ in range(ROUNDS):
        before = cpu_seconds(pid)
        for ready in (False, True):
            flip(cluster, FLIPPED, ready)
        time.sleep(1.5)  # for the last operations, and the status after them
        costs.append((cpu_seconds(pid) - before) * 1000 / (2 * len(FLIPPED)))
    return costs


def costs(cluster: Cluster, pid: int) -> dict[str, list[float]]:
    found = {"Services of 50": cpu_per_change(cluster, pid)}
    cluster.add_twin("big", {"five-thousand": "0"})
    time.sleep(12)  # each table is rewritten for it, and checked 10 s later
    cluster.quiet(pid)
    found["and one of 5,000"] = cpu_per_change(cluster, pid)
    cluster.api.delete(SERVICE.path(HOME, "big-twin"))
    cluster.api.delete(VIRTUAL_NODE.path(HOME, "big"))
    cluster.quiet(pid)
    return found


def call_latency(cluster: Cluster) -> None:
    def note(changed: Iterator[Body]) -> None:
        for pod in islice(changed, ROUNDS * 2 * len(FLIPPED)):
            seen[pod["metadata"]["name"]] = time.time()

    delays: dict[str, list[float]] = {"the Cloud Map call": [], "a bare watch": []}
    seen: dict[str, float] = {}
    Thread(target=note, args=[cluster.api.watch(POD.path(HOME))], daemon=True).start()
    for _ in range(ROUNDS):
        pairs = []
        for ready, operation in ((False, "DeregisterInstance"), (True, "RegisterInstance")):
            sent = flip(cluster, FLIPPED, ready)
            time.sleep(1.5)
            calls = journal(cluster, CLOUD_MAP_NAMESPACE)
            arrived = {c["instance"]: c["time"] for c in calls if c["operation"] == operation}
            pairs += [
                (arrived[ip_of(pod)] - at, seen[f"pod-{pod}"] - at)
                for pod, at in zip(FLIPPED, sent, strict=True)
            ]
        assert min(map(min, pairs)) > 0
        for rounds, each in zip(delays.values(), zip(*pairs, strict=True), strict=True):
            rounds.append(statistics.median(each) * 1000)
    compare("Patch to", "ms", delays, "at most 3x")


def thousand_instances(cluster: Cluster) -> None:
    """From creating a VirtualNode that selects 1,000 pods until its status confirms them all."""
    rate, times = DEFAULT_RATES["RegisterInstance"], []
    for number in range(ROUNDS):
        Discovery(cluster.sandbox.emulator_url).create_namespace(name := f"thousand-{number}")
        body = virtual_node(name, {"thousand": "3"})
        body["spec"]["serviceDiscovery"] = {
            "awsCloudMap": {"namespaceName": name, "serviceName": "web"}
        }
        time.sleep(rate.burst / rate.per_second)  # for the limiter to fill
        began = time.perf_counter()
        cluster.api.create(VIRTUAL_NODE.path(HOME), body)
        synced(cluster, name, 1000)
        times.append(time.perf_counter() - began)
    allowed = {"Rollcall": times, "the rate limit": [(1000 - rate.burst) / rate.per_second]}
    compare("1,000 new instances", "s", allowed, "at most 1.15x")
    for path in (VIRTUAL_NODE.path(HOME, f"thousand-{number}") for number in range(ROUNDS)):
        cluster.api.delete(path)
        while cluster.api.get(path):
            time.sleep(1)


def at_rest(cluster: Cluster, seconds: int = 20) -> None:
    def writes() -> dict[str, float]:
        aws = cluster.metrics("rollcall_cloud_map_calls_total").items()
        changing = {k: v for k, v in aws if not ('operation="Get' in k or 'operation="List' in k)}
        return cluster.metrics("rollcall_kubernetes_writes_total") | changing

    time.sleep(11)  # a source's trigger time follows its last change by up to 10 s
    before = writes()
    time.sleep(seconds)
    made = {name: count - before.get(name, 0) for name, count in writes().items()}
    print(f"Writes in {seconds} s at rest: { {name: n for name, n in made.items() if n} }")
