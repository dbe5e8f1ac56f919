"""ServiceExports and ServiceImports, on two real control planes.

A number in a comment is that of the upstream conformance test whose behaviour is checked there.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from rollcall.model.bodies import (
    ENDPOINT_SLICE,
    HTTP_ROUTE,
    NAMESPACE,
    POD,
    SERVICE,
    SERVICE_EXPORT,
    SERVICE_IMPORT,
    TRIGGER_TIME,
    conditions_of,
)
from rollcall.sandbox import controlplane
from rollcall.sandbox.stand_ins import multicluster_crds, route_crds
from tests.harness import bodies, routes
from tests.harness.dns import ask, gist
from tests.harness.peers import peered, two_sides
from tests.harness.traffic import HTTP, Backend, Envoy
from tests.harness.waiting import eventually

NAME, CLUSTER = (f"multicluster.kubernetes.io/{key}" for key in ("service-name", "source-cluster"))
FLAGS = "--multicluster", "--routes", "--peer-cidr=east=2001:db8::/32"
VALUES = "multicluster.enabled=true,routes.enabled=true,xds.listen=:1,xdsPlaintext.enabled=true"
TCP = {"name": "tcp", "port": 42, "protocol": "TCP", "appProtocol": "http"}
UDP = {"name": "udp", "port": 42, "protocol": "UDP"}
IPS = {"east": "198.19.9.1", "west": "198.19.9.2"}
# The west has only the older version, as a cluster with older CRDs does.
VERSIONS = {"east": ["v1beta1", "v1alpha1"], "west": ["v1alpha1"]}


@pytest.fixture(scope="module")
def sides(cluster, _operator, tmp_path_factory):
    with two_sides(cluster, tmp_path_factory.mktemp("west")) as sides:
        for side in sides:
            side.cluster.add_crds([*multicluster_crds(VERSIONS[side.name]), *route_crds()])
            side.cluster.install(f"--set={VALUES}")
        yield sides
    _operator.stop()
    cluster.remove_crds([*multicluster_crds(), *route_crds()])
    cluster.install()


class Member:
    """What the tests do in one cluster's copy of their namespace."""

    def __init__(self, side):
        self.side, self.name, self.space = side, side.name, side.space
        version = {"api_version": f"{SERVICE_EXPORT.group}/{VERSIONS[side.name][0]}"}
        self.exports, self.imports = (
            k._replace(**version) for k in (SERVICE_EXPORT, SERVICE_IMPORT)
        )
        self.hostname = f"web.{side.space.name}.svc.clusterset.local"

    def export(self, name="web", *, spec=None, **service):
        self.space.service({}, name, **{"ports": [TCP, UDP], **service})
        return self.create_export(name, **(spec or {}))

    def create_export(self, name="web", **spec):
        metadata = {"name": name, "labels": {"of": "the-export"}}
        return self.space.create(self.exports, self.exports.body(metadata, spec=spec))

    def pod(self, name="web-0", ip=None, **options):
        return self.space.pod(name, sandbox={"ips": ip or IPS[self.name]}, **options)

    def imported(self, name="web"):
        return self.space.get(self.imports, name)

    def ready(self, *clusters, name="web"):
        """Wait for the import to be ready, and made from these clusters, and return it."""

        def gist():
            status = (found := self.imported(name) or {}).get("status", {})
            condition = self.space.condition(name, self.imports) if found else {}
            return condition.get("reason"), [each["cluster"] for each in status.get("clusters", ())]

        eventually(gist, ("Ready", list(clusters)))
        return self.imported(name)

    def wait_for(self, kind, reason, name="web"):
        return self.space.wait_for(reason, name, of=self.exports, kind=kind)

    def slices(self, name="web"):
        return self.space.api.list(
            ENDPOINT_SLICE.path(self.space.name), labelSelector=f"{NAME}={name}"
        )

    def leads_to(self, name="web"):
        """As kube-proxy reads it: for each port of the derived Service, its endpoints."""
        found = {}
        for each in self.slices(name):
            for port in each["ports"] or ():
                addresses = (f"{e['addresses'][0]}:{port['port']}" for e in each["endpoints"] or ())
                found[port["name"]] = sorted([*found.get(port["name"], ()), *addresses])
        return found

    def derived(self, name="web"):
        found = self.space.api.list(SERVICE.path(self.space.name), labelSelector=f"{NAME}={name}")
        return found[0] if found else None

    def dns(self, prefix="", kind="A"):
        return gist(ask(self.side.dns, prefix + self.hostname, kind))


