"""Host-network pods, machines and load balancers in Cloud Map, and one name for pods and tasks."""

import json
import re

import pytest

from rollcall.model.bodies import CLOUD_MAP_IMPORT, ENDPOINT_SLICE, POD, SERVICE, conditions_of
from rollcall.model.pods import GATE
from rollcall.sandbox.processes import free_ports
from tests.harness import xds
from tests.harness.dns import ask, gist
from tests.harness.waiting import eventually

DNS, XDS = free_ports(2)
OF_SERVICE = {"of": SERVICE, "kind": "RollcallReady"}
ELB = "k8s-shop-front-0123456789abcdef-0123456789abcdef.elb.us-east-1.amazonaws.com"


@pytest.fixture(autouse=True)
def operator(any_operator):
    listeners = f"--dns-listen=127.0.0.1:{DNS}", f"--xds-listen=127.0.0.1:{XDS}"
    any_operator.ensure(*listeners, "--dns-zone=internal", "--import-interval=1s")
    any_operator.wait_until_ready()
    return any_operator


@pytest.fixture
def zone(space):
    """The space, with a DNS namespace in place of its HTTP one."""
    name, client = f"{space.name}.internal", space.emulator.client
    space.emulator.finish(client.create_private_dns_namespace(Name=name, Vpc="vpc-1"))
    space.cloud_map = name
    return space


def host_pod(space, name, port):
    gates = [{"conditionType": GATE}]
    return space.pod(
        name, {"app": "edge"}, hostNetwork=True, ports={"http": port}, readinessGates=gates
    )


def ports(space, service):
    return {i: each["AWS_INSTANCE_PORT"] for i, each in space.instances(service).items()}


def answer(name, kind="A"):
    return gist(ask(DNS, name, kind))[1]


def test_two_pods_on_one_host_are_both_registered_and_keep_their_ids(zone, operator, cluster):
    service = "_edge._tcp"
    zone.apply_example("adoption/host-network.yaml")
    ip = host_pod(zone, "first", 8001)
    eventually(lambda: ports(zone, service), {ip: "8001"})

    host_pod(zone, "second", 8002)

    eventually(lambda: ports(zone, service), {ip: "8001", f"{ip}-8002": "8002"})
    eventually(lambda: conditions_of(zone.get(POD, "second")).get(GATE, {}).get("status"), "True")
    assert f"as {ip}-8002" in cluster.rollcall("explain", "second", "-n", zone.name).stdout
    name = f"{service}.{zone.cloud_map}"
    eventually(lambda: answer(name, "SRV"), [f"{port} {ip}.{name}." for port in (8001, 8002)])
    assert answer(f"{ip}.{name}") == [ip]

    zone.kill("first")
    eventually(lambda: ports(zone, service), {f"{ip}-8002": "8002"})
    writes = zone.writes()
    operator.restart()
    operator.wait_a_while()
    zone.wait_for("Synced", "edge")
    assert zone.writes() == writes


def test_where_records_cannot_tell_them_apart_a_condition_and_explain_say_so(zone, cluster):
    host_pod(zone, "first", 8001)
    zone.virtual_node("edge", labels={"app": "edge"}, port="http")
    host_pod(zone, "second", 8002)

    message = zone.wait_for("SharedAddress", "edge")

    left_out, registered = re.match(
        r"The pod (\w+) is not registered, since (\w+)", message
    ).groups()
    assert {left_out, registered} == {"first", "second"}
    eventually(lambda: [e["k8s.io/pod"] for e in zone.instances("edge").values()], [registered])
    assert (
        "cannot tell ports apart" in cluster.rollcall("explain", left_out, "-n", zone.name).stdout
    )
    zone.kill(registered)
    zone.wait_for("Synced", "edge")


def test_a_machine_is_registered_from_the_ready_endpoints_of_hand_written_slices(zone, cluster):
    zone.apply_example("adoption/virtual-machine.yaml")
    eventually(lambda: ports(zone, "db"), {"198.19.0.10": "6432"})
    eventually(lambda: answer(f"db.{zone.cloud_map}"), ["198.19.0.10"])
    zone.wait_for("EndpointsReady", "db", of=SERVICE, kind="Available")
    assert cluster.rollcall("diff", "-n", zone.name).returncode == 0
    status = json.loads(cluster.rollcall("status", "-n", zone.name, "-o", "json").stdout)
    assert [each["outsideEndpoints"] for each in status["sources"]] == [1]

    down = {"addresses": ["198.19.0.10"], "conditions": {"ready": False}}
    zone.patch(ENDPOINT_SLICE, "db", endpoints=[down, {"addresses": ["198.19.0.11"]}])
    zone.wait_for_instances("198.19.0.11", service="db")
    zone.delete(SERVICE, "db")
    eventually(zone.services, {})


