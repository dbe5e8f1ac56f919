"""How ServiceExports combine, and what a cluster believes of a peer that it cannot hear."""

import itertools
import json

import pytest

from rollcall.model.bodies import NAMESPACE, SERVICE_EXPORT, SERVICE_IMPORT
from rollcall.model.contracts import ContractPort
from rollcall.model.exports import agreement_of
from rollcall.model.multicluster.objects import EXPORTS, derived_key, parse_service_import
from rollcall.model.multicluster.terms import Proposal, Terms, admitted_metadata, agree
from rollcall.model.pods import PortRef
from rollcall.model.slices import MANAGED_BY, MIRRORING_MANAGER, parse_slice
from rollcall.publish.multicluster import plan
from rollcall.publish.multicluster.view import View
from rollcall.remote.messages import decode
from rollcall.watch.handlers import watch_specs
from rollcall.wire import peering
from tests.harness import records
from tests.harness.replicas import CONTRACT, WEB, Replica, edited, ips, lease_on
from tests.harness.world import World


def port(name, number, protocol="TCP"):
    return ContractPort(name, PortRef(number, protocol), "")


HTTP = port("http", 80)


def proposal(cluster, created=1, ports=(HTTP,), **terms):
    return Proposal(cluster, Terms(created, **terms), ports)


@pytest.mark.parametrize(
    ("older", "newer", "reasons"),
    [
        ({}, {}, []),
        ({}, {"headless": True}, ["TypeConflict"]),
        ({}, {"affinity_timeout": 5}, ["SessionAffinityConflict"]),
        ({"affinity_timeout": 9}, {"affinity_timeout": 5}, ["SessionAffinityConfigConflict"]),
        ({}, {"internal_traffic_policy": "Local"}, ["InternalTrafficPolicyConflict"]),
        ({}, {"traffic_distribution": "PreferClose"}, ["TrafficDistributionConflict"]),
        ({}, {"families": ("IPv4", "IPv6")}, ["IPFamilyConflict"]),
        ({"families": ("IPv6", "IPv4")}, {"families": ("IPv4", "IPv6")}, []),
        (
            {"labels": {"a": "1"}},
            {"annotations": {"a": "1"}},
            ["LabelsConflict", "AnnotationsConflict"],
        ),
        ({}, {"ports": (HTTP._replace(app_protocol="h2c"),)}, ["PortConflict"]),
    ],
)
def test_each_difference_has_the_standard_s_reason_and_the_older_wins(older, newer, reasons):
    winner = proposal("west", 1, **older)
    agreement = agree([proposal("east", 2, **newer), winner])
    assert (agreement.conflicts, agreement.terms) == (reasons, winner.terms)


def test_ports_merge_by_name_and_then_by_number_in_whatever_order_clusters_are_heard():
    proposals = [
        proposal("b", 1, (HTTP, port("", 1))),
        proposal("c", 1, (port("http", 81), port("web", 80), port("dns", 80, "UDP"))),
        proposal("a", 2, (port("", 2), port("late", 81))),
    ]
    [ports] = {agree(each).ports for each in itertools.permutations(proposals)}
    assert set(ports) == {HTTP, port("", 1), port("dns", 80, "UDP"), port("late", 81)}


def test_an_unnamed_port_gets_a_free_name_in_the_derived_service_only_beside_others():
    assert list(plan.port_names([port("", 80)]).values()) == [""]
    names = plan.port_names([port("", 80), port("port-80", 90)])
    assert list(names.values()) == ["port-81", "port-80"]


@pytest.mark.parametrize(
    "key",
    ["rollcall.dev/a", "sandbox.rollcall.dev/a", "kubernetes.io/a", "a.k8s.io/b", "x-k8s.io/a", ""],
)
def test_reserved_and_invalid_keys_are_left_out(key):
    free = {"notkubernetes.io/a": "1", "kubernetes.io": "2"}
    assert admitted_metadata({key: "", **free}, {key: "", **free}) == (free, free, [key])


def test_metadata_that_is_too_large_is_left_out_whole():
    assert admitted_metadata({"a": "1"}, {"b": "x" * 8192}) == ({}, {}, ["a", "b"])