@pytest.fixture
def both(sides, space, any_operator):
    with peered(sides, space, any_operator, *FLAGS):
        members = list(map(Member, sides))
        yield members
        for each in members:
            each.space.api.delete(each.exports.path(space.name))
        for each in members:
            each.space.api.delete(each.imports.path(space.name), propagationPolicy="Background")


def export_in_order(older, newer, first=None, second=None):
    """Ages are in whole seconds, and in a tie the east would be the older."""
    created = older.export(**(first or {}))["metadata"]["creationTimestamp"]
    eventually(lambda: time.strftime("%FT%TZ", time.gmtime()) > created)
    newer.export(**(second or {}))


@pytest.mark.core
def test_a_cluster_ip_service_is_imported_everywhere_until_it_is_unexported(both):
    east, west = both
    policies = {
        "sessionAffinity": "ClientIP",
        "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 10}},
        "internalTrafficPolicy": "Local",
        "trafficDistribution": "PreferClose",
        "ipFamilies": ["IPv6", "IPv4"],
    }
    has_hints = east.side.cluster.minor >= 31
    if not has_hints:
        del policies["trafficDistribution"]
    east.pod(ip=f"{IPS['east']},2001:db8::1")
    west.pod()
    west.space.service({}, ports=[TCP, UDP])
    assert west.dns() == ("NXDOMAIN", [])  # 20
    shared = {"exportedLabels": {"team": "a"}, "exportedAnnotations": {"note": "100% {a}"}}
    east.export(spec=shared, type="NodePort", ipFamilyPolicy="RequireDualStack", **policies)

    for kind, reason in {"Valid": "Valid", "Ready": "Ready", "Conflict": "NoConflicts"}.items():
        east.wait_for(kind, reason)  # 4
    for each in both:
        found, derived = each.ready("east"), each.derived()["spec"]
        ips = derived["clusterIPs"]
        assert [":" in ip for ip in ips] == [True, False]  # 8
        assert found["spec"] == {
            "type": "ClusterSetIP",
            "ports": [TCP, UDP],
            "ips": ips,
            **policies,
        }  # 5-9
        assert found["metadata"]["labels"] == {
            "team": "a",
            "app.kubernetes.io/managed-by": "rollcall.dev",
        }  # 2
        assert found["metadata"]["annotations"]["note"] == "100% {a}"
        assert (derived["sessionAffinity"], derived["internalTrafficPolicy"]) == (
            "ClientIP",
            "Local",
        )
        endpoints = [f"{IPS['east']}:42", "2001:db8::1:42"]
        eventually(each.leads_to, {"tcp": endpoints, "udp": endpoints})  # 16, 21, 22
        for one in each.slices():
            labels, [endpoint] = one["metadata"]["labels"], one["endpoints"]
            assert labels[CLUSTER] == "east"
            assert labels["kubernetes.io/service-name"] == each.derived()["metadata"]["name"]
            assert labels["endpointslice.kubernetes.io/managed-by"] == "multicluster.rollcall.dev"
            assert endpoint.get("nodeName") == ("node-1" if each is east else None)
            hints = {"forZones": [{"name": "us-east-1a"}]}
            assert endpoint.get("hints") == (hints if has_hints else None)
        eventually(each.dns, ("NOERROR", ips[1:]))  # 17
        assert each.dns(kind="AAAA")[1] == ips[:1]
        for prefix in ("", "_tcp._tcp.", "_udp._udp."):
            assert each.dns(prefix, "SRV")[1] == [f"42 {each.hostname}."]  # 18
        assert each.dns("east.") == ("NXDOMAIN", [])
        local = gist(ask(each.side.dns, each.hostname.replace("clusterset", "cluster")))[1]
        assert local == each.space.get(SERVICE, "web")["spec"]["clusterIPs"][-1:]  # 19

    east.space.delete(east.exports, "web")
    for each in both:
        eventually(
            lambda each=each: (each.imported(), each.derived(), each.slices()), (None, None, [])
        )
        eventually(each.dns, ("NXDOMAIN", []))


