"""Adoption by address, host-network pods and load balancers, scripted on the virtual clock."""

import pytest

from tests.harness import bodies, records
from tests.simulation.cluster import WEB, Manifest
from tests.simulation.kube import merged
from tests.simulation.names import DNS_NAMESPACE, GATE, HTTP_NAMESPACE, POD, SERVICE
from tests.simulation.world import Simulation

EDGE = f"{HTTP_NAMESPACE}/edge"
HOST, BALANCER = "10.1.0.1", "10.2.0.1"
IPS = [f"10.0.0.{number}" for number in (1, 2, 3)]
TO_BALANCER = {"cloud-map-target": "load-balancer"}


@pytest.fixture
def sim():
    with Simulation(judged=False) as simulation:
        yield simulation


def apply_service(sim, annotations=None, *, target=WEB, port=8080, ingress=None):
    ports = [{"name": "http", "port": 80, "targetPort": port}]
    kind = "ClusterIP" if ingress is None else "LoadBalancer"
    given = {"cloud-map": target, **(annotations or {})} if target else {}
    body = bodies.service("web", annotations=given, ports=ports, type=kind)
    points = [{"ip" if each[-1].isdigit() else "hostname": each} for each in ingress or ()]
    body["status"] = {"loadBalancer": {"ingress": points}}
    if before := sim.api.get(SERVICE, "shop", "web"):
        metadata = before["metadata"] | {"annotations": body["metadata"]["annotations"]}
        sim.api.update(SERVICE, body | {"metadata": metadata})
    else:
        sim.api.create(SERVICE, merged(body, {"metadata": {"namespace": "shop"}}))


def add_pod(sim, name, *ips, **options):
    body = bodies.pod(name, readinessGates=[], **options)
    conditions = [records.condition(kind, True) for kind in ("Ready", "ContainersReady")]
    status = {"phase": "Running", "podIPs": [{"ip": ip} for ip in ips], "conditions": conditions}
    sim.api.create(POD, merged(body, {"metadata": {"namespace": "shop"}, "status": status}))


def add_pods(sim):
    for ip in IPS:
        add_pod(sim, f"web-{ip}", ip)


def register_unowned(sim, ip):
    key = "AWS_INSTANCE_IPV6" if ":" in ip else "AWS_INSTANCE_IPV4"
    sim.cloud.by_hand("RegisterInstance", WEB, InstanceId=ip, Attributes={key: ip})
    sim.until(lambda: ip in sim.cloud.instances(WEB), within=5)


def settled(sim, service=WEB):
    sim.advance(60)
    return sorted(sim.cloud.instances(service))


def reason(sim):
    return sim.cluster.reason(Manifest(kind=SERVICE))


def test_nothing_is_adopted_that_a_mistake_keeps_from_being_registered_again(sim):
    sim.cloud.create_service(WEB)
    for ip in IPS:
        add_pod(sim, f"web-{ip}", ip, ports={"http": 8080})
        register_unowned(sim, ip)
    apply_service(sim, {"cloud-map-adopt": "true"}, port="htp")
    sim.start()
    assert (settled(sim), reason(sim)) == (IPS, "MissingPort")

    apply_service(sim, {"cloud-map-adopt": "true"}, port="http")

    assert (settled(sim), reason(sim)) == (IPS, "Synced")
    assert sim.cloud.calls("DeregisterInstance") == []


def test_an_instance_at_a_pods_second_address_stays_until_the_pods_own_is_there(sim):
    sim.cloud.create_service(WEB, record_type="AAAA")
    seconds = [f"fd00::{number}" for number in (1, 2, 3)]
    for ip, second in zip(IPS, seconds, strict=True):
        add_pod(sim, f"web-{ip}", ip, second)
        register_unowned(sim, second)
    apply_service(sim, {"cloud-map-adopt": "true"})
    throttling = sim.cloud.fault("throttle", "RegisterInstance")
    sim.start()
    assert settled(sim) == seconds

    throttling.times = 0

    assert settled(sim) == IPS


def add_host_pod(sim, name, port):
    add_pod(sim, name, HOST, hostNetwork=True, ports={"http": port})
    sim.advance(10)


def ports(sim):
    found = sim.cloud.instances(EDGE).items()
    return {i: each.attributes["AWS_INSTANCE_PORT"] for i, each in found}