# The annotation as users' clusters hold it. A later release must still read this text.
STORED = (
    '[{"affinitySeconds":10,"annotations":{"b":"2"},"cluster":"west","created":7,"headless":false,'
    '"internalTrafficPolicy":"Local","ipFamilies":["IPv6","IPv4"],"labels":{"a":"1"},'
    '"ports":[["http",80,"TCP",""]],"trafficDistribution":"PreferClose"}]'
)
RECORDED = Proposal(
    "west",
    Terms(7, False, 10, "Local", "PreferClose", ("IPv6", "IPv4"), {"a": "1"}, {"b": "2"}),
    (HTTP,),
)


def import_of(*proposals, text=None):
    body = plan.new_import(SERVICE_IMPORT, WEB, agree(proposals))
    if text is not None:
        body["metadata"]["annotations"][EXPORTS] = text
    return records.served(body)


def test_an_import_records_its_exports_in_a_fixed_format():
    body = import_of(RECORDED)
    assert body["metadata"]["annotations"][EXPORTS] == STORED
    assert parse_service_import(body).proposals == (RECORDED,)
    assert plan.import_patch(parse_service_import(body), agree([RECORDED]), None) == {}


@pytest.mark.parametrize(
    "field", [None, *sorted(json.loads(STORED)[0].keys() - {"cluster", "headless"})]
)
@pytest.mark.parametrize("value", [None, [None], [[1, "a"]], {"a": []}, "x y", 1e999])
def test_a_spoilt_record_is_written_again(field, value):
    text = json.dumps([json.loads(STORED)[0] | {field: value}] if field else value)
    spoilt = parse_service_import(import_of(RECORDED, text=text))
    patch = plan.import_patch(spoilt, agree([RECORDED]), None)
    assert patch["metadata"]["annotations"][EXPORTS] == STORED


def exporter(name="west", **spec):
    world = World(name, multicluster=True)
    world.service("web")
    world.pod("web-0", "web", "10.2.0.1")
    body = SERVICE_EXPORT.body({"name": "web"}, spec=spec)
    world.state.multicluster.exports.put(records.served(body, created=7))
    return world


def importer(*recorded):
    world = World("east", multicluster=True, peer=["west=127.0.0.1:1"])
    world.state.multicluster.namespaces.put({"metadata": {"name": "shop", "uid": "shop"}})
    if recorded:
        world.state.multicluster.imports.put(import_of(*recorded))
    return world, lease_on("west", world)


def exporters_of(world):
    agreement = world.shards.cluster_set.agreement(WEB)
    return agreement and [each.cluster for each in agreement.proposals]


async def test_a_peer_cannot_set_reserved_keys_whatever_it_sends():
    east, lease = importer()

    def edit(offer, _):
        offer.contract.terms.labels["app.kubernetes.io/managed-by"] = "west"
        offer.contract.terms.annotations[EXPORTS] = "[]"

    data = Replica(exporter(exportedLabels={"a": "1"})).message()
    lease.apply(decode(edited(data, CONTRACT, edit)), whole=True)

    terms = east.shards.cluster_set.agreement(WEB).terms
    assert (terms.labels, terms.annotations) == ({"a": "1"}, {})


async def test_only_a_peer_s_own_word_ends_its_export():
    (east, lease), west = importer(RECORDED), exporter()
    assert exporters_of(east) == ["west"]
    lease.expire()
    assert (exporters_of(east), ips(east)) == (["west"], [])

    def spoil(offer, _):
        offer.contract.terms.internal_traffic_policy = "FromTheFuture"

    lease.apply(decode(edited(Replica(west).message(), CONTRACT, spoil)), whole=True)
    assert (exporters_of(east), ips(east)) == (["west"], [])
    (replica := Replica(west)).tell(lease)
    assert (exporters_of(east), ips(east)) == (["west"], ["10.2.0.1"])

    west.state.multicluster.exports.drop("web")
    replica.tell(lease)
    assert exporters_of(east) is None


async def test_a_stale_replica_cannot_end_an_export_that_it_has_never_seen():
    east, lease = importer(RECORDED)
    lease.expire()
    replica = Replica(World("west"))
    replica.staleness = 1.0
    replica.tell(lease)
    assert (lease.state, exporters_of(east)) == ("Stale", ["west"])
    replica.staleness = None
    replica.tell(lease)
    assert exporters_of(east) is None