def test_a_headless_service_has_each_ready_pod_of_each_cluster(both):
    east, west = both
    east.pod(hostname="one", subdomain="web")
    west.pod()
    west.space.pod("unready", sandbox={"ips": "198.19.9.3", "unready": "true"})
    for each in both:
        each.export(clusterIP="None")

    for each in both:
        spec = each.ready("east", "west")["spec"]
        assert (spec["type"], "ips" in spec) == ("Headless", False)  # 12, 13
        eventually(each.dns, ("NOERROR", sorted(IPS.values())))  # 25
        assert each.dns("one.east.")[1] == [IPS["east"]]  # 26
        targets = [f"42 {host}.{each.hostname}." for host in ("198-19-9-2.west", "one.east")]
        assert each.dns(kind="SRV")[1] == each.dns("_tcp._tcp.", "SRV")[1] == targets  # 27
        assert each.dns("east.")[1] == []
        derived = f"{each.derived()['metadata']['name']}.{each.space.name}.svc.cluster.local"
        assert gist(ask(each.side.dns, derived))[1] == []  # nor, then, any reverse name
        eventually(lambda each=each: len(each.slices()), 2)
        hosts = {
            s["metadata"]["labels"][CLUSTER]: s["endpoints"][0].get("hostname")
            for s in each.slices()
        }
        assert hosts == {"east": "one", "west": None}

    east.space.delete(east.exports, "web")  # 1
    uids = [each.ready("west")["metadata"]["uid"] for each in both]
    eventually(lambda: [s["metadata"]["labels"][CLUSTER] for s in east.slices()], ["west"])
    west.space.tell("web-0", unready="true")
    eventually(east.dns, ("NXDOMAIN", []))
    assert [each.imported()["metadata"]["uid"] for each in both] == uids
    west.space.delete(west.exports, "web")
    eventually(lambda: [each.imported() for each in both], [None, None])


def test_the_oldest_export_wins_and_each_port_leads_only_to_those_that_have_it(both):
    east, west = both
    for each in both:
        each.pod()
    sctp, moved = {"name": "sctp", "port": 7, "protocol": "SCTP"}, TCP | {"port": 43}
    first = {"spec": {"exportedLabels": {"a": "1"}, "exportedAnnotations": {"b": "1"}}}
    second = {
        "spec": {"exportedLabels": {"c": "2"}},
        "ports": [moved, UDP, sctp],
        "clusterIP": "None",
    }
    export_in_order(west, east, first, second)

    for each in both:
        reasons = "PortConflict,TypeConflict,LabelsConflict,AnnotationsConflict"
        message = each.wait_for("Conflict", reasons)  # 3, 10, 11, 15
        assert "west is the oldest" in message
        assert "No traffic goes to the port tcp 43/TCP in east" in message
        found = each.ready("east", "west")
        assert (found["spec"]["type"], found["spec"]["ports"]) == ("ClusterSetIP", [sctp, TCP, UDP])
        assert found["metadata"]["labels"].keys() & {"a", "c"} == {"a"}
        ports = {
            "tcp": [f"{IPS['west']}:42"],  # 23
            "sctp": [f"{IPS['east']}:7"],  # 24
            "udp": [f"{ip}:42" for ip in IPS.values()],
        }
        eventually(each.leads_to, ports)

    east.space.patch(east.imports, "web", metadata={"labels": {"added": "by-hand"}})
    west.space.delete(west.exports, "web")
    east.wait_for("Conflict", "NoConflicts")
    found = east.ready("east")
    assert (found["spec"]["type"], "ips" in found["spec"]) == ("Headless", False)
    assert found["metadata"]["labels"].keys() & {"a", "c", "added"} == {"c", "added"}
    assert "b" not in found["metadata"]["annotations"]
    eventually(lambda: east.leads_to().get("tcp"), [f"{IPS['east']}:43"])
    eventually(east.dns, ("NOERROR", [IPS["east"]]))


