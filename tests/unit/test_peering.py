"""Two clusters' catalogs, joined by the messages of the one and the lease of the other."""

import asyncio
import ipaddress
import itertools

import pytest
from envoy.service.discovery.v3 import discovery_pb2

from rollcall.catalog.export_limits import Size, over_limits
from rollcall.catalog.imports import PollResult
from rollcall.model.addresses import ANYWHERE, admitted
from rollcall.model.bodies import format_time
from rollcall.model.imports import parse_import
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.sources import SourceKey, parse_stored
from rollcall.publish.reports import on_export, on_import, on_merge
from rollcall.remote.messages import decode
from rollcall.remote.peers import Peers
from rollcall.runtime.settings import Settings
from rollcall.serve.dns import wire
from rollcall.serve.dns.records import change_between
from rollcall.serve.xds.stream import Stream
from rollcall.serve.xds.subscription import StateOfTheWorld
from rollcall.wire import peering
from rollcall.wire.peering_pb2 import Offer
from tests.harness import records
from tests.harness.replicas import (
    CONTRACT,
    ENDPOINTS,
    NAME,
    WEB,
    Replica,
    edited,
    ips,
    lease_on,
)
from tests.harness.world import World
from tests.harness.xds import CDS, EDS, addresses, request, unpacked


def cluster(name, ip=None, *, since=1, peers=(), **options):
    world = World(name, peer=[f"{each}=127.0.0.1:1" for each in peers])
    if ip:
        options = {"selector": {"app": "web"}, "annotations": {"export": "true"}, **options}
        source, stored = records.service("web", **options)
        stamp = {"type": "Exported", "status": "True", "lastTransitionTime": format_time(since)}
        world.catalog.put_source(source, stored._replace(status={"conditions": [stamp]}))
        world.pod("web-0", "web", ip)
    return world


def joined():
    east, west = cluster("east", "10.1.0.1", peers=["west"]), cluster("west", "10.2.0.1")
    replica, lease = Replica(west), lease_on("west", east)
    replica.tell(lease)
    return east, west, replica, lease


async def test_a_contract_is_sent_once_and_a_heartbeat_causes_no_work():
    east, west, replica, lease = joined()
    west.pod("web-1", "web", "10.2.0.2")
    change = replica.tell(lease)
    assert (len(change.contracts), len(change.endpoints)) == (0, 1)
    assert ips(east) == ["10.1.0.1", "10.2.0.1", "10.2.0.2"]

    east.shards.changed.subscribe(work := [].append)
    beat = replica.tell(lease)
    replica.reconnect()
    replica.tell(lease)
    Replica(west).tell(lease)

    assert (beat.contracts, beat.endpoints, work.__self__) == ({}, {}, [])
    assert beat.heartbeat.sequence > change.heartbeat.sequence


async def test_what_was_merged_is_never_exported_again():
    east = joined()[0]
    annotations = {"export": "true", "backends": "clusterset/web"}
    east.catalog.put_source(*records.service("front", selector=None, annotations=annotations))
    offered = decode(Replica(east).message()).endpoints
    ready = {key.name: Offer.FromString(each).endpoints.ready for key, each in offered.items()}
    assert {name: [e.addresses for e in each] for name, each in ready.items()} == {
        "web": [["10.1.0.1"]],
        "front": [],
    }


@pytest.mark.looptime
async def test_an_old_sequence_renews_nothing_and_a_new_session_replaces_everything():
    east, west, replica, lease = joined()
    west.pod("web-1", "web", "10.2.0.2")
    old = replica.tell(lease)
    west.catalog.drop_pod("web-1")
    replica.tell(lease)
    await asyncio.sleep(10)

    lease.apply(old, whole=False)
    assert (ips(east), round(lease.remaining)) == (["10.1.0.1", "10.2.0.1"], 25)
    lease.apply(decode(Replica(cluster("west")).message()), whole=False)
    assert (ips(east), round(lease.remaining)) == (["10.1.0.1"], 35)


async def test_a_heartbeat_restores_what_expiry_withdrew_and_draining_withdraws_at_once():
    east, west, replica, lease = joined()
    lease.expire()
    assert ips(east) == ["10.1.0.1"]
    replica.tell(lease)
    assert ips(east) == ["10.1.0.1", "10.2.0.1"]
    west.shards.exports.set_draining(True)
    replica.tell(lease)
    assert (ips(east), lease.state, ips(west)) == (["10.1.0.1"], "Draining", ["10.2.0.1"])


