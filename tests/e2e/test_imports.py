"""Cloud Map services, brought into DNS, xDS and slices."""

import contextlib
import json
import re

import pytest

from rollcall.model.bodies import CLOUD_MAP_IMPORT, SERVICE
from rollcall.sandbox.processes import free_ports
from tests.harness.dns import ask, gist
from tests.harness.proxy import refusal
from tests.harness.waiting import eventually
from tests.harness.xds import EDS, Client, addresses, channel, request, unpacked

DNS, XDS = free_ports(2)
FLAGS = (
    f"--dns-listen=127.0.0.1:{DNS}",
    f"--xds-listen=127.0.0.1:{XDS}",
    "--import-interval=1s",
    "--cloud-map-allow=*={namespace}/web",
    "--import-allow=*={namespace}/ecs*",
    "--import-allow=*=missing/ecs",
)
READY = {"name": "ecs", "of": CLOUD_MAP_IMPORT}
SLICES = {"of": SERVICE, "kind": "EndpointSlicesSynced"}


@pytest.fixture
def importer(any_operator):
    any_operator.ensure(*FLAGS)
    any_operator.wait_until_ready()
    return any_operator


def create_import(space, **spec):
    spec = {"namespaceName": space.name, "serviceName": "ecs", **spec}
    space.create(CLOUD_MAP_IMPORT, CLOUD_MAP_IMPORT.body({"name": "ecs"}, spec=spec))


def register(space, ip, **attributes):
    space.register(ip, "ecs", AWS_INSTANCE_PORT="8080", **attributes)


def resolve(space):
    return gist(ask(DNS, f"ecs.{space.name}.import.cluster.local", tcp=True))


def in_slices(space):
    return {
        endpoint["addresses"][0]: [port["port"] for port in each["ports"]]
        for each in space.slices()
        for endpoint in each["endpoints"] or ()
    }


def test_250_instances_follow_registrations_and_health_into_dns_and_slices(
    space, cluster, importer
):
    service = space.create_service("ecs", HealthCheckCustomConfig={"FailureThreshold": 1})["Id"]
    client, ips = space.emulator.client, {f"198.19.10.{number}" for number in range(1, 251)}
    for ip in ips:
        attributes = {"AWS_INSTANCE_IPV4": ip, "AWS_INSTANCE_PORT": "8080", "stage": "live"}
        client.register_instance(ServiceId=service, InstanceId=ip, Attributes=attributes)
    for unusable in ("169.254.169.254", "127.0.0.1"):
        register(space, unusable, stage="live")
    client.register_instance(ServiceId=service, InstanceId="queue", Attributes={"stage": "live"})
    register(space, "198.19.11.9", stage="canary")

    create_import(space, attributes=[{"key": "stage", "value": "live"}])
    space.service({"backends": "cloudmapimport/ecs"}, selector=None)

    def wait_for(expected):
        eventually(lambda: set(resolve(space)[1]), expected)
        eventually(lambda: in_slices(space), {ip: [8080] for ip in expected})

    wait_for(ips)
    space.wait_for("Synced", **SLICES)
    row = rf"ecs +{space.name}/ecs +250 +3 +Synced"
    eventually(lambda: re.search(row, cluster.rollcall("status", "-n", space.name).stdout))
    shown = cluster.rollcall("status", "-n", space.name).stdout
    assert re.search(r"service/web +250 +0 ", shown)

    def set_health(status):
        request = {"ServiceId": service, "InstanceId": "198.19.10.1", "Status": status}
        client.update_instance_custom_health_status(**request)

    set_health("UNHEALTHY")
    wait_for(ips - {"198.19.10.1"})
    set_health("HEALTHY")
    space.deregister("198.19.10.2", "ecs")
    register(space, "198.19.11.1", stage="live")
    wait_for(ips ^ {"198.19.10.2", "198.19.11.1"})

    space.delete(CLOUD_MAP_IMPORT, "ecs")
    wait_for(set())
    assert "no CloudMapImport ecs" in space.wait_for("BackendNotFound", **SLICES)


def test_ports_are_matched_by_name_beside_the_cluster_s_own_pods(space, importer):
    space.create_service("ecs")
    register(space, "198.19.12.1")
    own = space.pod("web-0")
    register(space, own)
    space.backend()
    create_import(
        space, listeners=[{"name": "http"}, {"name": "admin", "portMapping": {"port": 9901}}]
    )
    ports = [{"name": "http", "port": 80, "targetPort": 3000}, {"name": "other", "port": 81}]

    space.service({"backends": "virtualnode/web, cloudmapimport/ecs"}, selector=None, ports=ports)

    eventually(lambda: in_slices(space), {own: [3000, 81], "198.19.12.1": [8080]})
    assert "no port with the name of other" in space.wait_for("MissingPort", **SLICES)
    names = {f"ecs.{space.name}.import.cluster.local:{port}" for port in ("http", 9901)}
    with contextlib.closing(Client(channel(XDS))) as client:
        found = {
            a for r in client.ask(request(EDS, *names)).resources for a in addresses(unpacked(r))
        }
    assert found == {f"{ip}:{port}" for ip in (own, "198.19.12.1") for port in (8080, 9901)}