def test_one_pod_s_change_is_one_timed_write_and_tampering_is_undone(both):
    east, west = both
    for number, each in enumerate(both):
        each.pod()
        each.pod("web-1", f"198.19.9.1{number}")
        each.export(ports=[{"port": 80}])
    ips = east.ready("east", "west")["spec"]["ips"]
    eventually(lambda: len(east.leads_to().get("", ())), 4)
    operator = east.side.operator
    operator.wait_a_while()
    kinds = "endpointslices", "serviceimports", "serviceimports/status", "services"
    before = list(map(operator.writes, kinds))

    west.space.tell("web-1", unready="true")

    eventually(lambda: len(east.leads_to()[""]), 3)
    [written] = (each for each in east.slices() if each["metadata"]["labels"][CLUSTER] == "west")
    changed = conditions_of(west.space.get(POD, "web-1"))["Ready"]["lastTransitionTime"]
    assert written["metadata"]["annotations"][TRIGGER_TIME] == changed
    operator.wait_a_while()
    assert list(map(operator.writes, kinds)) == [before[0] + 1, *before[1:]]

    for each in both:
        each.space.patch(SERVICE, "web", spec={"trafficDistribution": "PreferClose"})
    eventually(lambda: all("hints" in each["endpoints"][0] for each in east.slices()))
    assert not any(
        TRIGGER_TIME in each["metadata"].get("annotations", ()) for each in east.slices()
    )

    east.space.patch(ENDPOINT_SLICE, written["metadata"]["name"], endpoints=[])
    eventually(lambda: len(east.leads_to()[""]), 3)
    new = east.derived()
    alias = {"type": "ExternalName", "externalName": "example.com"}
    for tamper in (partial(east.space.patch, spec=alias), *[east.space.delete] * 10):
        old = new["metadata"]
        tamper(SERVICE, old["name"])
        new = eventually(
            lambda old=old: (s := east.derived()) and s["metadata"]["uid"] != old["uid"] and s
        )
        assert new["spec"]["clusterIPs"] == ips
    eventually(
        lambda: {s["metadata"]["ownerReferences"][0]["uid"] for s in east.slices()},
        {new["metadata"]["uid"]},
    )


def test_a_bad_export_or_someone_else_s_object_affects_only_itself(both, other_space):
    east, west = both
    west.pod()
    theirs = east.imports.body({"name": "taken"}, spec={"type": "Headless", "ports": []})
    theirs = east.space.create(east.imports, theirs)
    reserved = {
        "rollcall.dev/a": "1",
        "app.kubernetes.io/managed-by": "me",
        "bad key": "",
        "ok": "1",
    }
    west.export(spec={"exportedLabels": reserved, "exportedAnnotations": {"a.k8s.io/b": ""}})
    west.export("taken")
    west.export("alias", type="ExternalName", externalName="example.com", selector=None)
    west.export("wide", ports=[{"name": f"p{n}", "port": n} for n in range(1, 102)])
    west.create_export("missing")

    invalid = {"alias": "InvalidServiceType", "wide": "InvalidExport", "missing": "NoService"}
    for name, reason in invalid.items():
        west.wait_for("Valid", reason, name)  # 14
        west.wait_for("Ready", "Failed", name)
    assert "a.k8s.io/b, app.kubernetes.io" in west.wait_for(
        "rollcall.dev/MetadataExported", "KeysRefused"
    )
    metadata = east.ready("west")["metadata"]
    assert metadata["labels"] == {"ok": "1", "app.kubernetes.io/managed-by": "rollcall.dev"}
    assert "a.k8s.io/b" not in metadata["annotations"]
    assert (
        "Someone else made"
        in eventually(lambda: east.space.events("taken").get("NotOurs"))["message"]
    )
    assert [east.imported(name) for name in (*invalid, "taken")] == [None] * 3 + [theirs]
    east.create_export(east.derived()["metadata"]["name"])
    east.wait_for("Valid", "InvalidServiceType", east.derived()["metadata"]["name"])

    west.ready("west", name="taken")
    squatter = east.space.service({}, west.derived("taken")["metadata"]["name"], selector=None)
    east.space.delete(east.imports, "taken")
    eventually(lambda: east.imported("taken"))
    assert "Someone else's Service" in east.space.wait_for("NotOurs", "taken", of=east.imports)

    def run(command):
        return " ".join(east.side.cluster.rollcall(*command, "-n", east.space.name).stdout.split())

    with ThreadPoolExecutor(2) as pool:
        status, doctor, explained = pool.map(
            run, (["status"], ["doctor"], ["explain", "svcim/web"])
        )
    [ip] = east.imported()["spec"]["ips"]
    assert f"serviceimport/web {ip} from west Ready" in status
    assert "Multicluster 2 in trouble" in doctor
    assert f"{IPS['west']}; kept by multicluster.rollcall.dev" in explained
    assert f"the ClusterSetIP {ip}" in explained
    assert east.space.get(SERVICE, squatter["metadata"]["name"]) == squatter
    east.space.delete(SERVICE, squatter["metadata"]["name"])
    east.ready("west", name="taken")


