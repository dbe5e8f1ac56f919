"""The main job: a VirtualNode's registrable pods are in Cloud Map, and its status says so."""

import re
import time

import pytest

from rollcall.model.bodies import NODE, POD, VIRTUAL_NODE
from tests.harness import bodies
from tests.harness.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")


@pytest.mark.core
def test_a_ready_pod_becomes_an_instance_with_its_attributes(space, cluster):
    ip = space.pod("web-0", {"app": "web", "version": "v1", "secret": "x"}, ports={"http": 9000})
    options = {"attributes": [{"key": "color", "value": "blue"}], "podLabels": ["version"]}
    space.virtual_node(port="http", cloud_map=options)

    assert space.wait_for_instances(ip)[ip] == {
        "AWS_INSTANCE_IPV4": ip,
        "AWS_INSTANCE_PORT": "9000",
        "AWS_INIT_HEALTH_STATUS": "HEALTHY",
        "AVAILABILITY_ZONE": "us-east-1a",
        "REGION": "us-east-1",
        "color": "blue",
        "version": "v1",
        "k8s.io/namespace": space.name,
        "k8s.io/pod": "web-0",
        "rollcall.dev/cluster-uid": cluster.uid,
        "rollcall.dev/owner": f"test/virtualnode/{space.name}/web",
    }


def test_ready_waits_for_cloud_map_to_confirm(space):
    ip = space.pod("web-0")
    space.fault("slow", operation="RegisterInstance", seconds=2)
    space.virtual_node()

    space.kubectl("wait", "--for=condition=Ready", "rvn/web")

    assert list(space.instances()) == [ip]
    assert {reason: event["type"] for reason, event in space.events().items()}[
        "Syncing"
    ] == "Normal"
    eventually(lambda: "Synced" in space.events())


@pytest.mark.core
def test_status_counts_the_pods_and_kubectl_shows_it(space):
    space.pod("ready")
    space.pod("unready", sandbox={"unready": "true"})
    space.pod("done", sandbox={"phase": "Succeeded"})
    space.create(POD, bodies.pod("unscheduled", node=None, nodeSelector={"no": "such"}))
    space.virtual_node()
    space.wait_for("Synced")

    status = space.status()
    conditions = status.pop("conditions")
    assert status == {
        "observedGeneration": 1,
        "readyPods": 1,
        "notReadyPods": 1,
        "ignoredPods": 2,
        "cloudMap": {"serviceArn": space.services()["web"]["Arn"], "registeredInstances": 1},
    }
    assert [(c["type"], c["status"]) for c in conditions] == [
        ("CloudMapSynced", "True"),
        ("Ready", "True"),
        ("Available", "True"),
    ]
    assert re.search(r"web +True +Synced +1 +1 +1 +web +True", space.kubectl("get", "rvn"))


@pytest.mark.core
def test_instances_follow_readiness_labels_ip_and_deletion(space):
    space.virtual_node()
    first, second = space.pod("web-0"), space.pod("web-1")
    space.wait_for_instances(first, second)

    space.tell("web-0", unready="true")
    space.wait_for_instances(second)
    space.tell("web-0", unready="false", ips="198.19.0.1")
    space.wait_for_instances("198.19.0.1", second)
    space.patch(POD, "web-1", metadata={"labels": {"app": "other"}})
    space.wait_for_instances("198.19.0.1")
    space.delete(POD, "web-0")
    space.wait_for_instances()

    assert "web" in space.services(), "scaling to zero must not delete the service"
    assert space.wait_for("Synced")


def test_an_evicted_pod_that_keeps_its_ip_is_withdrawn(space):
    space.virtual_node()
    ip = space.pod("web-0")
    space.wait_for_instances(ip)

    space.tell("web-0", phase="Evicted")

    space.wait_for_instances()
    assert space.get(POD, "web-0")["status"]["podIP"] == ip
    eventually(lambda: space.status().get("ignoredPods"), 1)