def test_a_mistake_is_named_and_a_forbidden_service_is_never_asked_for(space, importer):
    create_import(space, namespaceName="missing")
    space.wait_for("NamespaceNotFound", **READY)
    space.patch(CLOUD_MAP_IMPORT, "ecs", spec={"namespaceName": space.name})
    space.wait_for("ServiceNotFound", **READY)
    space.create_service("secret")
    space.patch(CLOUD_MAP_IMPORT, "ecs", spec={"serviceName": "secret"})
    assert "may not import from" in space.wait_for("Forbidden", **READY)
    assert {call["service"] for call in space.calls("DiscoverInstances")} == {f"{space.name}/ecs"}


def test_one_rule_gives_each_team_its_own_names_and_importing_allows_no_publishing(
    space, other_space, importer
):
    space.create_service("ecs")
    for each in (space, other_space):
        create_import(each, namespaceName=space.name)
        each.virtual_node(cloud_map={"namespaceName": space.name})
    space.virtual_node("ecs")

    space.wait_for("Synced")
    space.wait_for("Synced", **READY)
    assert "may not publish" in space.wait_for("Forbidden", "ecs")
    other_space.wait_for("Forbidden")
    assert "--import-allow" in other_space.wait_for("Forbidden", **READY)


def test_when_aws_fails_the_last_state_stays_and_a_restart_withdraws_nothing(
    space, importer, proxy
):
    space.create_service("ecs")
    register(space, "198.19.13.1")
    create_import(space)
    space.service({"backends": "cloudmapimport/ecs"}, selector=None)
    eventually(lambda: in_slices(space), kept := {"198.19.13.1": [8080]})

    space.fault("error", operation="DiscoverInstances")
    assert "Keeping the last 1 instance" in space.wait_for("Stale", **READY)
    assert (resolve(space)[1], importer.metric("rollcall_imports", state="stale")) == ([*kept], 1)

    importer.restart(*FLAGS)
    space.wait_for("BackendUnknown", **SLICES)
    importer.wait_until_ready()
    assert (resolve(space)[0], in_slices(space)) == ("SERVFAIL", kept)

    # As after an upgrade that left the CRDs alone.
    proxy.intercept = lambda asked: refusal(404) if "cloudmapimports" in asked.path else None
    importer.restart(*FLAGS, KUBECONFIG=proxy.kubeconfig)
    eventually(lambda: "CRD is not installed" in space.wait_for("BackendUnknown", **SLICES))
    assert in_slices(space) == kept

    space.emulator.heal()
    register(space, "198.19.13.2")
    importer.restart(*FLAGS)
    eventually(lambda: len(in_slices(space)), 2)
    space.wait_for("Synced", **READY)


def test_pods_and_other_imports_are_followed_beside_an_import_that_cannot_be_read(space, importer):
    for service, ip in (("ecs", "198.19.14.1"), ("ecs2", "198.19.14.2")):
        space.create_service(service)
        space.register(ip, service, AWS_INSTANCE_PORT="8080")
        spec = {"namespaceName": space.name, "serviceName": service}
        space.create(CLOUD_MAP_IMPORT, CLOUD_MAP_IMPORT.body({"name": service}, spec=spec))
    first = space.pod("web-0")
    space.backend()
    backends = "virtualnode/web, cloudmapimport/ecs, cloudmapimport/ecs2"
    space.service({"backends": backends}, selector=None)
    eventually(lambda: set(in_slices(space)), {first, "198.19.14.1", "198.19.14.2"})

    importer.kill()
    space.patch(CLOUD_MAP_IMPORT, "ecs", spec={"namespaceName": "missing"})
    space.deregister("198.19.14.2", "ecs2")
    second = space.pod("web-1")
    space.kill("web-0")
    importer.launch(*FLAGS)

    eventually(lambda: set(in_slices(space)), {second, "198.19.14.1"})
    assert "cloudmapimport/ecs are unknown" in space.wait_for("BackendUnknown", **SLICES)


def test_doctor_reports_an_import_in_trouble(space, cluster, importer):
    def sources():
        found = json.loads(cluster.rollcall("doctor", "-n", space.name, "-ojson").stdout)
        return next(
            (each["result"], each["message"]) for each in found if each["check"] == "Sources"
        )

    create_import(space)
    space.wait_for("ServiceNotFound", **READY)
    result, message = sources()
    assert result == "failed"
    assert f"cloudmapimport/{space.name}/ecs: There is no Cloud Map service" in message

    space.create_service("ecs")
    space.wait_for("Synced", **READY)
    assert sources()[0] == "warning", "it has no instance yet"
    register(space, "198.19.15.1")
    eventually(sources, ("ok", "1 source, none in trouble."))
