"""One pod's change costs the same in a large source as in a small one, in every output."""

import asyncio
import itertools
import random
import time

import pytest

from benchmarks import shapes, workload
from benchmarks.replica import Replica, run
from benchmarks.shapes import NAME, Shape, exported, in_cloud_map, service, virtual_node
from rollcall.catalog.backends import BackendTable
from rollcall.model.backends import Backend
from rollcall.runtime.pacing import finish_cooperatively
from rollcall.wire import peering
from tests.harness.work import counting_lines, lines_run
from tests.harness.world import World
from tests.harness.xds import EDS

WEB = virtual_node("web")
FRONT = "front.default.svc.cluster.local:80"
CASES = {
    "DNS and EDS": (
        Shape([WEB], 0, endpoints=[f"{NAME}:8080"], questions=[NAME]),
        ["catalog/", "serve/dns/", "serve/xds/", "publish/status", "publish/identity/"],
    ),
    "a Service": (
        Shape([service("front", selector=shapes.WEB)], 0, endpoints=[FRONT]),
        ["catalog/", "serve/dns/", "serve/xds/"],
    ),
    "ServiceEntries": (Shape([WEB], 0, wildcards=[shapes.ISTIO]), ["serve/xds/"]),
    "an export": (
        Shape([exported(WEB)], 0, wildcards=[peering.TYPE_URL]),
        ["catalog/", "serve/xds/", "publish/reports"],
    ),
    "slices, with a backend missing": (
        Shape([WEB, service("front", ["virtualnode/web", "virtualnode/x"])], 0, endpoints=[FRONT]),
        ["catalog/", "publish/slices/", "serve/dns/", "serve/xds/"],
    ),
    "slices, from the cluster set": (
        Shape([exported(WEB), service("front", ["clusterset/web"])], 0),
        ["catalog/", "publish/slices/"],
    ),
}


@pytest.fixture(autouse=True)
def one_moment(monkeypatch):
    """Or a new second would add the work of a new SOA record."""
    monkeypatch.setattr(time, "time", lambda: 1.8e9)


async def lines_for_two_changes(shape):
    async with Replica(cloud_map=shape.gated) as replica:
        await replica.apply(map(workload.node, range(workload.NODES)))
        await shape.load(replica)
        await asyncio.sleep(60)  # for the timers that the start has set
        with counting_lines() as counts:
            for ready in (False, True):
                shape.change(replica, ready=ready)
                await replica.settle()
        return {file.partition("/operator/rollcall/")[2]: n for file, n in counts.items()}


def check_growth(shape, parts, sizes):
    few, many = (run(lines_for_two_changes(shape._replace(pods=n)), cpu=lambda: 0) for n in sizes)

    def within(counts, part):
        return sum(n for file, n in counts.items() if file and file.startswith(part))

    for part in parts:
        assert 0 < within(many, part) < 1.5 * within(few, part), part


@pytest.mark.parametrize("case", CASES)
def test_a_readiness_change_costs_no_more_in_a_large_source(case):
    shape, parts = CASES[case]
    check_growth(shape, [*parts, ""], (100, 500))


def test_nor_does_it_while_every_pod_waits_on_its_gate():
    parts = ["publish/gates", "publish/trigger_times", "publish/status", "publish/cloudmap/"]
    check_growth(Shape([in_cloud_map(WEB)], 0, gated=True), parts, (15, 90))


def test_finding_what_changed_reads_one_part_of_a_table_whatever_its_size():
    def cost(count):
        table = BackendTable()
        table.update({n: Backend(str(n), (str(n),), {}) for n in range(count)})
        before, found = table.current, []

        def change():
            table.update({7: None})
            found.extend(table.current.since(before))

        lines = lines_run(change)
        assert found == [[Backend("7", ("7",), {})], []]
        return lines

    assert cost(4000) < 1.5 * cost(100)


@pytest.mark.parametrize("seed", range(3))
def test_the_difference_between_any_two_versions_of_a_table_is_exact(seed):
    chance, table, truth, versions = random.Random(seed), BackendTable(), {}, []
    for _ in range(25):
        keys = chance.sample(range(200), chance.choice([1, 3, 40]))
        changes = {
            n: chance.choice([None, *(Backend("u", (str(n % 50),), {}, zone=z) for z in "ab")])
            for n in keys
        }
        table.update(changes)
        truth |= changes
        versions.append(table.current)
        earlier = chance.choice(versions)
        removed, added = table.current.since(earlier)
        assert sorted([*earlier, *added]) == sorted([*filter(None, truth.values()), *removed])
        assert not any(each in added for each in removed)


def test_a_source_with_an_invalid_selector_follows_its_last_pods_one_at_a_time():
    def cost(count):
        world = World()
        world.node("web")
        for n in range(count):
            world.pod(f"web-{n}", "web")
        world.node("web", podSelector={"matchLabels": {"not a key": "x"}})
        world.settle()
        world.pod("web-0", "web", ready=False)
        world.catalog.drop_pod("web-1")
        world.pod("newcomer", "web")
        lines = lines_run(world.snapshots.publish)
        [[backends]] = (each.backends.values() for each in world.snapshots.entries.values())
        assert {each.uid for each in backends} == {f"web-{n}" for n in range(2, count)}
        return lines

    assert cost(250) < 1.5 * cost(25)


def test_a_wide_source_takes_turns_with_a_narrow_one():
    world, told = World(), []
    world.node("wide", listeners=[{"portMapping": {"port": n}} for n in range(1, 51)])
    world.node("narrow")
    world.settle()
    cache = world.cache.of_type(EDS)
    for name, _ in cache.resources.items():
        cache.readers.add(name, told.append)
    for app in ("wide", "narrow"):
        world.pod(f"{app}-0", app)
        world.cache.update(world.snapshots.publish())
    for _ in world.cache.refreshing():
        pass
    assert len(told) == 51
    assert told[1].startswith("narrow")


async def test_long_work_lets_other_tasks_run_and_short_work_does_not_wait(monkeypatch):
    async def turns_during(step):
        turns, ticks = [], itertools.count(0, step)
        asyncio.get_running_loop().call_soon(turns.append, None)
        with monkeypatch.context() as patch:
            patch.setattr("rollcall.runtime.pacing.time", Clock(ticks))
            await finish_cooperatively([None] * 10)
        return len(turns)

    assert (await turns_during(0), await turns_during(0.001)) == (0, 1)


class Clock:
    def __init__(self, ticks):
        self.monotonic = ticks.__next__
