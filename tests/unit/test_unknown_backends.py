"""A Service's slices while an import or a peer is unknown, through restarts, on a virtual clock."""

import asyncio
import contextlib
import itertools
import json

import pytest

from rollcall.catalog.imports import PollResult
from rollcall.catalog.status import StatusStore
from rollcall.model.imports import IMPORTS, parse_import
from rollcall.model.problems import Problem
from rollcall.model.slices import ORIGINS, parse_slice
from rollcall.model.sources import SourceKey, parse_stored
from rollcall.publish.slices.publisher import SlicePublisher
from tests.harness import records
from tests.harness.world import World

pytestmark = pytest.mark.looptime

FRONT, WEB = (SourceKey("service", "shop", name) for name in ("front", "web"))
BOTH = "virtualnode/web, cloudmapimport/a, cloudmapimport/b"


class Api:
    """The slices, which outlast each replica."""

    def __init__(self):
        self.bodies, self.writes, self._serials = {}, 0, itertools.count(1)

    async def create(self, path, body):
        return await self.replace(f"{path}/front-{next(self._serials)}", body)

    async def replace(self, path, body):
        self.writes += 1
        name = path.rpartition("/")[2]
        stored = records.served(body, uid=name, name=name, resourceVersion=next(self._serials))
        await asyncio.sleep(0.1)
        self.bodies[name] = json.loads(json.dumps(stored))
        self.watched.put(parse_slice(self.bodies[name]))
        return self.bodies[name]

    async def delete(self, path, preconditions):
        self.writes += 1
        self.watched.drop(self.bodies.pop(path.rpartition("/")[2])["metadata"]["uid"])

    async def list(self, *_, **__):
        """Kubernetes has left no slices of its own."""
        return [], "0"

    async def hosts(self):
        """Let the publisher finish, and return the last part of each address."""
        await asyncio.sleep(5)
        endpoints = (each for body in self.bodies.values() for each in body["endpoints"])
        return sorted(int(each["addresses"][0].rpartition(".")[2]) for each in endpoints)

    def set_origins(self, text):
        for body in self.bodies.values():
            body["metadata"]["annotations"] = {ORIGINS: text} if text else {}


class Replica(World):
    def __init__(self, backends, pods, **service):
        super().__init__(peer=["west=127.0.0.1:1", "north=127.0.0.1:1"])
        self.statuses = StatusStore()
        self.node("web")
        self.service("web", annotations={"export": "true"})
        self.service("front", selector=None, annotations={"backends": backends}, **service)
        for host in pods:
            self.add_pod(host)
        for name in "ab":
            spec = {"namespaceName": "cloud", "serviceName": name}
            body = records.served({"metadata": {"name": name}, "spec": spec})
            self.catalog.put_source(parse_import(body), parse_stored(body))

    def add_pod(self, host):
        self.pod(f"web-{host}", "web", f"10.0.0.{host}")

    def poll(self, name, hosts):
        """With None for `hosts`, the poll fails."""
        source = self.shards.imports.source(SourceKey("cloudmapimport", "shop", name))
        result = PollResult(source.query, None, Problem("NamespaceNotFound", "No namespace."))
        if hosts is not None:
            port = {"AWS_INSTANCE_PORT": "8080"}
            found = {str(n): {"AWS_INSTANCE_IPV4": f"10.0.0.{n}", **port} for n in hosts}
            result = PollResult(source.query, found, None)
        self.shards.imports.record(source.key, result)

    def hear(self, peer, hosts):
        export = Replica("virtualnode/web", hosts).shards.exports.get(WEB)
        backends = tuple(each._replace(cluster=peer) for each in export.backends)
        self.shards.cluster_set.update(
            peer, {WEB: export._replace(backends=backends)} if hosts else {}
        )

    def condition(self):
        [found] = self.statuses.read(FRONT)
        return found


@contextlib.asynccontextmanager
async def started(api, backends, pods=(), as_standby=None, **service):
    replica = Replica(backends, pods, **service)
    if as_standby:
        as_standby(replica)
    api.watched = replica.slices
    for body in api.bodies.values():
        replica.slices.put(parse_slice(body))
    task = asyncio.create_task(SlicePublisher(replica.state, replica.statuses, api).run())
    yield replica
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


