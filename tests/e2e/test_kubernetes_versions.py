"""Rollcall on the oldest Kubernetes that the chart admits. The other files run on the newest."""

import contextlib
from pathlib import Path

import pytest
import yaml

from rollcall.model.bodies import VIRTUAL_NODE
from rollcall.sandbox.programs import KUBERNETES_VERSIONS
from rollcall.sandbox.sandbox import running_sandbox
from tests.harness import bodies
from tests.harness.cluster import CHART, Cluster
from tests.harness.operator import Operator
from tests.harness.space import Space
from tests.harness.waiting import eventually

OLDEST = "1.30"
VALID_PORTS = [1, 80, 65535, "a", "z", "http", "h2c", "8a", "1-a", "a-1", "1-2-a-3", "a" * 15]
VALID_PORTS += ["1" * at + "a" + "1" * (14 - at) for at in range(15)]
INVALID_PORTS = [0, -1, 65536, 80.5, True, ["http"], "", "8080", "1-2", "1" * 15, "a" * 16]
INVALID_PORTS += ["-", "-a", "a-", "a--b", "HTTP", "Http", "a_b", "a.b", "a b", "a\n", "é", "~"]


@pytest.fixture(scope="module")
def oldest(tmp_path_factory):
    with running_sandbox(tmp_path_factory.mktemp("oldest"), print, OLDEST) as sandbox:
        yield Cluster(sandbox)


def test_the_chart_installs_and_pods_are_published_on_the_oldest_version(oldest):
    chart = yaml.safe_load(Path(CHART, "Chart.yaml").read_text())
    assert chart["kubeVersion"] == f">={OLDEST}.0-0"
    assert oldest.api.get("/version")["gitVersion"].startswith(f"v{OLDEST}.")
    operator = Operator(oldest, "operator")
    operator.start()

    with contextlib.closing(Space(oldest)) as space:
        kept, dying = (space.pod(name, ports={"http": 8080}) for name in ("kept", "dying"))
        space.virtual_node(port="http")
        space.service({"backends": "virtualnode/web"}, selector=None)
        assert space.wait_for_instances(kept, dying)[kept]["AWS_INSTANCE_PORT"] == "8080"
        space.wait_for("Synced")

        space.kill("dying")
        space.wait_for_instances(kept)
        eventually(
            lambda: [e["addresses"] for s in space.slices() for e in s["endpoints"]], [[kept]]
        )

        space.kubectl("delete", "rvn", "web", "--timeout=30s")
        eventually(space.services, {})

    operator.stop()
    assert "Traceback" not in operator.log()
    assert "Grant that through RBAC" not in operator.log()


@pytest.mark.core
def test_the_control_plane_has_the_version_that_was_asked_for(cluster, pytestconfig):
    asked = pytestconfig.getoption("--kubernetes-version")
    assert f"1.{cluster.minor}" in ([asked] if asked else KUBERNETES_VERSIONS)


@pytest.mark.parametrize("version", ["oldest", "cluster"])
def test_a_port_is_a_number_in_range_or_a_container_ports_name(version, request):
    api = request.getfixturevalue(version).api

    def is_accepted(port):
        body = bodies.virtual_node("web", listeners=[{"portMapping": {"port": port}}])
        path = VIRTUAL_NODE.path("default")
        return api.create(path, body, params={"dryRun": "All"}, tolerate=[422]) is not None

    assert [port for port in VALID_PORTS if not is_accepted(port)] == []
    assert [port for port in INVALID_PORTS if is_accepted(port)] == []