def test_an_import_waits_for_its_namespace_and_hand_written_endpoints_are_exported(both):
    east, west = both
    home, api = f"{west.space.name}-late", west.space.api
    api.create(NAMESPACE.path(), {"metadata": {"name": home}})
    api.create(SERVICE.path(home), bodies.service("db", None, ports=[TCP]))
    by_hand = {"name": "db", "labels": {"kubernetes.io/service-name": "db"}}
    listed = {"addressType": "IPv4", "ports": [TCP], "endpoints": [{"addresses": ["198.19.9.9"]}]}
    api.create(ENDPOINT_SLICE.path(home), ENDPOINT_SLICE.body(by_hand, **listed))
    api.create(west.exports.path(home), west.exports.body({"name": "db"}))
    west.export()
    east.ready("west")  # which came after the other
    assert east.space.api.get(NAMESPACE.path(name=home)) is None

    east.space.api.create(NAMESPACE.path(), {"metadata": {"name": home}})

    [made] = eventually(lambda: east.space.api.list(ENDPOINT_SLICE.path(home)))
    assert made["endpoints"][0]["addresses"] == ["198.19.9.9"]
    api.delete(west.exports.path(home, "db"))
    eventually(lambda: east.space.api.list(east.imports.path(home)), [])


def test_a_name_that_is_exported_both_ways_follows_its_service_export(both):
    east, west = both
    for each in both:
        each.pod()
    east.space.service({"export": "true"}, ports=[TCP, UDP | {"port": 43}])
    eventually(east.dns, ("NOERROR", [IPS["east"]]))
    assert west.imported() is None

    west.export()

    ips = east.ready("east", "west")["spec"]["ips"]
    eventually(east.dns, ("NOERROR", ips))
    eventually(
        east.leads_to, {"tcp": [f"{ip}:42" for ip in IPS.values()], "udp": [f"{IPS['west']}:42"]}
    )
    assert "udp 43/UDP" in east.space.wait_for("PortConflict", of=SERVICE, kind="ExportMerged")
    west.wait_for("Conflict", "NoConflicts")
    assert not conditions_of(west.space.get(SERVICE, "web"))

    west.space.delete(west.exports, "web")
    eventually(east.dns, ("NOERROR", [IPS["east"]]))
    east.space.wait_for("Synced", of=SERVICE, kind="ExportMerged")


def test_a_route_can_lead_to_an_import(both, own):
    east, west = both
    own(Backend("west", west.pod(ip="127.19.0.2")))
    east.space.service({}, "front", selector=None)
    backend = routes.backend("web", kind="ServiceImport") | {"group": SERVICE_IMPORT.group}
    east.space.create(
        HTTP_ROUTE, routes.http_route([{"backendRefs": [backend]}], routes.parent("front"))
    )
    call = partial(
        own(Envoy(east.side.cluster, "envoy", *east.side.tls.flags("--"))).call,
        f"front.{east.space.name}",
    )
    eventually(call, "HTTP 500")
    west.export(ports=[{"port": 80, "targetPort": HTTP}])
    eventually(call, "west")
    assert "loopback" in eventually(
        lambda: east.imported() and east.space.wait_for("AddressRefused", of=east.imports)
    )