async def first_slices():
    """Slices with the pod 1, the instance 11 of the import a, and 21 and 22 of b.

    This is no fixture, since those run on the real clock.
    """
    async with started(api := Api(), BOTH, [1]) as replica:
        replica.poll("a", [11])
        replica.poll("b", [21, 22])
        assert await api.hosts() == [1, 11, 21, 22]
    api.writes = 0
    return api


async def test_only_the_unknown_import_s_endpoints_stay_through_two_restarts():
    api = await first_slices()
    async with started(api, BOTH, [2]) as replica:
        replica.poll("a", None)
        replica.poll("b", [22, 23])
        assert await api.hosts() == [2, 11, 22, 23]
        _, synced, reason, message, *_ = replica.condition()
        assert (synced, reason) == (False, "BackendUnknown")
        assert message.startswith("The endpoints of cloudmapimport/a are unknown")
        assert message.endswith("No namespace.")
    async with started(api, BOTH, [3]) as replica:
        replica.poll("b", [])
        assert await api.hosts() == [3, 11]
        assert replica.condition().reason == "Pending"
        replica.poll("a", [12])
        assert await api.hosts() == [3, 12]
        assert replica.condition().reason == "Synced"


async def test_a_new_leader_does_not_go_back_to_the_poll_that_it_had_as_a_standby():
    def poll(replica):
        replica.poll("a", [10])
        replica.poll("b", [21])
        replica.shards.imports.poll_wanted.subscribe(asked.append)

    api, asked = await first_slices(), []
    async with started(api, BOTH, [1], as_standby=poll) as replica:
        assert (await api.hosts(), api.writes) == ([1, 11, 21, 22], 0)
        assert ([each.name for each in asked], replica.condition().reason) == (["a", "b"], "Synced")
        replica.poll("a", None)
        replica.poll("b", [21])
        assert await api.hosts() == [1, 11, 21]
        replica.poll("a", [12])
        assert await api.hosts() == [1, 12, 21]


async def test_a_new_leader_does_not_go_back_to_what_a_peer_told_it_as_a_standby():
    def hear(replica, hosts=(30,)):
        replica.hear("west", hosts)
        replica.hear("north", [40])

    async with started(api := Api(), "clusterset/web", [1]) as replica:
        hear(replica, [31])
        assert await api.hosts() == [1, 31, 40]
    async with started(api, "clusterset/web", [2], as_standby=hear) as replica:
        assert await api.hosts() == [2, 31, 40]
        replica.hear("west", [30])
        assert await api.hosts() == [2, 30, 40]


async def test_a_new_leader_does_not_wait_for_an_import_that_is_deleted():
    api = await first_slices()
    async with started(api, BOTH, [1], as_standby=lambda each: each.poll("a", [11])) as replica:
        assert await api.hosts() == [1, 11, 21, 22]
        replica.catalog.drop_source("a")
        assert await api.hosts() == [1, 21, 22]


async def test_a_service_with_no_slices_yet_takes_what_the_standby_knew():
    async with started(api := Api(), BOTH, as_standby=lambda replica: replica.poll("a", [10])):
        assert await api.hosts() == [10]


async def test_an_import_that_fails_is_reported_beside_one_that_is_pending_and_a_typo():
    api = await first_slices()
    async with started(api, f"{BOTH}, virtualnode/typo", [1]) as replica:
        replica.poll("b", None)
        assert await api.hosts() == [1, 11, 21, 22]
        assert replica.condition().reason == "BackendUnknown"
        assert "There is no VirtualNode typo" in replica.condition().message


@pytest.mark.parametrize(
    ("instances", "problem", "hosts", "reason", "words"),
    [
        ({}, Problem("Forbidden", "Not allowed."), [1], "InvalidBackend", "Not allowed."),
        ({}, Problem("ServiceNotFound", "No service."), [1], "InvalidBackend", "No service."),
        (None, Problem("Throttled", "Busy."), [1, 11], "BackendUnknown", "Busy."),
        ({"x": {"AWS_INSTANCE_IPV4": "127.0.0.1"}}, None, [1], "AddressRefused", "--import-cidr"),
        ({"x": {"AWS_INSTANCE_IPV4": "10.0.0.9"}}, None, [1], "MissingPort", "AWS_INSTANCE_PORT"),
    ],
)
async def test_a_service_is_not_synced_while_its_import_is_in_trouble(
    instances, problem, hosts, reason, words
):
    async with started(api := Api(), "virtualnode/web, cloudmapimport/a", [1]) as replica:
        replica.poll("a", [11])
        source = replica.shards.imports.source(SourceKey("cloudmapimport", "shop", "a"))
        replica.shards.imports.record(source.key, PollResult(source.query, instances, problem))

        assert await api.hosts() == hosts
        found = replica.condition()
        assert (found.synced, found.reason) == (False, reason)
        assert "cloudmapimport/a" in found.message
        assert words in found.message

        replica.poll("a", [])  # a service that has been scaled to zero is no mistake
        assert (await api.hosts(), replica.condition().reason) == ([1], "Synced")