@pytest.mark.parametrize("cause", ["missing", "invalid", "held back"])
@pytest.mark.parametrize("restarts", [False, True])
async def test_a_service_export_with_nothing_to_offer_keeps_its_imports(
    cause, restarts, monkeypatch
):
    (east, lease), west = importer(RECORDED), exporter()
    west.state.multicluster.imports.put(import_of(RECORDED))
    (replica := Replica(west)).tell(lease)

    def spoil():
        if cause == "missing":
            west.catalog.drop_source("service-web")
        elif cause == "invalid":
            west.service("web", type="ExternalName", externalName="example.com")
        else:
            monkeypatch.setattr(peering, "MAX_ENDPOINTS", 0)
            west.service("web", ports=[{"port": 81}])

    def seen():
        replica.tell(lease)
        assert not lease.refusals
        [same] = {(str(exporters_of(each)), str(ips(each))) for each in (east, west)}
        return same

    spoil()
    if restarts:
        replica = Replica(west)
    assert seen() == ("['west']", "[]")
    monkeypatch.undo()
    west.service("web")
    assert seen() == ("['west']", "['10.2.0.1']")
    spoil()
    seen()
    west.state.multicluster.exports.drop("web")
    assert seen() == ("None", "None")


async def test_dormant_exports_take_only_the_room_that_is_left(monkeypatch):
    west = exporter()
    for number in range(50):
        body = SERVICE_EXPORT.body({"name": f"{number:a>63}"})
        west.state.multicluster.exports.put(records.served(body, namespace="n" * 63))
    monkeypatch.setattr(peering, "MAX_EXPORT_BYTES", 5000)
    message = decode(data := Replica(west).message())
    assert (len(message.contracts), len(data) < 5000) == (1, True)
    assert 0 < len(message.dormant) < 50


async def test_a_service_with_no_selector_exports_what_its_slices_list():
    west = exporter()
    west.service("web", selector=None, ports=[{"name": "http", "port": 80}])
    labels = {"kubernetes.io/service-name": "web", MANAGED_BY: MIRRORING_MANAGER}
    pod = {"addresses": ["10.2.0.7"], "nodeName": "n", "targetRef": {"kind": "Pod", "name": "a"}}
    ports = [{"name": "http", "port": 80, "protocol": "TCP"}]
    listed = {"addressType": "IPv4", "ports": ports, "endpoints": [pod]}
    west.slices.put(
        parse_slice(records.served({"metadata": {"name": "a", "labels": labels}, **listed}))
    )
    assert [(b.ips, b.node) for b in west.shards.merged(WEB).backends] == [(("10.2.0.7",), "n")]


async def test_a_recorded_cluster_that_is_no_longer_a_peer_has_no_export():
    assert exporters_of(importer(RECORDED._replace(cluster="gone"))[0]) is None


async def test_a_new_leader_does_not_delete_an_import_on_what_it_heard_as_a_standby():
    east, lease = importer(RECORDED)
    (replica := Replica(World("west"))).tell(lease)  # from before the export was made
    view = View(east.state)
    with view.subscribed(), view.changed.subscribed((changed := []).append):
        assert agreement_of(view.shards(WEB)).proposals == (RECORDED,)
        replica.tell(lease)
        assert (view.shards(WEB), changed) == ([], [WEB])


def test_app_mesh_and_imports_share_one_watch_of_namespaces():
    world = World(multicluster=True, app_mesh=True)
    specs = watch_specs(world.settings, world.state, "rollcall-system")
    [spec] = (each for each in specs if each.kind == NAMESPACE)
    spec.put(records.served(NAMESPACE.body({"name": "shop"})))
    assert "shop" in world.state.multicluster.namespaces
    spec.drop("shop")
    assert "shop" not in world.state.multicluster.namespaces


def test_a_derived_service_has_the_name_that_other_implementations_give_it():
    assert derived_key(WEB._replace(namespace="default")).name == "derived-gapqrqeg1j"


@pytest.mark.parametrize(
    ("exported", "present", "unsupported", "wanted"),
    [
        (["IPv6", "IPv4"], [], [], ["IPv6", "IPv4"]),
        (["IPv6", "IPv4"], [], ["IPv6"], ["IPv4"]),
        (["IPv6"], ["IPv4"], [], ["IPv4", "IPv6"]),
        (["IPv6"], [], ["IPv6"], []),
    ],
)
def test_a_derived_service_never_loses_a_family(exported, present, unsupported, wanted):
    assert plan.families_for(Terms(1, families=tuple(exported)), present, unsupported) == wanted