@pytest.mark.looptime
async def test_a_stale_replica_renews_up_to_its_limit_and_replaces_nothing_newer():
    east, _, _, lease = joined()
    behind = Replica(cluster("west", "10.2.0.9"))
    for behind.staleness, remaining in ((59, 35), (61, 25)):
        await asyncio.sleep(10)
        behind.reconnect()
        behind.tell(lease)
        assert (lease.state, round(lease.remaining)) == ("Stale", remaining)
        assert ips(east) == ["10.1.0.1", "10.2.0.1"]


def first(offer):
    return offer.endpoints.ready[0]


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("name", "edit", "words"),
    [
        ("heartbeat", lambda o, r: setattr(r, "name", "other"), "no heartbeat"),
        (
            "heartbeat",
            lambda o, r: setattr(o.heartbeat, "cluster", "north"),
            "--peer calls it west",
        ),
        ("heartbeat", lambda o, r: setattr(o.heartbeat, "cluster_uid", "2"), "A second cluster"),
    ],
)
async def test_a_bad_message_is_refused_whole_and_renews_nothing(name, edit, words):
    east, _, _, lease = joined()
    data = edited(Replica(cluster("west", "10.2.0.9")).message(), name, edit)
    await asyncio.sleep(10)
    with pytest.raises(RollcallError, match=words):
        lease.apply(decode(data), whole=True)
    assert (ips(east), round(lease.remaining)) == (["10.1.0.1", "10.2.0.1"], 25)


def with_a_bystander():
    """A cluster that exports `web`, with two pods, and `other`, with one."""
    west = cluster("west", "10.2.0.8")
    west.pod("web-1", "web", "10.2.0.9")
    west.service("other", annotations={"export": "true"})
    west.pod("other-0", "other", "10.2.1.1")
    return west


def refusals(lease):
    return [(r.part, r.number, r.problem.reason) for each in lease.refusals.values() for r in each]


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("name", "edit", "part", "words"),
    [
        (CONTRACT, lambda o, r: setattr(o.contract.ports[0], "number", 81), "export", "its digest"),
        (CONTRACT, lambda o, r: setattr(o.contract.ports[0], "number", 0), "export", "not a port"),
        (
            CONTRACT,
            lambda o, r: setattr(o.contract.ports[0], "name", "a.b"),
            "export",
            "invalid name",
        ),
        (CONTRACT, lambda o, r: setattr(o.contract, "since", -1), "export", "no valid age"),
        (
            CONTRACT,
            lambda o, r: o.contract.ports.extend([o.contract.ports[0]] * 100),
            "export",
            "not 101",
        ),
        (
            CONTRACT,
            lambda o, r: setattr(r, "name", "contract/service/a.b/web"),
            "export",
            "not the name",
        ),
        (CONTRACT, lambda o, r: setattr(r, "name", "contract/"), "export", "not the name"),
        (CONTRACT, lambda o, r: setattr(r, "name", "future/web"), "export", "no contract"),
        (
            ENDPOINTS,
            lambda o, r: setattr(r, "name", "future/web"),
            "export",
            "without its endpoints",
        ),
        (ENDPOINTS, lambda o, r: setattr(o.endpoints, "digest", "0"), "export", "no contract"),
        (
            ENDPOINTS,
            lambda o, r: o.endpoints.ready.extend([first(o)] * 99_999),
            "export",
            "100,000",
        ),
        (ENDPOINTS, lambda o, r: first(o).ports.append(81), "endpoint", "not the contract's"),
        (ENDPOINTS, lambda o, r: setattr(first(o), "hostname", "a.b"), "endpoint", "hostname"),
        (ENDPOINTS, lambda o, r: setattr(first(o), "zone", "a b"), "endpoint", "locality"),
        (
            ENDPOINTS,
            lambda o, r: first(o).addresses.append("192.168.0.1"),
            "endpoint",
            "outside the",
        ),
    ],
)
async def test_a_bad_export_or_endpoint_alone_is_left_out(name, edit, part, words):
    east, _, _, lease = joined()
    data = edited(Replica(with_a_bystander()).message(), name, edit)
    await asyncio.sleep(10)

    lease.apply(decode(data), whole=True)

    assert ips(east) == (["10.1.0.1"] if part == "export" else ["10.1.0.1", "10.2.0.9"])
    assert len(east.shards.merged(WEB._replace(name="other")).backends) == 1
    assert (lease.state, round(lease.remaining)) == ("Live", 35)
    assert {each[:2] for each in refusals(lease)} == {(part, 1)}
    assert any(words in each.problem.message for [each] in lease.refusals.values())