def test_a_change_of_zone_reaches_the_attributes(space, cluster):
    space.virtual_node()
    ip = space.pod("web-0", node="node-2")
    space.wait_for_instances(ip)

    for zone in ("us-east-1z", "us-east-1b"):
        labels = {"topology.kubernetes.io/zone": zone}
        cluster.api.patch(NODE.path(name="node-2"), {"metadata": {"labels": labels}})
        eventually(lambda: space.instances()[ip]["AVAILABILITY_ZONE"], zone)


def test_a_pod_that_waits_only_on_a_cloud_map_gate_is_registered(space):
    ours = space.pod(
        "ours", readinessGates=[{"conditionType": "rollcall.dev/cloud-map-registered"}]
    )
    space.pod("theirs", readinessGates=[{"conditionType": "example.com/load-balancer"}])
    space.virtual_node()

    space.wait_for("Synced")
    assert list(space.instances()) == [ours]


def test_set_based_empty_and_absent_selectors(space, other_space):
    one, two = space.pod("one", {"tier": "a"}), space.pod("two", {"tier": "b", "canary": "yes"})
    other_space.pod("elsewhere", {"tier": "a"})
    expressions = [
        {"key": "tier", "operator": "In", "values": ["a", "b"]},
        {"key": "canary", "operator": "DoesNotExist"},
    ]
    selectors = {"some": {"matchExpressions": expressions}, "all": {}, "none": None}
    for name, selector in selectors.items():
        space.virtual_node(name, podSelector=selector)
        space.wait_for("Synced", name)

    assert [set(space.instances(name)) for name in selectors] == [{one}, {one, two}, set()]


def test_replacing_one_pod_makes_exactly_two_writes(space, operator):
    old, kept = space.pod("old"), space.pod("kept")
    space.virtual_node()
    space.wait_for("Synced")
    before = len(space.writes())

    new = space.pod("new")
    space.delete(POD, "old")
    space.wait_for_instances(kept, new)
    operator.wait_a_while()

    assert sorted(space.writes()[before:]) == [
        ("DeregisterInstance", old),
        ("RegisterInstance", new),
    ]


def test_250_instances_are_registered_and_listed_over_several_pages(space, operator):
    space.virtual_node()
    for number in range(250):
        space.create(POD, bodies.pod(f"web-{number}", node=f"node-{number % 4 + 1}"))
    eventually(lambda: space.status().get("cloudMap", {}).get("registeredInstances"), 250, 90)
    assert len(space.instances()) == 250

    operator.stop()
    writes, listings = len(space.writes()), len(space.calls("ListInstances"))
    last = max(space.instances().items())
    space.kill(last[1]["k8s.io/pod"])
    operator.start()

    eventually(lambda: space.status()["cloudMap"]["registeredInstances"], 249)
    assert space.writes()[writes:] == [("DeregisterInstance", last[0])]
    assert len(space.calls("ListInstances")) - listings >= 3
    assert writes == 251


def test_a_burst_of_changes_writes_status_about_once_a_second(space, operator, proxy):
    # The operator's own counter would include an earlier test's source that is still draining.
    operator.ensure(KUBECONFIG=proxy.kubeconfig)
    write = ("PATCH", VIRTUAL_NODE.path(space.name, "web/status"))
    space.create(VIRTUAL_NODE, bodies.virtual_node("web"))
    space.wait_for("Synced")
    began = time.monotonic()
    before = proxy.requests.count(write)

    for number in range(40):
        space.create(POD, bodies.pod(f"web-{number}"))
    eventually(lambda: space.status().get("readyPods"), 40)

    writes = proxy.requests.count(write) - before
    # One write at the start of each second, and one more for a request that was slow to arrive.
    assert 1 <= writes <= time.monotonic() - began + 2


def test_a_virtual_node_without_cloud_map_is_ready_and_has_no_finalizer(space):
    space.pod("web-0")
    space.create(VIRTUAL_NODE, bodies.virtual_node("web"))

    space.wait_for("Synced")

    assert [each["type"] for each in space.status()["conditions"]] == ["Ready", "Available"]
    assert "finalizers" not in space.get(VIRTUAL_NODE, "web")["metadata"]
