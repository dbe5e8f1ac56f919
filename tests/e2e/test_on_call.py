"""The diagnostic commands, run by a team and by an on-call engineer with the chart's roles."""

import contextlib
import re

import pytest

from rollcall.model.bodies import CLOUD_MAP_IMPORT, POD, SERVICE, VIRTUAL_NODE, conditions_of
from rollcall.model.pods import GATE
from rollcall.sandbox.processes import free_ports
from tests.harness.operator import STATE_NAMESPACE
from tests.harness.space import Space
from tests.harness.users import User
from tests.harness.waiting import eventually

DNS, XDS = free_ports(2)
FLAGS = (
    f"--dns-listen=127.0.0.1:{DNS}",
    f"--xds-listen=127.0.0.1:{XDS}",
    "--cloud-map-allow=*=*/ecs*",
)
ALLOW_WEB = "--cloud-map-allow=*=*/web"
SLICES = {"of": SERVICE, "kind": "EndpointSlicesSynced"}


def add_import(space, name, service, **spec):
    spec = {"namespaceName": space.name, "serviceName": service, **spec}
    space.create(CLOUD_MAP_IMPORT, CLOUD_MAP_IMPORT.body({"name": name}, spec=spec))


@pytest.fixture(scope="module")
def scene(cluster, _operator):
    """A namespace with things that work, and one of each mistake. The tests go in order."""
    _operator.ensure(*FLAGS, ALLOW_WEB)
    with contextlib.closing(Space(cluster)) as space:
        space.ip = space.pod("web-0")
        space.pod("orphan", {"app": "db"}, readinessGates=[{"conditionType": GATE}])
        space.virtual_node(export="true")
        space.backend("typo", labels={"app": "wbe"})
        space.create_service("ecs")
        for ip, stage in (("198.19.20.1", "live"), ("198.19.20.2", "live"), ("198.19.20.3", "old")):
            space.register(ip, "ecs", AWS_INSTANCE_PORT="8080", stage=stage)
        add_import(space, "ecs", "ecs", attributes=[{"key": "stage", "value": "live"}])
        add_import(space, "secret", "secret")
        add_import(space, "misspelt", "ecss")
        space.service({"backends": "virtualnode/web, cloudmapimport/ecs"}, "front", selector=None)
        for name in ("secret", "misspelt"):
            space.service({"backends": f"cloudmapimport/{name}"}, name, selector=None)
        space.wait_for("Synced")
        space.wait_for("Synced", "front", **SLICES)
        space.register("198.19.20.4")
        marks = {"rollcall.dev/cluster-uid": "uid", "rollcall.dev/owner": "west/service/shop/web"}
        space.register("198.19.20.5", **marks)
        eventually(lambda: GATE in conditions_of(space.get(POD, "orphan")))
        yield space


@pytest.fixture(scope="module")
def team(scene):
    return User(scene, "viewer").bind("view")


@pytest.fixture(scope="module")
def on_call(scene):
    user = User(scene, "on-call", aws=True).bind("rollcall-on-call", everywhere=True)
    return user.bind("rollcall-on-call", "Role", STATE_NAMESPACE)


@pytest.fixture(autouse=True)
def _check_log(any_operator):
    """That fixture reads the operator's log after each test."""


def published(found):
    return {(each["output"], each["where"]): each["endpoints"] for each in found["published"]}


def test_a_service_behind_a_forbidden_or_misspelt_import_is_not_synced(scene):
    for name, cause in (("secret", "may not import from"), ("misspelt", "no Cloud Map service")):
        assert cause in scene.wait_for("InvalidBackend", name, **SLICES)
        scene.wait_for("InvalidBackend", name, of=SERVICE, kind="RollcallReady")


@pytest.mark.parametrize("role", ["view", "edit", "admin"])
def test_a_team_s_role_covers_its_own_sources_and_nothing_of_other_namespaces(scene, role):
    user = User(scene, role).bind(role)
    for kind in ("virtualnodes.rollcall.dev", "cloudmapimports.rollcall.dev"):
        assert user.may("watch", kind, scene.name)
        assert user.may("create", kind, scene.name) == (role != "view")
        assert not user.may("patch", kind.replace(".", "/status.", 1), scene.name)
        assert not user.may("list", kind, "default")
    assert not user.may("get", "localinstances.rollcall.dev", name="node-1")
    assert not user.may("get", "leases.coordination.k8s.io", STATE_NAMESPACE, "rollcall")
    assert not user.may("get", "configmaps", STATE_NAMESPACE, "rollcall-records-0")


def test_a_team_gets_a_status_with_true_counts_and_what_was_not_checked(scene, team):
    shown = team.ask("status")

    assert re.search(r"service/front +3 +0 +- +Synced", shown)
    assert re.search(r"service/secret +0 +0 +- +InvalidBackend", shown)
    assert re.search(r"virtualnode/web +1 +0 +Synced", shown)
    assert f"orphan in {scene.name}: Waiting for a VirtualNode" in shown
    assert re.search(
        r"Not checked\n +Whether the operator is running.*\n +Whether the Nodes", shown
    )
    assert "No replica is leading" not in shown


def test_a_team_s_doctor_finds_its_faults_and_passes_nothing_unseen(team):
    found = {each["check"]: each["result"] for each in team.json("doctor", status=1)}

    assert found.pop("Waiting pods") in ("warning", "failed")
    assert found.pop("Leftover endpoints") == "ok"
    del found["App Mesh Services"]  # which depends on whether its CRDs are installed
    assert {check: result for check, result in found.items() if result != "unknown"}.items() - {
        ("App Mesh finalizers", "ok")  # unless another test has installed App Mesh's CRDs
    } == {("CRDs", "ok"), ("Sources", "failed"), ("Readiness gates", "warning")}
    assert {"Operator", "RBAC", "Cloud Map access", "Other clusters"} <= found.keys()