def test_only_an_unexport_or_the_peer_s_removal_ends_an_import_and_its_address(both):
    east, west = both
    operator, flags = east.side.operator, [*east.side.flags(west.side), *FLAGS]
    west.pod()
    export_in_order(west, east, {"ports": [TCP]}, {"ports": [UDP], "clusterIP": "None"})
    west.export("solo")
    before = [east.ready("east", "west"), east.ready("west", name="solo")]
    full = {"tcp": [f"{IPS['west']}:42"]}
    eventually(east.leads_to, full)
    east.wait_for("Conflict", "PortConflict,TypeConflict")

    def check_unchanged():
        assert [east.imported(), east.imported("solo")] == before
        assert east.dns()[1] == before[0]["spec"]["ips"]
        east.wait_for("Conflict", "PortConflict,TypeConflict")

    west.space.delete(SERVICE, "web")  # as a forced replacement does
    west.wait_for("Valid", "NoService")
    eventually(east.leads_to, {})
    check_unchanged()
    west.space.service({}, ports=[TCP])
    eventually(east.leads_to, full)

    draining = "-n", "rollcall-system", "configmap", "rollcall-draining"
    west.side.cluster.kubectl("create", *draining)
    eventually(east.leads_to, {})
    check_unchanged()
    west.side.cluster.kubectl("delete", *draining)
    eventually(east.leads_to, full)

    # A restart while the peer is out of reach keeps its endpoints for one lease, and then loses it.
    west.side.balancer.flowing = False
    operator.restart(*flags)
    operator.wait_until_ready()
    check_unchanged()
    eventually(east.leads_to, {})
    operator.wait_a_while()
    check_unchanged()

    west.space.delete(west.exports, "solo")
    west.side.balancer.flowing = True
    eventually(lambda: (east.leads_to(), east.imported("solo")), (full, None))

    # With no xDS server, nobody can subscribe, and its own export still counts.
    east.pod()
    operator.restart(
        "--multicluster", "--cluster-name=east", f"--dns-listen=127.0.0.1:{east.side.dns}"
    )
    assert east.ready("east")["spec"]["type"] == "Headless"
    eventually(east.dns, ("NOERROR", [IPS["east"]]))
    assert "Only this cluster" in east.wait_for("Ready", "Failed")

    operator.stop()
    assert east.side.cluster.rollcall("cleanup", "--yes", "--keep-instances").returncode == 0
    assert (east.imported(), east.derived(), east.slices()) == (None, None, [])
    assert not conditions_of(east.space.get(east.exports, "web"))


def test_a_cluster_with_one_ip_family_imports_what_it_can(
    sides, space, any_operator, tmp_path, monkeypatch
):
    monkeypatch.setattr(controlplane, "SERVICE_RANGES", "10.96.0.0/16")
    with two_sides(sides[0].cluster, tmp_path) as pair:
        pair[1].cluster.add_crds(multicluster_crds())
        pair[1].cluster.install("--set=multicluster.enabled=true")
        with peered(pair, space, any_operator, "--multicluster"):
            east, west = map(Member, pair)
            east.export(ipFamilies=["IPv6", "IPv4"], ipFamilyPolicy="RequireDualStack")
            east.export("six", ipFamilies=["IPv6"])

            assert west.ready("east")["spec"]["ipFamilies"] == ["IPv4"]
            eventually(lambda: west.imported("six"))
            west.space.wait_for("IPFamilyNotSupported", "six", of=west.imports)


def test_without_the_crds_or_with_an_unfit_name_it_says_what_to_do(sides):
    cluster = sides[1].cluster
    cluster.remove_crds(multicluster_crds())
    said = cluster.rollcall("run", "--multicluster", "--admin-listen=127.0.0.1:0").stderr
    assert "Install the CRDs of the Multi-Cluster Services API" in said
    assert "Install the CRDs of the Multi" in " ".join(cluster.rollcall("doctor").stdout.split())
    assert "lower-case" in cluster.rollcall("run", "--multicluster", "--cluster-name=East").stderr