def test_an_import_is_never_registered_again(space):
    space.create_service()
    task = space.register("198.19.0.20", AWS_INSTANCE_PORT="8080")
    space.apply_example("adoption/pods-and-tasks.yaml")
    space.service({"backends": "cloudmapimport/web", "cloud-map": space.name}, selector=None)

    eventually(lambda: [one["endpoints"] for one in space.slices() if one["endpoints"]])
    space.wait_for("Synced", **OF_SERVICE)
    space.annotate_service({"backends": None})
    eventually(space.slices, [])

    assert "has 0 instances" in space.wait_for("Synced", **OF_SERVICE)
    assert (space.instances(), len(space.writes())) == ({"198.19.0.20": task}, 2)


def give_address(space, **ingress):
    status = {"status": {"loadBalancer": {"ingress": [ingress] if ingress else None}}}
    space.api.patch(f"{SERVICE.path(space.name, 'front')}/status", status)


@pytest.mark.parametrize(
    ("ingress", "record", "expected"),
    [
        ({"ip": "198.19.0.30"}, "A", {"IPV4": "198.19.0.30", "PORT": "80"}),
        ({"hostname": ELB}, "A", {"ALIAS_DNS_NAME": ELB}),
        ({"hostname": "lb.example.com"}, "CNAME", {"CNAME": "lb.example.com", "PORT": "80"}),
    ],
)
def test_a_load_balancer_is_registered_as_cloud_map_allows(zone, ingress, record, expected):
    zone.pod("web-0")
    zone.apply_example("adoption/load-balancer.yaml")
    assert "its load balancer" in zone.wait_for("Pending", "front", **OF_SERVICE)

    give_address(zone, **ingress)

    zone.wait_for("Synced", "front", **OF_SERVICE)
    [attributes] = zone.instances("front").values()
    reserved = {k: v for k, v in attributes.items() if k.startswith(("AWS_INST", "AWS_ALIAS"))}
    assert {
        k.removeprefix("AWS_").removeprefix("INSTANCE_"): v for k, v in reserved.items()
    } == expected
    assert zone.services()["front"]["DnsConfig"]["DnsRecords"][0]["Type"] == record
    give_address(zone)
    zone.wait_for_instances(service="front")


def test_a_target_that_cannot_be_used_is_reported_and_withdraws_nothing(zone):
    ip = zone.pod("web-0")
    zone.service({"cloud-map": zone.cloud_map}, "front")
    zone.wait_for_instances(ip, service="front")

    for target, said in (("lb", "load-balancer"), ("load-balancer", "not of the type")):
        zone.annotate_service({"cloud-map-target": target}, "front")
        eventually(lambda said=said: said in str(zone.condition("front", **OF_SERVICE)))
    zone.patch(SERVICE, "front", spec={"type": "LoadBalancer"})
    give_address(zone, hostname=ELB)
    assert "WEIGHTED" in zone.wait_for("UnsupportedService", "front", **OF_SERVICE)

    assert zone.calls("DeregisterInstance") == []
    give_address(zone, ip="198.19.0.30")
    zone.wait_for_instances("198.19.0.30", service="front")


def test_one_name_has_pods_from_the_catalog_and_tasks_from_the_import(zone):
    def in_xds():
        client = xds.Client(channel)
        try:
            reply = client.ask(xds.request(xds.EDS, f"{name}:8080"))
            return sorted(xds.addresses(xds.unpacked(reply.resources[0])))
        finally:
            client.close()

    name, channel = f"web.{zone.cloud_map}", xds.channel(XDS)
    pods = [zone.pod(f"web-{number}") for number in range(2)]
    zone.virtual_node(cloud_map={"dns": {"recordTypes": ["SRV"]}})
    zone.wait_for_instances(*pods)
    zone.register("ecs-task", AWS_INSTANCE_IPV4="198.19.0.40", AWS_INSTANCE_PORT="32768")
    zone.apply_example("adoption/pods-and-tasks.yaml")
    zone.wait_for("Synced", of=CLOUD_MAP_IMPORT)

    eventually(lambda: answer(name), sorted([*pods, "198.19.0.40"]))
    eventually(in_xds, sorted([*(f"{ip}:8080" for ip in pods), "198.19.0.40:32768"]))
    zone.fault("deny", operation="DeregisterInstance")
    zone.kill("web-0")

    eventually(lambda: answer(name), sorted([pods[1], "198.19.0.40"]))
    assert answer(name, "SRV") == [f"32768 ecs-task.{name}.", f"8080 {pods[1]}.{name}."]
    [records] = ask(DNS, name, "SRV").answer
    assert {(each.priority, each.weight) for each in records} == {(1, 1)}
    assert (answer(f"ecs-task.{name}"), pods[0] in zone.instances()) == (["198.19.0.40"], True)
