"""What the slice writer asks the API server when its watch is behind, or a write has failed."""

import pytest

from rollcall.catalog.slices import Slices
from rollcall.clients.kube import Kube
from rollcall.model.bodies import ENDPOINT_SLICE
from rollcall.model.slices import MANAGED_BY, MANAGER, SERVICE_NAME, parse_slice
from rollcall.model.sources import SourceKey
from rollcall.publish.slices import tracker


class Writer(tracker.SliceTracker):
    """Its watch shows only what a test puts there, and `read` is each slice that it was sent."""

    def __init__(self, space, kube):
        self.watched, self.read, self.web = Slices(), [], SourceKey("service", space.name, "web")
        self._space, self._real = space, kube
        super().__init__(self.watched, self)

    async def list(self, *arguments, **selectors):
        bodies, version = await self._real.list(*arguments, **selectors)
        self.read += [body["metadata"]["name"] for body in bodies]
        return bodies, version

    def create(self, name, labels=None):
        service = name.partition("-")[0]
        owner = {"apiVersion": "v1", "kind": "Service", "name": service, "controller": True}
        metadata = {
            "name": name,
            "labels": {MANAGED_BY: MANAGER, SERVICE_NAME: service} if labels is None else labels,
            "ownerReferences": [{**owner, "uid": self.services[service]}],
        }
        body = ENDPOINT_SLICE.body(metadata, addressType="IPv4", endpoints=[])
        return parse_slice(self._space.create(ENDPOINT_SLICE, body))

    def delete(self, name):
        self._space.api.delete(ENDPOINT_SLICE.path(self._space.name, name))

    async def verified(self):
        await self.verify(self.web)
        return [each.name for each in self.current(self.web)]


@pytest.fixture
async def writer(space, any_operator, monkeypatch):
    any_operator.stop()  # or it would remove these slices, which no Service asks for
    monkeypatch.setattr(tracker, "WATCH_TIMEOUT", 0)
    kubeconfig = space.cluster.kubeconfig("tracker", {"token": space.cluster.operator_token})
    async with Kube.connect(str(kubeconfig)) as kube:
        writer = Writer(space, kube)
        writer.services = {
            name: space.service({}, name, selector=None)["metadata"]["uid"]
            for name in ("web", "neighbour")
        }
        writer.create("neighbour-1")
        yield writer


async def test_an_overdue_watch_costs_a_reading_of_only_the_slices_that_it_owes(writer):
    writer.watched.put(writer.create("web-shown"))
    for each in map(writer.create, ("web-owed", "web-deleted")):
        writer.wrote(writer.web, each.uid, each)
    writer.delete("web-deleted")
    assert await writer.verified() == ["web-owed", "web-shown"]
    assert writer.read == ["web-owed"]


async def test_a_failed_write_costs_a_reading_of_only_that_services_slices(writer):
    writer.watched.put(writer.create("web-unlabelled", {MANAGED_BY: MANAGER}))
    writer.watched.put(writer.create("web-deleted"))
    writer.delete("web-deleted")
    writer.create("web-landed")
    writer.invalidate(writer.web)
    assert await writer.verified() == ["web-landed", "web-unlabelled"]
    assert writer.read == ["web-landed", "web-unlabelled"]