async def test_an_export_that_cannot_be_decoded_is_left_out_until_that_part_is_sent_again():
    east, west = cluster("east", peers=["west"]), with_a_bystander()
    lease, replica = lease_on("west", east), Replica(west)
    message = decode(replica.message())
    broken = {**message.endpoints, WEB._replace(kind="service"): b"\xff"}
    lease.apply(message._replace(endpoints=broken), whole=True)
    replica.tell(lease)
    assert (ips(east), refusals(lease)) == (None, [("export", 1, "InvalidMessage")])
    assert "The peer west: The export 'service/shop/web'" in east.shards.refused_reason(WEB).message

    west.catalog.drop_pod("web-0")
    assert not replica.tell(lease).contracts
    assert (ips(east), refusals(lease), east.shards.refused_reason(WEB)) == (["10.2.0.9"], [], None)


async def test_a_refused_address_is_logged_once_and_reported_for_as_long_as_it_is_offered(caplog):
    east, west, replica, lease = joined()
    for name, ip in (("host-0", "192.168.0.1"), ("host-1", "192.168.0.2")):
        west.pod(name, "web", ip)
    replica.tell(lease)
    west.pod("web-1", "web", "10.2.0.2")
    replica.tell(lease)
    replica.tell(lease)
    assert ips(east) == ["10.1.0.1", "10.2.0.1", "10.2.0.2"]
    assert refusals(lease) == [("endpoint", 2, "AddressRefused")]
    assert caplog.text.count("2 endpoints of 'service/shop/web' are left out") == 1

    lease.expire()
    assert refusals(lease) == []
    replica.tell(lease)
    assert refusals(lease) == [("endpoint", 2, "AddressRefused")]
    west.catalog.drop_source("web")
    replica.tell(lease)
    assert (refusals(lease), east.shards.refused_reason(WEB)) == ([], None)


async def test_a_subscriber_takes_an_export_back_when_another_makes_room(monkeypatch):
    east, west = cluster("east", peers=["west"]), with_a_bystander()
    lease, replica = lease_on("west", east), Replica(west)
    unlimited = decode(replica.message())
    west.catalog.drop_pod("other-0")
    smaller = decode(replica.message())
    monkeypatch.setattr(peering, "MAX_ENDPOINTS", 2)

    lease.apply(unlimited, whole=True)
    assert (ips(east), refusals(lease)) == (None, [("export", 1, "Oversized")])
    lease.apply(smaller, whole=False)
    assert (ips(east), refusals(lease)) == (["10.2.0.8", "10.2.0.9"], [])


