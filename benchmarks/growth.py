"""How cost grows with each dimension of a workload, and what a bystander notices of it.

`python -m benchmarks.growth [WORD...]` prints only the lines whose titles have one of the words.
"""

import asyncio
import gc
import logging
import multiprocessing
import os
import random
import sys
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from statistics import median, quantiles
from typing import NamedTuple

from benchmarks import shapes, workload
from benchmarks.figures import resident_mib
from benchmarks.replica import Replica, run
from benchmarks.shapes import NAME, Shape, exported, in_cloud_map, service, virtual_node
from rollcall.runtime.collector import tune_collector
from rollcall.sandbox.cloudmap.validation import service_model
from rollcall.serve.xds.types import ENDPOINTS
from rollcall.wire import peering

_ROUNDS, _PROBES = 10, 8
_CHURN = 5.0
"""Changes a second to the grown workload, at random times, while the bystander is timed."""
_BYSTANDER = 60_000  # its pod's number
_BYSTANDER_OUTPUTS = "dns/virtualnode/default/bystander", "xds/bystander", "slices/bystander"

_DIMENSIONS: dict[str, tuple[Callable[[int], Shape], int]] = {
    "Pods in a source": (shapes.pods, 400),
    "UDP ports": (shapes.udp_ports, 1000),
    "TCP ports": (shapes.ports, 100),
    "Hostnames": (shapes.hostnames, 3),
    "Listeners": (shapes.listeners, 5),
    "Backends": (shapes.backends, 6),
    "Sources in a namespace": (shapes.sources_in_a_namespace, 200),
    "Sources on a pod": (shapes.sources_on_a_pod, 10),
    "Sources on a pod, until they fill a core": (shapes.sources_on_a_pod, 30),
    "Labels": (shapes.labels, 20),
    "Selector terms": (shapes.selector_terms, 6),
    "Imports": (shapes.imports, 100),
    "Exports": (shapes.exports, 100),
}

_WEB = virtual_node("web")
_OUTPUTS = {
    "DNS and xDS": Shape([_WEB], 0, endpoints=[f"{NAME}:8080"]),
    "DNS, asked for the whole name": Shape([_WEB], 0, questions=[NAME]),
    "ServiceEntries": Shape([_WEB], 0, wildcards=[shapes.ISTIO]),
    "an export": Shape([exported(_WEB)], 0),
    "an export with a peer": Shape([exported(_WEB)], 0, wildcards=[peering.TYPE_URL]),
    "EndpointSlices": Shape([_WEB, service("front", ["virtualnode/web"])], 0),
    "Cloud Map and gates": Shape([in_cloud_map(_WEB)], 0, gated=True),
}


class _Case(NamedTuple):
    shape: Callable[[], Shape]
    zone: str = "apps.internal"
    bystander: bool = False


class Costs(NamedTuple):
    """Times are in seconds. CPU and memory are the operator's and its DNS worker's together."""

    load: float
    memory: float
    """In MiB."""
    change: float
    """The median, for all that follows from one change."""
    sent: float
    """Bytes, for one change."""
    longest_turn: float
    quiet: list[float]
    disturbed: list[float]
    """The bystander's delays."""


async def _measure(case: _Case, take_turn: Callable[[], None]) -> Costs:
    shape = case.shape()
    async with Replica(case.zone) as replica:
        await replica.apply(map(workload.node, range(workload.NODES)))
        labels = {"app": "bystander"}
        await replica.apply([virtual_node("bystander", labels), shapes.pod(_BYSTANDER, labels)])
        await replica.apply([service("bystander", ["virtualnode/bystander"])])
        replica.subscribe(ENDPOINTS, ["bystander.default.vn.cluster.local:8080"])
        await replica.settle()
        take_turn()
        cpu, memory, replica.loop.longest_turn = replica.cpu(), resident_mib(os.getpid()), 0
        await shape.load(replica)
        load, memory = replica.cpu() - cpu, resident_mib(os.getpid()) - memory
        await asyncio.sleep(60)  # for the timers that the start has set
        changes, sent = [], replica.sent
        for _ in range(_ROUNDS):
            take_turn()
            for ready in (False, True, False, True):
                cpu = replica.cpu()
                shape.change(replica, ready=ready)
                await replica.settle()
                changes.append(replica.cpu() - cpu)
        change, size = median(changes), (replica.sent - sent) / len(changes)
        quiet, disturbed, chance = [], [], random.Random(1)
        for _ in range(_ROUNDS if case.bystander else 0):
            quiet += await _bystander_delays(replica, chance)
            churn = asyncio.create_task(_churn(replica, shape, chance))
            disturbed += await _bystander_delays(replica, chance)
            churn.cancel()
            await replica.settle()
        return Costs(load, memory, change, size, replica.loop.longest_turn, quiet, disturbed)


async def _churn(replica: Replica, shape: Shape, chance: random.Random) -> None:
    ready = True
    while True:
        await asyncio.sleep(chance.expovariate(_CHURN))
        shape.change(replica, ready=(ready := not ready))


