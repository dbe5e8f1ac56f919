"""The sandbox as its users meet it."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from rollcall.model.bodies import POD, conditions_of, is_true
from rollcall.sandbox.sandbox import ROLLCALL
from tests.harness.cluster import ROOT
from tests.harness.waiting import eventually


def children_of(pid):
    return [
        Path("/proc", child)
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    ]


def is_running(process):
    try:
        return (process / "stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.fixture
def up(tmp_path, cluster, request):
    command = [*ROLLCALL, "sandbox", "up", "--dir", tmp_path, *getattr(request, "param", ())]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        yield process
        process.kill()


def test_the_examples_and_the_plugin_work_and_ctrl_c_ends_it_all(up, tmp_path):
    eventually((tmp_path / "env").exists, timeout=90)
    script = f"""set -e; . {tmp_path}/env
        kubectl apply -f examples/; kubectl rollout status deployment/web
        kubectl wait --for=condition=Ready rvn --all
        kubectl rollcall status; kubectl __complete rollcall status --wa"""
    output = subprocess.check_output(["sh", "-c", script], cwd=ROOT, text=True, timeout=90)
    assert "virtualnode/web" in output
    assert "--watch\n" in output
    second = subprocess.run(up.args, capture_output=True, text=True)
    assert "already running" in second.stderr
    children = children_of(up.pid)

    up.send_signal(signal.SIGINT)

    assert up.wait(30) == 0
    assert len(children) >= 7
    assert not any(map(is_running, children))
    assert not (tmp_path / "env").exists()


@pytest.mark.parametrize("up", [["--clusters=2"]], indirect=True)
def test_two_clusters_import_each_other_s_services(up, tmp_path):
    eventually((tmp_path / "env").exists, timeout=120)

    def run(script):
        script = f"set -e; . {tmp_path}/env; {script}"
        return subprocess.check_output(["sh", "-c", script], cwd=ROOT, text=True, timeout=90)

    run("for each in east west; do kubectl --context $each apply -f examples/multicluster/; done")

    listing = "get endpointslices -l multicluster.kubernetes.io/service-name=web"
    addresses = "-o jsonpath={.items[*].endpoints[*].addresses[0]}"
    for context in ("east", "west"):
        script = f"kubectl --context {context} {listing} {addresses}"
        eventually(lambda script=script: len(set(run(script).split())), 4)
    assert "from east, west" in run("rollcall status --context west")


@pytest.mark.parametrize("victim", ["itself", "etcd"])
def test_nothing_outlives_a_sandbox_that_fails(up, victim):
    eventually(lambda: len(children_of(up.pid)) >= 4)
    children = children_of(up.pid)
    [etcd] = eventually(
        lambda: [each for each in children if (each / "comm").read_text() == "etcd\n"]
    )

    os.kill(up.pid if victim == "itself" else int(etcd.name), signal.SIGKILL)

    assert up.wait(30) != 0
    eventually(lambda: any(map(is_running, children)), False)
    assert victim == "itself" or "etcd exited with -9" in up.stderr.read()


def test_the_demo_passes(cluster):
    output = subprocess.check_output([*ROLLCALL, "demo"], text=True, timeout=180)
    assert "All of that was checked" in output


def test_the_kubelet_honours_readiness_gates(space):
    space.pod("gated", readinessGates=[{"conditionType": "example.com/gate"}])
    conditions = conditions_of(space.get(POD, "gated"))
    assert is_true(conditions["ContainersReady"])
    assert conditions["Ready"]["reason"] == "ReadinessGatesNotReady"

    opened = {"status": {"conditions": [{"type": "example.com/gate", "status": "True"}]}}
    space.api.patch(POD.path(space.name, "gated/status"), opened, "strategic-merge-patch")

    eventually(lambda: is_true(conditions_of(space.get(POD, "gated"))["Ready"]))


def test_the_kubelet_keeps_a_pod_serving_through_its_pre_stop_sleep(space):
    for name, seconds in {"long": 29, "short": 1}.items():
        hook = {"preStop": {"sleep": {"seconds": seconds}}}
        space.pod(name, containers=[{"name": "app", "image": "app", "lifecycle": hook}])
        space.delete(POD, name)

    eventually(lambda: space.get(POD, "short"), None)

    assert is_true(conditions_of(space.get(POD, "long"))["Ready"])
