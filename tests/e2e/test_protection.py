"""People's mistakes do not empty a Cloud Map service: make before break, and protection."""

import re

import pytest

from rollcall.model.bodies import CRD, POD, SERVICE, VIRTUAL_NODE
from tests.harness import bodies
from tests.harness.operator import STATE_NAMESPACE
from tests.harness.users import User
from tests.harness.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")

PROTECT = bodies.ours({"protect": "true"})
OF_SERVICE = {"of": SERVICE, "kind": "RollcallReady"}


def select(space, app, name="web"):
    space.patch(VIRTUAL_NODE, name, spec={"podSelector": {"matchLabels": {"app": app}}})


def protected_node(space):
    target = {"namespaceName": space.name, "serviceName": "web"}
    body = bodies.virtual_node("web", target)
    space.create(VIRTUAL_NODE, body | {"metadata": {"name": "web", "annotations": PROTECT}})
    space.wait_for("Synced")


def kept(operator, space):
    return operator.metric("rollcall_protected_instances", namespace=space.name)


def flip_the_selector(space):
    select(space, "red")


def flip_the_labels(space):
    for name, app in (("red", "web"), ("blue", "old")):
        space.patch(POD, name, metadata={"labels": {"app": app}})


def flip_the_backends(space):
    space.annotate_service({"backends": "virtualnode/red"})


@pytest.mark.parametrize("flip", [flip_the_selector, flip_the_labels, flip_the_backends])
def test_blue_stays_until_red_is_confirmed(space, flip):
    blue, red = space.pod("blue"), space.pod("red", {"app": "red"})
    if flip is flip_the_backends:
        space.backend("blue")
        space.backend("red", labels={"app": "red"})
        space.service({"cloud-map": space.name, "backends": "virtualnode/blue"}, selector=None)
    else:
        space.virtual_node()
    space.wait_for_instances(blue)
    space.fault("throttle", operation="RegisterInstance")

    flip(space)

    eventually(lambda: space.writes().count(("RegisterInstance", red)) >= 3)
    assert (list(space.instances()), space.calls("DeregisterInstance")) == ([blue], [])
    space.emulator.heal()
    space.wait_for_instances(red)


def test_a_typo_a_deletion_a_restart_and_the_right_spec_cost_no_write(space, operator, cluster):
    ips = space.pod("web-0"), space.pod("web-1")
    protected_node(space)
    service_id, writes = space.services()["web"]["Id"], space.writes()

    select(space, "wbe")
    assert f"rollcall release virtualnode/web -n {space.name}" in space.wait_for("Protected")
    assert space.condition(kind="CloudMapSynced")["status"] == "False"
    assert eventually(lambda: space.events().get("Protected"))["type"] == "Warning"
    eventually(lambda: kept(operator, space), 2)
    shown = cluster.rollcall("explain", f"{space.name}/web", "-n", space.name).stdout
    assert re.search(rf"{ips[0]} +{space.name}/web-0 +protected", shown), shown
    assert "the nearest label is app=web" in shown
    differences = cluster.rollcall("diff", "-n", space.name)
    assert (differences.returncode, differences.stdout.count("protected")) == (1, 2)

    space.delete(VIRTUAL_NODE, "web")
    eventually(lambda: space.get(VIRTUAL_NODE, "web"), None)
    operator.restart()
    eventually(lambda: kept(operator, space), 2)
    protected_node(space)

    eventually(lambda: kept(operator, space), 0)
    assert (space.writes(), space.services()["web"]["Id"]) == (writes, service_id)
    assert set(space.instances()) == set(ips)


