"""Real connections through real kube-proxy, which follows the slices that Rollcall writes."""

import contextlib
import os
import re
import subprocess
import time
from functools import partial

import pytest
import requests

from rollcall.model.bodies import (
    NODE,
    POD,
    SERVICE,
    SERVICE_EXPORT,
    SERVICE_IMPORT,
    changed_at,
    conditions_of,
)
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
def cluster(tmp_path_factory):
    with running_sandbox(tmp_path_factory.mktemp("east"), print) as sandbox:
        yield Cluster(sandbox)


@pytest.fixture
def both(cluster, tmp_path):
    with two_sides(cluster, tmp_path) as sides:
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


def answerers_at(url):
    return {get(url) for _ in range(20)}


def programming(metrics, part):
    """Return the `count` or the `sum` of the delays that kube-proxy took from trigger times."""
    name = f"kubeproxy_network_programming_duration_seconds_{part}"
    return sum(map(float, re.findall(rf"^{name}\S* (\S+)", get(metrics), re.MULTILINE)))


def test_a_service_leads_to_the_ready_pods_of_its_backends_and_each_change_is_timed(cluster, own):
    from tests.harness.traffic import HTTP, Backend  # which looks for free ports on loopback

    metrics, space = start_kube_proxy(cluster), Space(cluster)
    Operator(cluster, "operator").start()
    for name, ip in {"blue": "198.19.9.1", "green": "198.19.9.2"}.items():
        own(Backend(name, space.pod(name, {"app": name}, sandbox={"ips": ip})))
        space.backend(name, labels={"app": name}, port=HTTP)
    backends = {"backends": "virtualnode/blue, virtualnode/green"}
    service = space.service(backends, selector=None, ports=[{"port": 80, "targetPort": HTTP}])
    answerers = partial(answerers_at, f"http://{service['spec']['clusterIP']}/")
    eventually(answerers, {"blue", "green"})

    def changed():
        return changed_at(conditions_of(space.get(POD, "blue"))["Ready"])

    for unready, expected in (("true", {"green"}), ("false", {"blue", "green"})):
        # Times are in whole seconds, and one that is no later than the last counts as none.
        eventually(lambda: time.time() > changed() + 1)
        count, total = (programming(metrics, part) for part in ("count", "sum"))
        space.tell("blue", unready=unready)
        eventually(answerers, expected)
        eventually(lambda: programming(metrics, "count"), count + 1)
        assert 0 < programming(metrics, "sum") - total <= time.time() - changed()

    space.annotate_service({"backends": "virtualnode/blue"})
    eventually(answerers, {"blue"})
    space.kill("blue")
    eventually(lambda: get(answerers.args[0]), "unreachable")
    assert programming(metrics, "count") == count + 1  # neither of those has a trigger time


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
        return answerers_at(f"http://{address}:{port}/")

    timed_changes = partial(programming, metrics, "count")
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