async def test_an_import_of_a_kind_that_cannot_be_watched_is_unknown_and_not_missing():
    api = await first_slices()
    async with started(api, BOTH, [2]) as replica:
        replica.catalog.set_unwatched(IMPORTS, Problem("NotInstalled", "No CRD."))
        for name in "ab":
            replica.catalog.drop_source(name)
        assert await api.hosts() == [2, 11, 21, 22]
        assert replica.condition().message.endswith("No CRD.")


async def test_a_backend_that_is_no_longer_named_loses_its_endpoints():
    api = await first_slices()
    async with started(api, "cloudmapimport/a", [1]):
        assert await api.hosts() == [11]


async def test_an_address_of_two_imports_stays_while_either_may_have_it():
    api = await first_slices()
    async with started(api, BOTH, [1]) as replica:
        replica.poll("a", [11, 21])
        assert await api.hosts() == [1, 11, 21, 22]
    async with started(api, BOTH, [1]) as replica:
        replica.poll("b", [])
        assert await api.hosts() == [1, 11, 21]


async def test_a_pod_takes_its_address_over_from_a_kept_endpoint():
    api = await first_slices()
    async with started(api, BOTH, [11]) as replica:
        assert await api.hosts() == [11, 21, 22]
        replica.catalog.drop_pod("web-11")
        assert await api.hosts() == [21, 22]


@pytest.mark.parametrize("recorded", [None, "{", "[1]", '{"a": 1}', '{"a": [[]]}'])
async def test_slices_that_record_no_origin_are_taken_over_with_no_write(recorded):
    api = await first_slices()
    api.set_origins(recorded)
    async with started(api, BOTH, [1]) as replica:
        for name, hosts in (("a", None), ("b", [21, 22]), ("a", [11])):
            replica.poll(name, hosts)
            assert (await api.hosts(), api.writes) == ([1, 11, 21, 22], 0)


async def test_with_no_record_an_endpoint_goes_once_the_backend_that_had_it_drops_it():
    api = await first_slices()
    api.set_origins(None)
    async with started(api, BOTH, [1]) as replica:
        replica.poll("b", [21, 22])
        await api.hosts()
        replica.poll("b", [22])
        assert await api.hosts() == [1, 11, 22]
    async with started(api, BOTH, [1]) as replica:
        replica.poll("b", [])
        assert await api.hosts() == [1, 11]


async def test_only_the_unknown_peer_s_share_of_the_cluster_set_stays():
    async with started(api := Api(), "clusterset/web", [1]) as replica:
        replica.hear("west", [11])
        replica.hear("north", [21])
        assert await api.hosts() == [1, 11, 21]
    async with started(api, "clusterset/web", [2]) as replica:
        await asyncio.sleep(0.05)  # the first write is under way
        replica.hear("north", [])
        assert await api.hosts() == [2, 11]
        assert replica.condition().reason == "Pending"
        replica.hear("west", [12])
        assert await api.hosts() == [2, 12]


async def test_an_export_that_lost_its_name_stays_out_until_every_peer_is_known():
    async with started(api := Api(), "clusterset/web", [1]) as replica:
        source = replica.catalog.entries[WEB].source
        lost = records.condition("ExportMerged", False, reason="PortConflict")
        stored = replica.catalog.stored(source)._replace(status={"conditions": [lost]})
        replica.catalog.put_source(source, stored)
        replica.hear("north", [])
        assert await api.hosts() == []
        replica.shards.changed.subscribe((changed := []).append)
        replica.hear("west", [])
        assert (await api.hosts(), changed) == ([1], [WEB._replace(kind="clusterset")])
