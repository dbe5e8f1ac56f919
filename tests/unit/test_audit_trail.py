"""The causes that are given for changes to slices, and the rate of the Events that sum them up."""

import asyncio
import contextlib

import pytest

from rollcall.catalog.status import StatusStore
from rollcall.clients.kube import KubeError
from rollcall.model.audit import AuditEntry, Why
from rollcall.publish.audit import AuditTrail
from rollcall.runtime.pacing import now
from tests.harness import records
from tests.harness.world import World
from tests.unit.test_unknown_backends import FRONT, Api, started

pytestmark = pytest.mark.looptime


@contextlib.asynccontextmanager
async def audited(pods, backends="virtualnode/web"):
    """Yield a replica, and a function that gives the entries since it was last called."""

    async def news():
        await api.hosts()
        found = [(e.operation, e.address or e.endpoints, e.why.cause, e.outcome) for e in entries]
        entries.clear()
        return [each[:3] if each[3] == "succeeded" else each for each in found]

    api, entries = Api(), []
    async with started(api, backends, pods) as replica:
        replica.statuses.written.subscribe(entries.append)
        replica.api = api
        yield replica, news


async def test_the_first_filling_of_each_slice_is_one_line():
    async with audited(range(1, 151)) as (_, news):
        assert await news() == [("FillSlice", size, "first filling") for size in (100, 50)]


def lose_the_node(replica):
    lost = [records.condition("Ready", False), records.condition("ContainersReady", True)]
    replica.pod("web-1", "web", "10.0.0.1", conditions=lost)


CHANGES = {
    "pod deleted": ("RemoveEndpoint", lambda r: r.catalog.drop_pod("web-1")),
    "pod finished": ("RemoveEndpoint", lambda r: r.pod("web-1", "web", "10.0.0.1", phase="Failed")),
    "pod unready": ("MarkUnready", lambda r: r.pod("web-1", "web", "10.0.0.1", ready=False)),
    "Node lost": ("MarkUnready", lose_the_node),
    "pod labels changed": ("RemoveEndpoint", lambda r: r.pod("web-1", "other", "10.0.0.1")),
    "backend deleted": ("RemoveEndpoint", lambda r: r.catalog.drop_source("web")),
    "source deleted": ("RemoveEndpoint", lambda r: r.catalog.drop_source("service-front")),
    "backends removed": ("RemoveEndpoint", lambda r: r.service("front", selector=None)),
    "backends changed": (
        "RemoveEndpoint",
        lambda r: r.service("front", selector=None, annotations={"backends": "virtualnode/x"}),
    ),
}


@pytest.mark.parametrize("cause", CHANGES)
async def test_each_withdrawal_has_its_cause(cause):
    operation, change = CHANGES[cause]
    async with audited([1]) as (replica, news):
        assert await news() == [("AddEndpoint", "10.0.0.1", "pod ready")]
        change(replica)
        assert await news() == [(operation, "10.0.0.1", cause)]


async def test_an_imported_endpoint_names_its_import():
    async with audited([], "cloudmapimport/a") as (replica, news):
        for hosts, operation in (([7], "AddEndpoint"), ([], "RemoveEndpoint")):
            replica.poll("a", hosts)
            assert await news() == [(operation, "10.0.0.7", "cloudmapimport/a changed")]


@pytest.mark.parametrize(("status", "outcome"), [(403, "failed"), (504, "unknown")])
async def test_a_write_that_does_not_succeed_is_logged_too(status, outcome):
    async def refuse(*_):
        del replica.api.replace
        raise KubeError(status, "refused by the test")

    async with audited([1, 2]) as (replica, news):
        await news()
        replica.api.replace = refuse
        replica.catalog.drop_pod("web-1")
        assert (await news())[0] == ("RemoveEndpoint", "10.0.0.1", "pod deleted", outcome)


async def test_events_keep_within_kubernetes_rate_and_leave_no_write_out():
    class Kube:
        async def create(self, path, event):
            events.append((now(), event["message"]))

    events, statuses = [], StatusStore()
    task = asyncio.create_task(AuditTrail(World().catalog, statuses, Kube()).run())
    why = Why("pod deleted", FRONT, "shop/web-1")
    entry = AuditEntry("cloud-map", "DeregisterInstance", "withdrawn", "shop/web", "10.0.0.1", why)
    for _ in range(3600):
        await asyncio.sleep(1)
        statuses.written.emit(entry)
    await asyncio.sleep(600)
    task.cancel()
    await asyncio.wait([task])

    assert all(count <= 25 + at / 300 for count, (at, _) in enumerate(events, 1))
    assert sum(int(message.split()[3]) for _, message in events) == 3600