def test_a_host_pod_that_comes_back_under_its_name_leaves_its_neighbour_alone(sim):
    apply_service(sim, target=EDGE, port="http")
    sim.start()
    add_host_pod(sim, "a", 8001)
    sim.cluster.terminate_pod("a")
    sim.advance(10)
    sim.cluster.remove_pod("a")
    add_host_pod(sim, "b", 8002)

    add_host_pod(sim, "a", 8001)

    assert ports(sim) == {HOST: "8002", f"{HOST}-8001": "8001"}


def test_host_pods_keep_their_instances_through_a_mistaken_port(sim):
    apply_service(sim, target=EDGE, port="http")
    sim.start()
    add_host_pod(sim, "a", 8001)
    add_host_pod(sim, "b", 8002)

    apply_service(sim, target=EDGE, port="htp")
    sim.advance(60)

    assert (ports(sim), reason(sim)) == ({HOST: "8001", f"{HOST}-8002": "8002"}, "MissingPort")


def test_a_gate_does_not_wait_for_a_load_balancer(sim):
    apply_service(sim, TO_BALANCER, ingress=[])
    sim.cluster.add_pod("before", IPS[0], gates=[GATE])
    sim.start()
    sim.until(lambda: sim.cluster.gate("before").get("status") == "True", within=10)

    apply_service(sim, TO_BALANCER, ingress=[BALANCER])
    assert settled(sim) == [BALANCER]
    sim.cloud.fault("deny", "*")
    sim.cluster.add_pod("after", IPS[1], gates=[GATE])
    sim.until(lambda: sim.cluster.gate("after").get("status") == "True", within=10)


@pytest.mark.parametrize(
    ("ingress", "why"),
    [(None, "InvalidAnnotation"), ([], "Pending"), (["lb.example.com"], "UnsupportedService")],
)
def test_a_rollout_waits_while_pods_stand_in_for_a_load_balancer(sim, ingress, why):
    add_pods(sim)
    apply_service(sim)
    sim.start()
    assert settled(sim) == IPS
    apply_service(sim, TO_BALANCER, ingress=ingress)
    sim.cluster.add_pod("new", "10.0.0.9", gates=[GATE])
    assert (settled(sim), sim.cluster.gate("new")["reason"]) == (IPS, why)

    apply_service(sim, TO_BALANCER, ingress=[BALANCER])

    assert (settled(sim), sim.cluster.gate("new")["status"]) == ([BALANCER], "True")


def publish_balancer(sim, address, **annotations):
    add_pods(sim)
    apply_service(sim, TO_BALANCER | annotations, ingress=[address])
    sim.start()
    assert settled(sim) == [address]


def test_a_load_balancer_stays_until_the_pods_that_replace_it_are_registered(sim):
    publish_balancer(sim, BALANCER)
    throttling = sim.cloud.fault("throttle", "RegisterInstance")
    apply_service(sim, ingress=[BALANCER])
    assert settled(sim) == [BALANCER]

    throttling.times = 0

    assert settled(sim) == IPS


def test_a_service_that_cannot_hold_pods_keeps_its_load_balancer_until_they_are_elsewhere(sim):
    publish_balancer(sim, name := "lb.example.com")
    apply_service(sim, ingress=[name])
    assert (settled(sim), reason(sim)) == ([name], "UnsupportedService")
    throttling = sim.cloud.fault("throttle", "RegisterInstance")
    apply_service(sim, target=f"{DNS_NAMESPACE}/next", ingress=[name])
    assert settled(sim) == [name]

    throttling.times = 0

    assert (settled(sim, f"{DNS_NAMESPACE}/next"), settled(sim)) == (IPS, [])


def test_protection_keeps_a_load_balancer_for_as_long_as_its_service_has_it(sim):
    publish_balancer(sim, BALANCER, protect="true")
    apply_service(sim, target=None, ingress=[BALANCER])
    assert settled(sim) == [BALANCER]

    apply_service(sim, target=None)

    assert settled(sim) == []


@pytest.mark.parametrize(("record", "address"), [("A", BALANCER), ("AAAA", "fd00::1")])
def test_a_dual_stack_load_balancer_has_the_address_that_the_records_take(sim, record, address):
    sim.cloud.create_service(WEB, record_type=record)
    apply_service(sim, TO_BALANCER, ingress=[BALANCER, "fd00::1"])
    sim.start()
    assert (settled(sim), reason(sim)) == ([address], "Synced")