async def test_what_is_left_out_cannot_pile_up_without_end():
    east, _, replica, lease = joined()
    junk = bytes(peering.MAX_MESSAGE_BYTES * 3 // 4)

    def send(name):
        contracts = {SourceKey("service", "shop", name): junk}
        lease.apply(decode(replica.message())._replace(contracts=contracts), whole=False)

    send("a")
    send("b")
    with pytest.raises(RollcallError, match="add up to over 64 MiB"):
        send("c")
    assert ips(east) == ["10.1.0.1", "10.2.0.1"]


@pytest.mark.parametrize(("limit", "value"), [("MAX_ENDPOINTS", 4), ("MAX_EXPORT_BYTES", 1600)])
async def test_an_export_with_no_room_is_held_back_until_it_fits(monkeypatch, limit, value):
    monkeypatch.setattr(peering, limit, value)
    east, west = cluster("east", peers=["west"]), with_a_bystander()
    lease, replica, key = lease_on("west", east), Replica(west), WEB._replace(kind="service")
    replica.tell(lease)
    assert len(lease.published) == 2

    for number in range(20):
        west.pod(f"more-{number}", "web")
    replica.tell(lease)
    assert ([each.name for each in lease.published], refusals(lease)) == (["other"], [])
    assert (on_export(west.state, key)[1:3], ips(west)) == ((False, "Oversized"), None)

    for number in range(20):
        west.catalog.drop_pod(f"more-{number}")
    replica.tell(lease)
    assert (ips(east), on_export(west.state, key).reason) == (["10.2.0.8", "10.2.0.9"], "Synced")


async def test_an_export_that_has_not_changed_is_told_when_it_loses_or_gains_room(monkeypatch):
    monkeypatch.setattr(peering, "MAX_ENDPOINTS", 3)
    east, west = cluster("east", peers=["west"]), with_a_bystander()
    lease, replica, key = lease_on("west", east), Replica(west), WEB._replace(kind="service")
    replica.tell(lease)
    west.shards.reported.subscribe((reported := []).append)

    west.pod("other-1", "other")
    replica.tell(lease)
    assert (ips(east), reported.count(key)) == (None, 1)
    west.catalog.drop_source("service-other")
    replica.tell(lease)
    assert (ips(east), reported.count(key)) == (["10.2.0.8", "10.2.0.9"], 2)


async def test_no_more_exports_are_sent_than_a_peer_takes(monkeypatch):
    monkeypatch.setattr(peering, "MAX_EXPORTS", 1)
    assert [key.name for key in decode(Replica(with_a_bystander()).message()).contracts] == [
        "other"
    ]


async def test_no_message_outgrows_the_room_that_its_exports_were_given(monkeypatch):
    monkeypatch.setattr(peering, "MAX_EXPORT_BYTES", 100_000)
    west, since = World("west"), records.condition("Exported", True, at=2**32)
    for number in range(200):
        name = f"{'n' * 59}-{number:03}"
        source, stored = records.service(name, namespace="s" * 63, annotations={"export": "true"})
        west.catalog.put_source(source, stored._replace(status={"conditions": [since]}))
    assert 80_000 < len(Replica(west).message()) < 100_000


async def test_after_a_restart_an_export_stays_held_back_until_it_is_measured():
    west, key = cluster("west", "10.2.0.1"), WEB._replace(kind="service")
    source = west.catalog.entries[key].source
    status = {"conditions": [records.condition("Exported", False, reason="Oversized")]}
    west.catalog.put_source(source, west.catalog.stored(source)._replace(status=status))
    assert (on_export(west.state, key).reason, ips(west)) == ("Oversized", None)
    assert decode(Replica(west).message()).contracts.keys() == {key}
    assert on_export(west.state, key).reason == "Synced"


def test_room_is_taken_from_the_namespace_that_has_the_most():
    def left_out(**namespaces):
        sizes = {
            SourceKey("service", namespace, f"s{number:05}"): size
            for namespace, each in namespaces.items()
            for number, size in enumerate(each)
        }
        return sorted(f"{key.namespace}/{key.name}" for key in over_limits(sizes))

    assert left_out(one=[Size(40_000)], many=[Size(20_000)] * 3) == []
    assert left_out(one=[Size(40_000)], many=[Size(20_000)] * 4) == ["many/s00003"]
    assert left_out(one=[Size(9)], many=[Size(0)] * 10_000) == ["many/s09999"]
    assert left_out(one=[Size(1, 2**25)], many=[Size(1, 2**20)] * 31) == ["one/s00000"]


async def test_an_age_that_peers_would_refuse_is_not_sent():
    east = cluster("east", peers=["west"])
    Replica(cluster("west", "10.2.0.1", since=-5)).tell(lease_on("west", east))
    assert ips(east) == ["10.2.0.1"]


@pytest.mark.parametrize(
    "address",
    "169.254.169.254 fe80::1 fd00:ec2::254 127.0.0.1 ::1 ::ffff:127.0.0.1 0.0.0.0 224.0.0.1 "  # noqa: SIM905
    "2001:db8::1%eth0 example.com 10.0.0".split(),
)
def test_no_wide_range_admits_a_special_address(address):
    with pytest.raises(ValueError, match=r"^is "):
        admitted(address, [*ANYWHERE, ipaddress.ip_network("169.254.0.0/16")])


def test_loopback_is_admitted_if_it_is_listed():
    assert admitted("::ffff:127.1.0.1", [ipaddress.ip_network("127.1.0.0/16")]) == "127.1.0.1"


async def test_every_cluster_gives_the_name_to_the_oldest_export_in_any_order():
    other = [{"name": "http", "port": 81}]
    specs = {
        "a": ("10.1.0.1", 3, {"ports": other}),
        "b": ("10.2.0.1", 2, {}),
        "c": ("10.3.0.1", 4, {}),
    }
    for own, *peers in itertools.permutations(specs):
        worlds = {
            name: cluster(name, ip, since=since, peers=peers * (name == own), **options)
            for name, (ip, since, options) in specs.items()
        }
        for peer in peers:
            Replica(worlds[peer]).tell(lease_on(peer, worlds[own]))
        report = on_merge(worlds[own].state, WEB._replace(kind="service"))
        assert ips(worlds[own]) == ["10.2.0.1", "10.3.0.1"]
        assert report.reason == ("PortConflict" if own == "a" else "Synced")


async def test_the_local_cluster_comes_first_and_priorities_have_no_gap():
    east = joined()[0]

    def priorities():
        east.settle()
        resource = east.cache.of_type(EDS).resources[f"{NAME}:80"]
        data = resource.sotw + resource.tail
        groups = unpacked(discovery_pb2.DiscoveryResponse.FromString(data).resources[0]).endpoints
        return {each.locality.sub_zone: each.priority for each in groups}

    assert priorities() == {"east": 0, "west": 1}
    [endpoints] = change_between(None, east.snapshots.entries[WEB]).sets
    assert endpoints.names == (wire.name(NAME),)
    assert [(each.host, each.ports) for each in endpoints.added] == [
        (wire.labels(host), "_http._TCP:8080") for host in ("10-1-0-1.east", "10-2-0-1.west")
    ]
    east.catalog.drop_pod("web-0")
    assert priorities() == {"west": 0}


async def test_after_a_restart_xds_denies_nothing_that_an_unheard_peer_may_have():
    east = cluster("east", peers=["west"])
    east.node("local")
    east.settle()
    stream = Stream(east.cache, StateOfTheWorld, "", lambda: None)
    for asked in (request(CDS), request(EDS, f"{NAME}:80", "local.shop.vn.cluster.local:8080")):
        stream.receive(asked.SerializeToString())

    def sent():
        east.settle()
        return list(map(discovery_pb2.DiscoveryResponse.FromString, stream.responses()))

    assert [(each.type_url, len(each.resources)) for each in sent()] == [(EDS, 1)]
    Replica(cluster("west", "10.2.0.1")).tell(lease_on("west", east))
    clusters, endpoints = sent()
    assert len(clusters.resources) == 2
    assert ["10.2.0.1:8080"] in (addresses(unpacked(each)) for each in endpoints.resources)


@pytest.mark.parametrize(
    ("ports", "exported", "merged"),
    [
        (["http"], "NamedPort", None),
        (["http", 80], "Synced", "NamedPort"),
        ([80], "Synced", "Synced"),
    ],
)
def test_a_listener_whose_port_is_a_name_is_not_exported(ports, exported, merged):
    world, key = World(), SourceKey("virtualnode", "shop", "web")
    world.node("web", listeners=[{"portMapping": {"port": p}} for p in ports], export="true")
    reports = on_export(world.state, key), on_merge(world.state, key)
    assert [each and each.reason for each in reports] == [exported, merged]


def test_a_typo_in_the_annotation_ends_no_export():
    world = cluster("east", "10.1.0.1")
    world.node("other", export="True")
    for annotations in ({"export": "ture"}, {"exprot": "true"}):
        world.service("web", annotations=annotations)
        world.node("other", export="ture")
        assert len(set(world.shards.exports.marked())) == 2


@pytest.mark.parametrize(
    ("peers", "words"),
    [
        (["west=127.0.0.1:1", "West=127.0.0.1:2"], "Two clusters are named"),
        (["east=127.0.0.1:1"], "Two clusters are named"),
        (["north=127.0.0.1:1"], "--peer-cidr north="),
        (["west=xds.example:1"], "needs mutual TLS"),
    ],
)
def test_peers_that_cannot_be_right_are_refused_at_the_start(peers, words):
    settings = Settings.read({"peer": peers, "peer_cidr": ["west=10.0.0.0/8"]})
    with pytest.raises(RollcallError, match=words):
        Peers(settings, "east", World().shards.cluster_set)


@pytest.mark.parametrize(
    ("flags", "needed"),
    [
        ({"xds_listen": ":15010", "xds_plaintext": True}, "mutual TLS"),
        ({"xds_listen": None}, "--xds-listen"),
    ],
)
def test_a_cluster_that_no_peer_can_subscribe_to_still_uses_its_own_exports(flags, needed):
    world = World(peer=["west=127.0.0.1:1"], **flags)
    world.node("web", export="true")
    world.pod("web-0", "web")
    assert (ips(world), world.settings.serves_exports) == (["10.0.0.1"], False)
    assert needed in on_export(world.state, SourceKey("virtualnode", "shop", "web")).message


async def test_a_restarted_replica_that_cannot_read_a_source_withdraws_nothing():
    east, _, _, lease = joined()
    restarted = cluster("west", "10.2.0.1", annotations={"export": "ture"})
    Replica(restarted).tell(lease)
    assert ips(east) == ["10.1.0.1", "10.2.0.1"]
    annotations = {"export": "true", "backends": "typo"}
    Replica(cluster("west", "10.2.0.1", selector=None, annotations=annotations)).tell(lease)
    assert ips(east) == ["10.1.0.1", "10.2.0.1"]


@pytest.mark.looptime
async def test_a_stale_replica_ends_no_wait_early_but_can_drain():
    east, west = cluster("east", peers=["west"]), cluster("west", "10.2.0.1")
    lease, replica = lease_on("west", east), Replica(west)
    replica.staleness = 1
    replica.tell(lease)
    assert east.shards.unknown_reason(WEB)
    await asyncio.sleep(36)
    replica.tell(lease)
    assert (ips(east), east.shards.unknown_reason(WEB)) == (["10.2.0.1"], None)
    west.shards.exports.set_draining(True)
    (other := Replica(west)).staleness = 1
    other.tell(lease)
    assert ips(east) == []


@pytest.mark.parametrize(
    ("ports", "words"),
    [
        ([{"name": f"p{n}", "port": n} for n in range(1, 102)], "100 ports"),
        ([{"name": "a.b", "port": 80}], "invalid name"),
    ],
)
async def test_an_export_that_peers_would_refuse_is_not_made(ports, words):
    world = cluster("west", "10.2.0.1", ports=ports)
    assert words in on_export(world.state, WEB._replace(kind="service")).message
    assert not decode(Replica(world).message()).contracts


def test_an_import_s_listener_may_be_named_like_another_s_port():
    listeners = [{"name": "80"}, {"name": "http", "portMapping": {"port": 80}}]
    spec = {"namespaceName": "a", "serviceName": "b", "listeners": listeners}
    world, body = World(), records.served({"metadata": {"name": "ecs"}, "spec": spec})
    world.catalog.put_source(parse_import(body), parse_stored(body))
    world.settle()
    assert list(world.cache.of_type(CDS).resources) == ["ecs.shop.import.cluster.local:80"]


async def test_a_source_that_is_invalid_still_withdraws_its_last_pod():
    east, west = cluster("east", peers=["west"]), World("west")
    lease, replica = lease_on("west", east), Replica(west)
    west.node("web", export="true")
    west.pod("web-0", "web", "10.2.0.1")
    west.node("web", export="true", podSelector={"matchLabels": {"app": "not a value"}})
    replica.tell(lease)
    assert ips(east) == ["10.2.0.1"]
    west.catalog.drop_pod("web-0")
    replica.tell(lease)
    assert ips(east) == []
    assert west.snapshots.publish().unknown.backends == frozenset()


def test_an_import_whose_new_service_cannot_be_read_says_whose_instances_it_keeps():
    def poll(service, instances, problem):
        spec = {"namespaceName": "a", "serviceName": service}
        body = records.served({"metadata": {"name": "ecs"}, "spec": spec})
        world.catalog.put_source(source := parse_import(body), parse_stored(body))
        world.shards.imports.record(source.key, PollResult(source.query, instances, problem))
        return on_import(world.state, source.key).message

    world, denial = World(), Problem("AccessDenied", "No.")
    assert poll("old", {"i": {"AWS_INSTANCE_IPV4": "10.9.0.1"}}, None).startswith("1 instance.")
    assert poll("old", None, denial) == "Keeping the last 1 instance. No."
    assert "an earlier spec found in a/old" in poll("new", None, denial)
    assert poll("new", {}, None) == "0 instances."
