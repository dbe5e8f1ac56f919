"""Custom health, readiness gates, and the rollouts that they make safe."""

import pytest

from rollcall.model.bodies import POD, conditions_of, is_true
from tests.harness.space import DEPLOYMENT
from tests.harness.waiting import eventually

GATE = "rollcall.dev/cloud-map-registered"
GATED = {"readinessGates": [{"conditionType": GATE}]}
REPORT = "UpdateInstanceCustomHealthStatus"


def gate(space, pod="web-0"):
    return conditions_of(space.get(POD, pod)).get(GATE, {})


def reports(space):
    return [call["instance"] for call in space.calls(REPORT) if call["result"] == "success"]


def test_an_unready_pod_stays_registered_and_health_is_reported_on_change_only(space, operator):
    space.create_service(HealthCheckCustomConfig={})  # the service decides, not the source
    flapping, steady = space.pod("flapping"), space.pod("steady")
    space.pod("never", sandbox={"unready": "true"})
    space.virtual_node()
    space.wait_for("Synced")

    space.tell("flapping", unready="true")
    space.wait_for_instances(steady)
    assert list(space.instances(HealthStatus="UNHEALTHY")) == [flapping]
    operator.restart()
    space.wait_for_listings(1)
    space.tell("flapping", unready="false")
    space.wait_for_instances(flapping, steady)
    assert reports(space) == [flapping, flapping]

    space.retarget(attributes=[{"key": "color", "value": "blue"}])
    space.wait_for("Synced")
    assert sorted(reports(space)[2:]) == sorted([flapping, steady])
    assert len(space.instances(HealthStatus="ALL")) == 2


def test_a_report_that_comes_too_soon_or_fails_holds_up_no_other(space, operator):
    space.virtual_node(cloud_map={"healthCheck": "Custom"})
    space.wait_for("Synced")
    space.emulator.tune(read_lag=0.9)
    failing, early = space.pod("failing"), space.pod("early")
    space.fault("deny", operation=REPORT, instance=failing)
    eventually(lambda: len(space.calls("RegisterInstance")), 2)

    for pod in ("failing", "early"):
        space.tell(pod, unready="true")

    eventually(lambda: list(space.instances(HealthStatus="UNHEALTHY")), [early])
    assert REPORT in space.wait_for("AccessDenied")
    assert len(space.calls("RegisterInstance")) == 2


def test_a_report_whose_reply_is_lost_is_not_taken_for_unsent(space, operator):
    ip = space.pod("web-0")
    space.virtual_node(cloud_map={"healthCheck": "Custom"})
    space.wait_for("Synced")
    space.fault("lose-reply", operation=REPORT)
    space.tell("web-0", unready="true")
    space.wait_for_instances()

    space.tell("web-0", unready="false")

    space.wait_for_instances(ip)


@pytest.mark.core
def test_a_gate_says_what_it_waits_for_and_opens_when_every_service_has_confirmed(space, operator):
    ip = space.pod("web-0", **GATED)
    other = space.pod("ungated")
    ungated = space.get(POD, "ungated")
    eventually(lambda: gate(space).get("reason"), "NoSource")

    space.fault("deny", service="second", operation="RegisterInstance")
    space.service({"cloud-map": f"{space.name}/second"})
    eventually(lambda: gate(space)["reason"], "AccessDenied")
    space.virtual_node()
    space.wait_for_instances(ip, other)
    space.wait_for("Synced")
    assert gate(space)["status"] == "False"
    space.emulator.heal()

    eventually(lambda: is_true(conditions_of(space.get(POD, "web-0"))["Ready"]))
    assert ip in space.instances("second")
    assert space.get(POD, "ungated") == ungated


def test_with_custom_health_the_gate_waits_until_the_instance_is_healthy(space, operator):
    space.virtual_node(cloud_map={"healthCheck": "Custom"})
    space.wait_for("Synced")
    space.emulator.tune(read_lag=0.9)

    ip = space.pod("web-0", **GATED)

    eventually(lambda: is_true(gate(space)))
    assert list(space.instances()) == [ip]


def test_the_timeout_opens_a_gate_for_an_outage_but_not_for_a_mistake(space, any_operator):
    any_operator.ensure("--gate-timeout=2s")
    space.pod("unselected", {"app": "other"}, **GATED)
    space.fault("error")
    space.virtual_node()

    space.pod("web-0", **GATED)

    eventually(lambda: gate(space).get("reason"), "TimedOut")
    assert is_true(gate(space))
    assert not is_true(gate(space, "unselected"))


def test_release_gates_needs_no_operator(space, other_space, any_operator, cluster):
    any_operator.stop()
    for each in (space, other_space):
        each.pod("web-0", **GATED)
    space.pod("ungated")

    done = cluster.rollcall("release-gates", "-n", space.name)

    assert done.stdout == f"{space.name}/web-0 released\nReleased 1 pod in {space.name}.\n"
    eventually(lambda: is_true(conditions_of(space.get(POD, "web-0"))["Ready"]))
    assert gate(other_space) == {}


@pytest.mark.parametrize("health_check", ["None", "Custom"])
@pytest.mark.core
def test_a_gated_rollout_never_leaves_callers_short_or_misled(space, operator, health_check):
    space.emulator.tune(operation_delay=1)
    container = {"name": "app", "image": "app", "lifecycle": {"preStop": {"sleep": {"seconds": 5}}}}
    space.virtual_node(cloud_map={"healthCheck": health_check})
    space.deployment(20, containers=[container], **GATED)  # by default 25% may be unavailable
    space.kubectl("rollout", "status", "deployment/web", "--timeout=60s")
    old, sizes = set(space.instances()), []

    def poll():
        pods = space.api.list(POD.path(space.name))
        finished = seen - {
            p["status"].get("podIP") for p in pods if p["status"]["phase"] == "Running"
        }
        found = set(space.instances())
        assert not found & finished
        seen.update(p["status"]["podIP"] for p in pods if p["status"]["phase"] == "Running")
        sizes.append(len(found))
        return len(pods) == 20 and len(found) == 20 and not found & old

    seen = set()
    space.patch(DEPLOYMENT, "web", spec={"template": {"metadata": {"labels": {"version": "v2"}}}})
    eventually(poll, timeout=90)

    assert len(old) == 20
    assert min(sizes) >= 15