async def _bystander_delays(replica: Replica, chance: random.Random) -> list[float]:
    """Time a small source's changes, from when each is due until it is in DNS, xDS and a slice."""
    loop, delays = replica.loop, []
    waiting: set[str] = set()
    done = asyncio.Event()

    def on_output(what: str) -> None:
        if waiting:
            waiting.difference_update(each for each in _BYSTANDER_OUTPUTS if each in what)
            if not waiting:
                delays.append(loop.time() - due)
                done.set()

    replica.on_output = on_output
    for number in range(_PROBES):
        with loop.apart():
            body = shapes.pod(_BYSTANDER, {"app": "bystander"}, ready=number % 2 == 1)
        due = loop.time() + chance.uniform(0.1, 0.3)
        await asyncio.sleep(due - loop.time())
        waiting.update(_BYSTANDER_OUTPUTS)
        done.clear()
        replica.kube.store(body)
        await asyncio.wait_for(done.wait(), 60)
    return delays


def _costs(*cases: _Case) -> list[Costs]:
    """Measure each case in a process of its own, so that the memory and the caches are its alone.

    They take turns, since the machine's speed drifts.
    """
    context, pipes, children = multiprocessing.get_context("fork"), [], []
    for case in cases:
        ours, theirs = context.Pipe()
        children.append(context.Process(target=_child, args=(case, theirs), daemon=True))
        children[-1].start()
        theirs.close()
        pipes.append(ours)
    replies: list[Costs | None] = [pipe.recv() for pipe in pipes]
    while not all(replies):
        for number, pipe in enumerate(pipes):
            pipe.send(None)
            replies[number] = pipe.recv()
    for child in children:
        child.join()
    return list(filter(None, replies))


def _child(case: _Case, parent: Connection) -> None:
    def take_turn() -> None:
        parent.send(None)
        parent.recv()

    parent.send(run(_measure(case, take_turn)))


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:,.0f}" if seconds >= 0.1 else f"{seconds * 1000:.3g}"


def _many_udp_ports() -> str:
    [costs] = _costs(_Case(partial(shapes.udp_ports, 10_000)))
    return f"{_ms(costs.load)} ms to load, {_ms(costs.change)} ms a change (target: 1,000 each)"


def _one_parent() -> str:
    shape = partial(shapes.sources_in_a_namespace, 800)
    wide, narrow = (c.load for c in _costs(_Case(shape), _Case(shape, "prod.apps.internal")))
    return f"{_ms(wide)} ms to load, and {_ms(narrow)} ms as a zone; {wide / narrow:.2f}x"


def _wide_source(*, followed: bool) -> str:
    shape = shapes.wide(32, 50, 500)
    if not followed:
        shape = shape._replace(endpoints=(), wildcards=())
    [costs] = _costs(_Case(lambda: shape))
    return (
        f"{_ms(costs.change)} ms and {costs.sent / 1000:,.0f} kB a change, {costs.memory:.0f} MiB, "
        f"longest turn {_ms(costs.longest_turn)} ms"
    )


def _one_change(shape: Shape) -> str:
    costs = _costs(*(_Case(partial(shape._replace, pods=count)) for count in (100, 1000, 4000)))
    times, sizes = (_ms(c.change) for c in costs), (f"{c.sent / 1000:.1f}" for c in costs)
    ratio = costs[-1].change / costs[0].change
    return f"{' / '.join(times)} ms, {' / '.join(sizes)} kB; {ratio:.2f}x (target: 1.5)"


def _tenfold(shape: Callable[[int], Shape], count: int) -> str:
    few, many = _costs(
        _Case(partial(shape, count)), _Case(partial(shape, 10 * count), bystander=True)
    )
    quiet, disturbed = median(many.quiet), median(many.disturbed)
    return (
        f"{count:,} to {10 * count:,}"
        f"\n  load {_ms(few.load)} to {_ms(many.load)} ms ({many.load / few.load:.1f}x), "
        f"{few.memory:.1f} to {many.memory:.1f} MiB, longest turn {_ms(many.longest_turn)} ms"
        f"\n  a change {_ms(few.change)} to {_ms(many.change)} ms "
        f"({many.change / few.change:.1f}x) for {many.sent / few.sent:.1f}x the bytes"
        f"\n  bystander {_ms(quiet)} to {_ms(disturbed)} ms ({disturbed / quiet:.2f}x, target: 2), "
        f"p90 {_ms(quantiles(many.disturbed, n=10)[8])} ms, worst {_ms(max(many.disturbed))} ms"
    )


def _log_unseen() -> None:
    """Pay for the audit trail as a replica does, and show only errors among the figures."""
    errors = logging.StreamHandler()
    errors.setLevel(logging.ERROR)
    logging.basicConfig(handlers=[logging.FileHandler(os.devnull), errors])
    logging.getLogger("rollcall").setLevel(logging.INFO)


def main(words: list[str]) -> None:
    _log_unseen()
    service_model()
    gc.collect()
    tune_collector()
    lines: dict[str, Callable[[], str]] = {
        "A Service with 10,000 UDP ports": _many_udp_ports,
        "800 hostnames under one parent": _one_parent,
        "32 hostnames, 50 listeners and 500 pods": partial(_wide_source, followed=False),
        "The same, with clients that follow it all": partial(_wide_source, followed=True),
    }
    for output, shape in _OUTPUTS.items():
        lines[f"One change in 100 / 1,000 / 4,000 pods, {output}"] = partial(_one_change, shape)
    lines |= {title: partial(_tenfold, *dimension) for title, dimension in _DIMENSIONS.items()}
    for title, measure in lines.items():
        if not words or any(word in title for word in words):
            print(f"{title}: {measure()}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
