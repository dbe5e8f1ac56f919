"""Real connections to a ClusterSetIP, through real kube-proxy."""

import contextlib
import os
import re
import subprocess

import pytest
import requests

from rollcall.model.bodies import NODE, POD, SERVICE, SERVICE_EXPORT, SERVICE_IMPORT
from rollcall.sandbox.processes import free_ports
from rollcall.sandbox.sandbox import running_sandbox
from rollcall.sandbox.stand_ins import multicluster_crds
from tests.harness.cluster import Cluster
from tests.harness.operator import Operator
from tests.harness.peers import peered, two_sides
from tests.harness.space import Space
from tests.harness.waiting import eventually

# With these it changes no setting of the host's, which a namespace does not cover.
HARMLESS = (
    "--conntrack-max-per-core=0",
    "--conntrack-tcp-timeout-established=0",
    "--conntrack-tcp-timeout-close-wait=0",
    "--oom-score-adj=0",
)


@pytest.fixture
def both(tmp_path):
    with running_sandbox(tmp_path / "east", print) as sandbox:
        cluster = Cluster(sandbox)
        (tmp_path / "west").mkdir()
        with two_sides(cluster, tmp_path / "west") as sides:
            for side in sides:
                side.cluster.add_crds(multicluster_crds())
                side.cluster.install("--set=multicluster.enabled=true")
            with peered(sides, Space(cluster), Operator(cluster, "operator"), "--multicluster"):
                yield sides


def start_kube_proxy(cluster):
    """Return the URL of its metrics."""
    sandbox, own = cluster.sandbox, [{"type": "InternalIP", "address": "192.0.2.1"}]
    cluster.api.patch(NODE.path(name="node-1/status"), {"status": {"addresses": own}})
    metrics, health = (f"127.0.0.1:{port}" for port in free_ports(2))
    command = [os.environ["KUBE_PROXY"], "--proxy-mode=nftables", "--hostname-override=node-1"]
    command += [f"--kubeconfig={sandbox.control_plane.kubeconfig}", *HARMLESS]
    command += [f"--metrics-bind-address={metrics}", f"--healthz-bind-address={health}"]
    sandbox.processes.start("kube-proxy", command)
    return f"http://{metrics}/metrics"


def get(url):
    with requests.Session() as session, contextlib.suppress(requests.RequestException):
        session.trust_env = False
        return session.get(url, timeout=0.5).text
    return "unreachable"


def test_a_cluster_set_ip_leads_to_the_ready_pods_of_the_clusters_that_have_its_port(both, own):
    from tests.harness.traffic import HTTP, Backend  # which looks for free ports on loopback

    east, west = both
    metrics = start_kube_proxy(east.cluster)
    shared, extra = ({"name": n, "port": p, "targetPort": HTTP} for n, p in (("a", 80), ("b", 81)))
    for side, ip, ports in ((east, "198.19.9.1", [shared]), (west, "198.19.9.2", [shared, extra])):
        own(Backend(side.name, side.space.pod("web-0", sandbox={"ips": ip})))
        side.space.service({}, ports=ports)

    def export(side):
        side.space.create(SERVICE_EXPORT, SERVICE_EXPORT.body({"name": "web"}))

    def answerers(port=80):
        return {get(f"http://{address}:{port}/") for _ in range(20)}

    def timed_changes():
        name = "kubeproxy_network_programming_duration_seconds_count"
        return sum(map(int, re.findall(rf"^{name}\S* (\d+)", get(metrics), re.MULTILINE)))

    export(west)
    [address] = eventually(east.resolve)
    eventually(lambda: get(f"http://{address}/"), "west")
    assert answerers() == {"west"}  # the east has such a Service too, but has not exported it

    export(east)
    eventually(answerers, {"east", "west"})
    assert answerers(81) == {"west"}

    before = timed_changes()
    west.space.tell("web-0", unready="true")
    eventually(answerers, {"east"})
    eventually(lambda: timed_changes() > before)  # by the trigger time from the other cluster
    assert get(f"http://{address}:81/") == "unreachable"

    west.space.tell("web-0", unready="false")
    eventually(answerers, {"east", "west"})
    for side in both:
        side.space.patch(SERVICE, "web", spec={"internalTrafficPolicy": "Local"})
    eventually(answerers, {"east"})  # whose pod is on kube-proxy's own Node
    for side in both:
        side.space.patch(
            SERVICE, "web", spec={"internalTrafficPolicy": "Cluster", "sessionAffinity": "ClientIP"}
        )
    east.space.patch(POD, "web-0", metadata={"labels": {"app": "other"}})
    eventually(answerers, {"west"})
    east.space.patch(POD, "web-0", metadata={"labels": {"app": "web"}})
    own(Backend("more", east.space.pod("web-1", sandbox={"ips": "198.19.9.3"})))
    eventually(
        lambda: "198.19.9.3" in subprocess.check_output(["nft", "list", "ruleset"], text=True)
    )
    assert answerers() == {"west"}

    for side in both:
        side.space.delete(SERVICE_EXPORT, "web")
    eventually(lambda: east.space.get(SERVICE_IMPORT, "web"), None)
    eventually(lambda: get(f"http://{address}/"), "unreachable")
