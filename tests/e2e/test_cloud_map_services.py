"""Finding, creating, sharing and deleting Cloud Map services, and whose instances are whose."""

import pytest

from rollcall.model.bodies import VIRTUAL_NODE
from tests.harness.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")


@pytest.mark.parametrize(
    ("create", "extra"),
    [("create_private_dns_namespace", {"Vpc": "vpc-1"}), ("create_public_dns_namespace", {})],
)
def test_a_service_in_a_dns_namespace_is_created_with_records(space, create, extra):
    name, emulator = f"{space.name}.example", space.emulator
    emulator.finish(getattr(emulator.client, create)(Name=name, **extra))
    ip = space.pod("web-0")
    space.virtual_node(cloud_map={"namespaceName": name})

    space.wait_for("Synced")

    assert list(emulator.instances(name, "web")) == [ip]
    assert emulator.services(name)["web"]["DnsConfig"] == {
        "RoutingPolicy": "MULTIVALUE",
        "DnsRecords": [{"Type": "A", "TTL": 10}],
    }


def test_an_existing_service_is_found_past_empty_pages_used_as_it_is_and_kept(space, other_space):
    for number in range(8):
        other_space.create_service(f"filler-{number}")
    service = space.create_service(Description="made by Terraform")
    space.emulator.tune(page_size=2)
    ip = space.pod("web-0")

    space.virtual_node()
    space.wait_for_instances(ip)
    space.kubectl("delete", "rvn", "web")

    eventually(space.records, [])
    assert space.services()["web"]["Id"] == service["Id"]
    assert len(space.calls("CreateService")) == 1
    assert space.instances() == {}


def test_with_create_service_off_it_waits_for_the_service(space):
    ip = space.pod("web-0")
    space.virtual_node(cloud_map={"createService": False})
    assert "told not to create" in space.wait_for("ServiceNotFound")

    space.create_service()

    space.wait_for_instances(ip)


def test_our_service_goes_with_its_last_source_unless_retained(space):
    space.pod("web-0")
    space.virtual_node("first", cloud_map={"serviceName": "shared"})
    space.virtual_node("second", cloud_map={"serviceName": "shared"})
    space.virtual_node("pinned", cloud_map={"deletionPolicy": "Retain"})
    for name in ("first", "second", "pinned"):
        space.wait_for("Synced", name)

    space.kubectl("delete", "rvn", "first")
    assert len(space.instances("shared")) == 1
    space.kubectl("delete", "rvn", "second", "pinned")

    eventually(
        lambda: [(r["serviceName"], r["sources"]) for r in space.records()], [("pinned", [])]
    )
    assert list(space.services()) == ["pinned"]
    assert space.instances("pinned") == {}


def test_an_ip_passes_between_virtual_nodes_in_one_register(space):
    for color in ("blue", "green"):
        options = {"serviceName": "web", "attributes": [{"key": "color", "value": color}]}
        space.virtual_node(color, labels={"color": color}, cloud_map=options)
    ip = space.pod("blue-0", {"color": "blue"})
    space.wait_for_instances(ip)
    before = len(space.writes())

    space.pod("green-0", {"color": "green"}, sandbox={"ips": ip})
    eventually(lambda: space.status("green").get("readyPods"), 1)
    space.kill("blue-0")
    space.kubectl("delete", "rvn", "blue")

    eventually(lambda: space.instances()[ip]["color"], "green")
    assert space.instances()[ip]["rollcall.dev/owner"].endswith("/green")
    assert space.writes()[before:] == [("RegisterInstance", ip)]


@pytest.mark.parametrize("marks", [{}, {"rollcall.dev/cluster-uid": "another-cluster"}])
def test_someone_elses_instance_is_reported_never_touched_and_never_waited_for(space, marks):
    space.virtual_node()
    space.wait_for("Synced")
    # Registered after Rollcall has listed the service, so only a fresh look can tell.
    theirs = {ip: space.register(ip, **marks) for ip in ("198.19.1.1", "198.19.1.2")}
    space.pod("clashing", sandbox={"ips": "198.19.1.1"})
    ours = space.pod("web-0")

    assert "198.19.1.1" in space.wait_for("InstanceClash")
    space.wait_for_instances(ours, *theirs)
    assert space.events()["InstanceClash"]["type"] == "Warning"
    space.kubectl("delete", "rvn", "web", "--timeout=20s")

    eventually(space.records, [])
    assert space.instances() == theirs


def test_a_clash_ends_when_the_other_instance_goes(space):
    space.create_service()
    space.register("198.19.1.3")
    space.pod("web-0", sandbox={"ips": "198.19.1.3"})
    space.virtual_node()
    space.wait_for("InstanceClash")

    space.deregister("198.19.1.3")

    space.wait_for("Synced")
    assert space.instances()["198.19.1.3"]["k8s.io/pod"] == "web-0"


def test_an_instance_that_someone_has_overwritten_is_not_deregistered(space):
    ip = space.pod("web-0")
    space.virtual_node()
    space.wait_for("Synced")
    theirs = space.register(ip, task="ecs")

    space.kill("web-0")

    eventually(lambda: space.status()["cloudMap"]["registeredInstances"], 0)
    assert space.instances() == {ip: theirs}


def test_removing_aws_cloud_map_removes_the_instances_and_the_finalizer(space):
    space.pod("web-0")
    space.virtual_node()
    space.wait_for("Synced")

    space.retarget()

    eventually(lambda: space.get(VIRTUAL_NODE, "web")["metadata"].get("finalizers"), None)
    assert space.instances() == {}
    space.wait_for("Synced")
    assert "cloudMap" not in space.status()


def test_the_old_service_follows_the_pods_until_the_new_one_is_confirmed(space, operator):
    first = space.pod("web-0")
    space.virtual_node()
    space.wait_for("Synced")
    space.fault("fail", service="new", operation="RegisterInstance")

    space.retarget(serviceName="new")
    space.wait_for("CloudMapError")
    operator.restart()
    second = space.pod("web-1")
    space.wait_for_instances(first, second)
    space.kill("web-0")
    space.wait_for_instances(second)

    space.emulator.heal()
    space.wait_for("Synced")
    assert list(space.instances("new")) == [second]
    eventually(lambda: list(space.services()), ["new"])


def test_the_finalizer_holds_until_the_instances_are_gone(space):
    ip = space.pod("web-0")
    space.virtual_node()
    space.wait_for("Synced")
    space.fault("deny", operation="DeregisterInstance")

    space.delete(VIRTUAL_NODE, "web")
    space.wait_for("AccessDenied")
    assert list(space.instances()) == [ip]
    space.emulator.heal()

    eventually(lambda: space.get(VIRTUAL_NODE, "web"), None)
    assert space.instances() == {}


def test_a_service_deleted_by_hand_is_created_again(space):
    space.virtual_node()
    space.wait_for("Synced")
    space.emulator.client.delete_service(Id=space.services()["web"]["Id"])

    space.wait_for_instances(space.pod("web-0"))
