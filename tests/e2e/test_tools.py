"""status, explain, diff, doctor and cleanup."""

import json
import re
import signal
import subprocess

import pytest

from rollcall.model.bodies import LOCAL_INSTANCES, SERVICE, VIRTUAL_NODE
from rollcall.sandbox.sandbox import ROLLCALL
from tests.harness.waiting import eventually


@pytest.fixture
def ask(cluster, space):
    def ask(*arguments, status=0):
        done = cluster.rollcall(*arguments, "-n", space.name)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout) if "-ojson" in arguments else done.stdout + done.stderr

    return ask


def test_status_shows_each_source_and_follows_it(space, cluster, operator, ask):
    space.pod("web-0")
    space.pod("sick", sandbox={"unready": "true"})
    space.virtual_node()
    space.virtual_node("lost", cloud_map={"namespaceName": "missing"})
    space.service({}, name="plain")
    space.service({"backends": "virtualnode/web"}, name="front", selector=None)
    space.wait_for("Synced")
    space.wait_for("NamespaceNotFound", "lost")

    shown = ask("status")

    assert re.search(
        r"service/front +1 +1 +- +Synced\nvirtualnode/lost +1 +1 +NamespaceNotFound +-\n", shown
    )
    assert "There is no Cloud Map namespace missing" in shown
    assert "Not ready: sick" in shown
    assert "plain" not in shown
    assert ask("status", "-ojson")["sources"][2]["readyPods"] == ["web-0"]

    command = [*ROLLCALL, "status", "-A", "--watch"]
    with subprocess.Popen(
        command,
        env=cluster.sandbox.environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as watch:
        next(line for line in watch.stdout if space.name in line)
        space.tell("sick", unready="false")
        next(
            line
            for line in watch.stdout
            if re.search(rf"{space.name} +virtualnode/web +2 +0", line)
        )
        watch.send_signal(signal.SIGINT)
        assert watch.communicate()[1] == ""


def test_explain_says_what_selects_a_pod_what_nearly_does_and_where_it_is(space, operator, ask):
    ip = space.pod("web-0", {"app": "web", "version": "v1"})
    space.pod("sick", sandbox={"unready": "true"})
    space.virtual_node()
    space.service({})
    space.backend("near", labels={"app": "web", "version": "v2"})
    space.backend("far", labels={"app": "db", "version": "v2"})
    space.wait_for("Synced")

    found = ask("explain", "web-0", "-ojson")

    assert [each["source"] for each in found["selectedBy"]] == ["service/web", "virtualnode/web"]
    assert found["nearMisses"] == [
        {"source": "virtualnode/near", "wants": "version=v2", "has": "version=v1"}
    ]
    assert [(each["output"], each["published"]) for each in found["published"]] == [
        ("Cloud Map", True),
        ("EndpointSlices", True),
        ("Identity", True),
    ]
    assert ip in found["published"][0]["detail"]
    shown = ask("explain", "sick")
    assert "Unready: its containers are not ready" in shown
    assert re.search(r"no +EndpointSlices +service/web: listed, but not ready", shown)
    assert "Did you mean web-0?" in ask("explain", "web-O", status=1)


def test_diff_finds_each_kind_of_difference_and_writes_nothing(space, operator, ask):
    space.pod("fine")
    ips = {name: space.pod(name) for name in ("missing", "outdated", "stale", "clash")}
    space.virtual_node()
    space.wait_for("Synced")
    assert ask("diff") == "0 differences in 1 service.\n"
    operator.stop()
    space.deregister(ips["missing"])
    space.register(ips["outdated"], **space.instances()[ips["outdated"]], extra="x")
    space.kill("stale")
    space.register(ips["clash"])
    space.register("198.19.8.1", task="ecs")
    writes = space.writes()

    assert {each["kind"]: each["instance"] for each in ask("diff", "-ojson", status=1)} == ips
    assert space.writes() == writes
    space.fault("deny")
    assert "servicediscovery:ListInstances" in ask("diff", status=2)


@pytest.mark.core
def test_doctor_passes_a_sound_installation_and_gives_each_fault_its_fix(
    space, cluster, operator, ask
):
    def complaints(status):
        return {
            f["check"]: f["message"]
            for f in ask("doctor", "-ojson", status=status)
            if f["result"] != "ok"
        }

    space.virtual_node()
    space.pod("gated", readinessGates=[{"conditionType": "rollcall.dev/cloud-map-registered"}])
    space.wait_for("Synced")
    space.kubectl("wait", "--for=condition=Ready", "pod/gated", "--timeout=30s")
    assert complaints(0) == {}

    space.pod("ungated")
    space.register("198.19.8.2", **{"rollcall.dev/cluster-uid": "another"})
    space.virtual_node("lost", cloud_map={"namespaceName": "missing"})
    space.wait_for("NamespaceNotFound", "lost")
    operator.stop()
    hook = {
        "name": "mpod.appmesh.k8s.aws",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": "https://127.0.0.1:1"},
    }
    webhooks = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
    cluster.api.create(webhooks, {"metadata": {"name": "leftover"}, "webhooks": [hook]})
    cluster.kubectl("delete", "clusterrolebinding", "rollcall-workloads")
    try:
        found = complaints(1)
    finally:
        cluster.api.delete(f"{webhooks}/leftover")
        cluster.install()

    fixes = {
        "Operator": "kubectl -n rollcall-system logs",
        "RBAC": "rollcall-system:rollcall cannot list pods",
        "App Mesh webhooks": "kubectl delete mutatingwebhookconfiguration/leftover",
        "Sources": "create-http-namespace",
        "Readiness gates": "rollcall.dev/cloud-map-registered",
        "Cloud Map access": "no Cloud Map namespace missing",
        "Other clusters": "another (1 instance)",
    }
    assert {check: fixes[check] in message for check, message in found.items()} == dict.fromkeys(
        fixes, True
    )
    keyless = cluster.rollcall("doctor", AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="")
    assert re.search("unknown +AWS credentials .*no valid AWS credentials", keyless.stdout)


@pytest.mark.core
def test_cleanup_refuses_asks_and_then_removes_only_ours(space, cluster, operator):
    ip = space.pod("web-0")
    space.virtual_node()
    space.virtual_node("shared")
    space.service({"backends": "virtualnode/web"}, selector=None)
    for name in ("web", "shared"):
        space.wait_for("Synced", name)
    theirs = {"198.19.8.3": space.register("198.19.8.3", "shared")}
    for options in ([], ["--state-namespace=default"]):
        assert "helm uninstall" in cluster.rollcall("cleanup", "--yes", *options).stderr
    operator.stop()
    unfinished = [{"Name": "STATUS", "Values": ["SUBMITTED", "PENDING"], "Condition": "IN"}]
    unfinished.append({"Name": "TYPE", "Values": ["REGISTER_INSTANCE"], "Condition": "EQ"})
    eventually(
        lambda: space.emulator.listed("list_operations", "Operations", Filters=unfinished), []
    )

    declined = cluster.rollcall("cleanup", stdin="n\n")
    assert re.search(f"deregister +{ip} from {space.name}/web", declined.stdout)
    assert (declined.returncode, len(space.slices())) == (1, 1)

    assert cluster.rollcall("cleanup", "--keep-instances", stdin="y\n").returncode == 0
    assert not space.get(VIRTUAL_NODE, "web")["metadata"].get("finalizers")
    assert "conditions" not in space.get(SERVICE, "web")["status"]
    assert space.slices() == cluster.api.list(LOCAL_INSTANCES.path()) == []
    assert list(space.instances()) == [ip]

    done = cluster.rollcall("cleanup", "--yes")
    assert done.returncode == 0, done.stderr
    assert (list(space.services()), space.instances("shared"), space.records()) == (
        ["shared"],
        theirs,
        [],
    )


def test_cleanup_removes_a_dead_clusters_instances_with_aws_access_alone(space, cluster):
    space.create_service()
    for number, uid in enumerate(["dead", "alive"], 1):
        space.register(f"198.19.8.{number}", **{"rollcall.dev/cluster-uid": uid})

    done = cluster.rollcall("cleanup", "--cluster-uid=dead", "--yes", KUBECONFIG="/dev/null")

    assert done.stdout.endswith("Made 1 change.\n"), done.stderr
    assert re.search(f"deregister +198.19.8.1 from {space.name}/web", done.stdout)
    assert "Could not check whether your kubeconfig points at that cluster" in done.stderr
    eventually(lambda: list(space.instances()), ["198.19.8.2"])
