"""Which readiness gates Rollcall writes to, and that a user's mistake opens none."""

from rollcall.model.bodies import POD, SERVICE, conditions_of
from tests.harness.waiting import eventually

GATE = "rollcall.dev/cloud-map-registered"
APP_MESH_GATE = "conditions.appmesh.k8s.aws/aws-cloudmap-healthy"
SUMMARY = {"of": SERVICE, "kind": "RollcallReady"}
TIMEOUT = 3  # seconds, and so renewals of the Lease
OPEN = ("True", "Registered")


def gated_by(*gates):
    return {"readinessGates": [{"conditionType": each} for each in gates]}


def gate(space, pod="web-0", kind=GATE):
    """The gate's status and reason, or None if nothing has written its condition."""
    found = conditions_of(space.get(POD, pod)).get(kind)
    return found and (found["status"], found["reason"])


def test_app_meshs_gate_is_left_alone_unless_one_of_our_sources_selects_the_pod(space, operator):
    space.virtual_node()
    space.service({}, name="plain", selector={"app": "plain"})
    space.wait_for("Synced")

    space.pod("unselected", {"app": "other"}, **gated_by(APP_MESH_GATE))
    space.pod("behind-a-plain-service", {"app": "plain"}, **gated_by(APP_MESH_GATE))
    space.pod("with-both-gates", {"app": "other"}, **gated_by(APP_MESH_GATE, GATE))
    space.pod("selected", **gated_by(APP_MESH_GATE))

    eventually(lambda: gate(space, "selected", APP_MESH_GATE), OPEN)
    eventually(lambda: gate(space, "with-both-gates"), ("False", "NoSource"))
    operator.wait_a_while(0)
    others = "unselected", "behind-a-plain-service", "with-both-gates"
    assert {pod: gate(space, pod, APP_MESH_GATE) for pod in others} == dict.fromkeys(others)


def test_a_restart_does_not_time_out_a_gate_that_waits_on_a_missing_namespace(space, any_operator):
    flag, missing = f"--gate-timeout={TIMEOUT}s", f"{space.name}-missing"
    any_operator.ensure(flag)
    space.virtual_node(cloud_map={"namespaceName": missing})
    space.wait_for("NamespaceNotFound")
    space.pod("web-0", **gated_by(GATE))
    eventually(lambda: gate(space), ("False", "NamespaceNotFound"))
    any_operator.wait_a_while(TIMEOUT)

    any_operator.restart(flag)

    any_operator.wait_a_while()
    eventually(lambda: gate(space), ("False", "NamespaceNotFound"))
    space.emulator.create_namespace(missing)
    eventually(lambda: gate(space), OPEN)


def test_time_spent_with_no_source_does_not_count_towards_the_timeout(space, any_operator):
    any_operator.ensure(f"--gate-timeout={TIMEOUT}s")
    ip = space.pod("web-0", **gated_by(GATE))
    eventually(lambda: gate(space), ("False", "NoSource"))
    any_operator.wait_a_while(TIMEOUT)

    space.virtual_node()

    eventually(lambda: gate(space), OPEN)
    assert list(space.instances()) == [ip]


def test_a_service_that_was_never_valid_is_named_as_what_a_gate_waits_for(space, operator):
    space.service({"cloud-map": space.name, "cloud-map-ttl": "5s"})
    space.wait_for("InvalidAnnotation", **SUMMARY)

    ip = space.pod("web-0", **gated_by(GATE))

    eventually(lambda: gate(space), ("False", "InvalidAnnotation"))
    assert "cloud-map-ttl" in conditions_of(space.get(POD, "web-0"))[GATE]["message"]
    space.annotate_service({"cloud-map-ttl": "5"})
    eventually(lambda: gate(space), OPEN)
    assert list(space.instances()) == [ip]


def test_a_service_that_was_never_valid_keeps_a_gate_shut_though_another_source_has_the_pod(
    space, operator
):
    space.service({"cloud-map": space.name, "cloud-map-ttl": "5s"})
    space.virtual_node("other")
    space.wait_for("InvalidAnnotation", **SUMMARY)

    ip = space.pod("web-0", **gated_by(GATE))

    space.wait_for_instances(ip, service="other")
    operator.wait_a_while()
    eventually(lambda: gate(space), ("False", "InvalidAnnotation"))
    space.annotate_service({"cloud-map-ttl": "5"})
    eventually(lambda: gate(space), OPEN)
    assert list(space.instances()) == [ip]