def test_a_team_can_explain_a_pod_a_source_and_a_cloud_map_service(scene, team):
    places = {each["output"]: each for each in team.json("explain", "web-0")["published"]}
    assert {output: each["published"] for output, each in places.items()} == {
        "Cloud Map": None,
        "EndpointSlices": True,
        "Identity": None,
    }
    assert "has 1 instance from this source" in places["Cloud Map"]["detail"]

    shown = team.ask("explain", "rvn/typo")
    assert "It wants app=wbe, and the nearest label is app=web, on web-0." in shown
    assert re.search(rf"\? +DNS and xDS +typo.{scene.name}.vn.cluster.local", shown)

    found = team.json("explain", f"{scene.name}/web")
    assert ([each["name"] for each in found["sources"]], found["cloudMap"]) == (["web"], [])
    assert published(found)["EndpointSlices", "service/front"] == 3
    unchecked = {each["subject"] for each in found["unchecked"]}
    assert {"The instances in Cloud Map", "Its sources in other namespaces"} <= unchecked


def test_the_other_commands_tell_a_team_what_it_lacks(scene, team):
    assert "You may not list leases." in team.ask("diff", status=2)
    assert 'cannot patch resource "pods/status"' in team.ask("release-gates", status=1)
    assert "cannot list resource" in team.run("whois", scene.ip, status=2)
    assert 'cannot list resource "leases"' in team.run("xds", "clients", status=1)


def test_on_call_sees_whose_each_instance_is_and_what_each_output_has(scene, on_call):
    scene.deregister(scene.ip)

    shown = on_call.run("explain", f"{scene.name}/web")

    assert re.search(r"198.19.20.4 +- +foreign\n +198.19.20.5 +- +cluster west\n", shown)
    assert re.search(rf"{scene.ip} +- +- +missing: pod web-0", shown)
    assert f"rollcall resync virtualnode/web -n {scene.name}" in shown
    assert re.search(rf"1 +xDS +web.{scene.name}.svc.clusterset.local:8080: 1 from test", shown)
    assert "Not checked" not in shown


def test_on_call_follows_a_service_to_its_backends_and_its_import(scene, on_call):
    found = on_call.json("explain", "service/front")

    assert [each["name"] for each in found["sources"]] == ["front", "web", "ecs"]
    [imported] = (each for each in found["cloudMap"] if each["service"].endswith("/ecs"))
    left_out = {"cloudmapimport/ecs": "it lacks stage=live"}
    assert [each["notImported"] for each in imported["instances"]] == [{}, {}, left_out]
    assert {
        ("EndpointSlices", "service/front"): 3,
        ("xDS", f"front.{scene.name}.svc.cluster.local:80"): 3,
        ("DNS", f"ecs.{scene.name}.import.cluster.local"): 2,
        ("DNS", f"web.{scene.name}.vn.cluster.local"): 1,
    }.items() <= published(found).items()
    assert found["unchecked"] == []


def test_the_on_call_role_covers_every_other_command(scene, on_call):
    findings = on_call.json("doctor", status=1)
    assert [each for each in findings if each["result"] == "unknown"] == []
    assert any(f"{scene.name}/orphan" in each["message"] for each in findings)
    assert "does not exist" in on_call.run("diff", "-n", "no-such-namespace", status=2)
    assert "web-0" in on_call.run("whois", scene.ip)
    assert "orphan released" in on_call.ask("release-gates")

    # The replicas here are on loopback. In a cluster they are asked through the API server.
    assert on_call.may("get", "pods/proxy", STATE_NAMESPACE)
    assert not on_call.may("create", "configmaps", STATE_NAMESPACE)
    for verb in ("get", "patch"):
        assert on_call.may(verb, "configmaps", STATE_NAMESPACE, "rollcall-requests")
    assert not on_call.may("get", "pods/proxy", scene.name)
    assert not on_call.may("patch", "configmaps", STATE_NAMESPACE, "rollcall-records-0")


def test_explain_after_an_allow_rule_is_removed_and_for_a_source_that_is_gone(
    scene, on_call, any_operator
):
    second = scene.pod("web-1")
    eventually(lambda: second in scene.instances())
    any_operator.restart(*FLAGS)
    scene.virtual_node("twin", cloud_map={"serviceName": "web"})
    for name in ("web", "twin"):
        scene.wait_for("Forbidden", name)

    places = on_call.json("explain", "web-1")["published"]
    [place] = (each for each in places if each["output"] == "Cloud Map")
    assert (place["published"], "may not publish to" in place["detail"]) == (True, True)
    assert "may not publish to" in on_call.ask("diff", status=2)

    any_operator.stop()
    scene.force_delete("web")
    eventually(lambda: scene.get(VIRTUAL_NODE, "web"), None)

    found = on_call.json("explain", "virtualnode/web")
    [source], [service] = found["sources"], found["cloudMap"]
    assert (source["gone"], source["cloudMapServices"]) == (True, [f"{scene.name}/web"])
    [ours] = (each for each in service["instances"] if each["id"] == second)
    assert (ours["owner"], ours["pod"]) == ("ours", f"{scene.name}/web-1")
    assert found["advice"][0].startswith("No replica is leading")
