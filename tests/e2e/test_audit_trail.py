"""What the on-call engineer can see: whether a source is empty, and who removed what."""

import json

import pytest

from rollcall.model.bodies import ENDPOINT_SLICE, POD, SERVICE, VIRTUAL_NODE, conditions_of
from rollcall.model.pods import GATE
from tests.harness.waiting import eventually

AVAILABLE = {"kind": "Available"}


@pytest.fixture(autouse=True)
def operator(any_operator):
    any_operator.ensure("--log-format=json")
    return any_operator


def trail(operator, space, output):
    """The operation, pod and cause of each write that has succeeded, in order."""
    lines = map(json.loads, operator.log().splitlines())
    return [
        (line["operation"], line["pod"].rpartition("/")[2], line["cause"])
        for line in lines
        if line.get("output") == output
        and f"/{space.name}/" in line["source"]
        and line["outcome"] == "succeeded"
    ]


def event(space, reason, name="web"):
    """Summaries of one source's writes are at least 30 s apart."""
    return eventually(lambda: space.events(name).get(reason), timeout=60)


def test_each_write_is_logged_with_its_cause_and_summed_up_in_events(space, operator):
    def expect(cloud_map, slices):
        eventually(lambda: trail(operator, space, "cloud-map")[-1], cloud_map)
        eventually(lambda: trail(operator, space, "endpoint-slices")[-1], slices)

    ips = [space.pod(f"web-{number}") for number in range(4)]
    space.virtual_node()
    space.service({"backends": "virtualnode/web"}, "front", selector=None)
    space.wait_for_instances(*ips)
    eventually(
        lambda: trail(operator, space, "endpoint-slices"), [("FillSlice", "", "first filling")]
    )
    assert "published (pod ready): web-" in event(space, "Published")["message"]

    space.kill("web-0")
    gone = "web-0", "pod deleted"
    expect(("DeregisterInstance", *gone), ("RemoveEndpoint", *gone))
    space.tell("web-1", unready="true")
    unready = "web-1", "pod unready"
    expect(("DeregisterInstance", *unready), ("MarkUnready", *unready))
    space.kill("web-1")
    space.patch(POD, "web-2", metadata={"labels": {"app": "other"}})
    relabelled = "web-2", "pod labels changed"
    expect(("DeregisterInstance", *relabelled), ("RemoveEndpoint", *relabelled))
    space.patch(VIRTUAL_NODE, "web", spec={"podSelector": {"matchLabels": {"app": "wbe"}}})
    expect(
        ("DeregisterInstance", "web-3", "selector changed at generation 2"),
        ("RemoveEndpoint", "web-3", "selector of virtualnode/web changed at generation 2"),
    )

    lines = map(json.loads, operator.log().splitlines())
    *_, last = (line for line in lines if line.get("operation") == "DeregisterInstance")
    assert {
        "source": f"virtualnode/{space.name}/web",
        "service": f"{space.name}/web",
        "pod": f"{space.name}/web-3",
        "address": ips[3],
    }.items() <= last.items()


def test_a_deleted_source_and_a_refused_write_are_logged(space, operator):
    ip = space.pod("web-0")
    space.virtual_node()
    space.wait_for_instances(ip)
    space.fault("deny", operation="DeregisterInstance", times=1)

    space.delete(VIRTUAL_NODE, "web")

    ending = [
        ("DeregisterInstance", "web-0", "source deleted"),
        ("DeleteService", "", "last source left"),
    ]
    eventually(lambda: trail(operator, space, "cloud-map")[-2:], ending)
    lines = map(json.loads, operator.log().splitlines())
    [failed] = (line for line in lines if line.get("outcome") == "failed" and ip in line["message"])
    assert (failed["cause"], "DeregisterInstance" in failed["error"]) == ("source deleted", True)
    assert "(source deleted): web-0" in event(space, "Withdrawn")["message"]


def test_resync_repairs_what_was_changed_by_hand_and_calls_it_drift(space, operator, cluster):
    ip = space.pod("web-0")
    space.virtual_node()
    space.service({"backends": "virtualnode/web"}, "front", selector=None)
    space.wait_for("Synced")
    space.wait_for("Synced", "front", of=SERVICE, kind="RollcallReady")
    space.deregister(ip)

    done = cluster.rollcall("resync", "virtualnode/web", "-n", space.name)

    assert (done.returncode, f"Listing {space.name}/web again" in done.stdout) == (0, True)
    repair = "web-0", "drift repaired"
    eventually(lambda: trail(operator, space, "cloud-map")[-1], ("RegisterInstance", *repair))
    [held] = space.slices("front")
    space.patch(ENDPOINT_SLICE, held["metadata"]["name"], endpoints=[])
    eventually(lambda: trail(operator, space, "endpoint-slices")[-1], ("AddEndpoint", *repair))
    assert event(space, "DriftRepaired")["type"] == "Warning"


def endpoints(operator, space, name, state="ready"):
    labels = {"namespace": space.name, "name": name, "state": state}
    return operator.metric("rollcall_source_endpoints", **labels)


def test_available_follows_ready_pods_and_is_no_part_of_ready(space, operator, cluster):
    space.pod("web-0")
    space.backend()
    space.service({"backends": "virtualnode/web"}, "front", selector=None)
    space.service({}, "plain")
    space.wait_for("EndpointsReady", **AVAILABLE)
    space.wait_for("EndpointsReady", "front", of=SERVICE, **AVAILABLE)
    assert [endpoints(operator, space, name) for name in ("web", "front", "plain")] == [1, 1, 0]

    space.tell("web-0", unready="true")

    assert space.wait_for("NoReadyEndpoints", **AVAILABLE) == "None of its pods is ready."
    header, row = (line.split() for line in space.kubectl("get", "rvn").splitlines())
    assert (header[-2], row[-2], header[1], row[1]) == ("AVAILABLE", "False", "READY", "True")
    for name in ("web", "front"):
        assert event(space, "NoReadyEndpoints", name)["type"] == "Warning"
    assert [endpoints(operator, space, "web", state) for state in ("ready", "unready")] == [0, 1]
    assert "with no ready endpoint" in cluster.rollcall("doctor", "-n", space.name).stdout

    space.annotate_service({"backends": None}, "front")
    space.delete(VIRTUAL_NODE, "web")
    eventually(lambda: conditions_of(space.get(SERVICE, "front")), {})
    eventually(lambda: f'namespace="{space.name}"' in operator.metrics(), False)
    assert conditions_of(space.get(SERVICE, "plain")) == {}


def test_a_pod_that_waits_on_its_gate_does_not_make_a_source_available(space):
    space.pod("web-0", readinessGates=[{"conditionType": GATE}])
    space.virtual_node(cloud_map={"namespaceName": "missing"})

    space.wait_for("NamespaceNotFound")

    assert space.condition(**AVAILABLE)["status"] == "False"
    assert "NoReadyEndpoints" not in space.events()