def test_protection_never_holds_a_dead_or_unready_pod_and_release_lets_go(space, operator, cluster):
    _, _, last = (space.pod(f"web-{number}") for number in range(3))
    protected_node(space)
    space.delete(VIRTUAL_NODE, "web")
    eventually(lambda: kept(operator, space), 3)

    space.kill("web-0")
    space.tell("web-1", unready="true")
    space.wait_for_instances(last)

    team = User(space, "editor").bind("edit")
    shown = cluster.rollcall("status", "-n", space.name).stdout
    assert re.search(f"Deleted, but still protected.*\n +virtualnode/web in {space.name}", shown)
    assert "cannot" in team.ask("release", "virtualnode/web", status=1)
    on_call = User(space, "on-call").bind("rollcall-on-call", everywhere=True)
    on_call.bind("rollcall-on-call", "Role", STATE_NAMESPACE)
    assert f"Releasing 1 instance in {space.name}/web" in on_call.ask("release", "rvn/web")
    space.wait_for_instances()
    eventually(lambda: kept(operator, space), 0)
    eventually(lambda: [record["retainedBy"] for record in space.records()], [["*/*/*"]])
    assert "No Cloud Map service has" in on_call.ask("release", "service/none", status=1)


def test_a_wrong_service_name_and_a_removed_block_leave_the_instances(space, cluster):
    ip = space.pod("web-0")
    protected_node(space)

    space.retarget(serviceName="wbe")
    space.wait_for_instances(ip, service="wbe")
    assert f"in {space.name}/web " in space.wait_for("Protected")
    space.retarget(serviceName="web")
    eventually(lambda: f"in {space.name}/wbe " in space.condition().get("message", ""))
    assert cluster.rollcall("release", "virtualnode/web", "-n", space.name).returncode == 0
    space.wait_for_instances(service="wbe")
    space.wait_for("Synced")
    space.retarget()
    space.wait_for("Protected")

    assert list(space.instances()) == [ip]
    space.annotate(VIRTUAL_NODE, "web", bodies.ours({"protect": "false"}))
    space.wait_for_instances()


def test_a_service_that_loses_every_annotation_is_still_protected(space, cluster):
    ip = space.pod("web-0")
    space.service({"cloud-map": space.name, "protect": "true"})
    space.wait_for("Synced", **OF_SERVICE)

    space.annotate_service({"cloud-map": None, "protect": None})

    space.wait_for("Protected", **OF_SERVICE)
    assert list(space.instances()) == [ip]
    for command in (["status"], ["doctor"]):
        assert "Keeping 1 instance" in cluster.rollcall(*command, "-n", space.name).stdout
    shown = cluster.rollcall("explain", "web-0", "-n", space.name).stdout
    assert re.search("yes +Cloud Map .*protected", shown), shown
    space.kill("web-0")
    space.wait_for_instances()


def test_scaling_to_zero_empties_a_protected_service(space):
    space.pod("web-0")
    protected_node(space)

    space.kill("web-0")

    space.wait_for_instances()
    space.wait_for("Synced")


def test_the_default_protects_whatever_does_not_opt_out(space, operator):
    ip = space.pod("web-0")
    operator.restart("--protect-by-default", f"--watch-namespace={space.name}")
    for name, annotations in (("web", {}), ("scratch", {"protect": "false"})):
        space.service({"cloud-map": space.name, **annotations}, name)
        space.wait_for("Synced", name, **OF_SERVICE)
        space.delete(SERVICE, name)

    eventually(lambda: list(space.services()), ["web"])
    eventually(lambda: kept(operator, space), 1)
    assert list(space.instances()) == [ip]


def test_deleting_the_crd_leaves_even_an_unprotected_source_s_instances(space, operator, cluster):
    ip = space.pod("web-0")
    space.virtual_node()
    space.wait_for("Synced")
    writes = space.writes()

    try:
        cluster.kubectl("delete", "crd", "virtualnodes.rollcall.dev", "--timeout=60s")
        eventually(lambda: kept(operator, space), 1)
    finally:
        eventually(lambda: cluster.api.get(CRD.path(name="virtualnodes.rollcall.dev")), None)
        cluster.install()
    space.virtual_node()

    space.wait_for("Synced", timeout=60)
    assert (space.writes(), list(space.instances())) == (writes, [ip])
