"""etcd goes back to a snapshot, and resource versions with it."""

import asyncio

import pytest

from rollcall.identity import Identities
from rollcall.model.bodies import NAMESPACE
from rollcall.sandbox import controlplane
from rollcall.sandbox.processes import free_ports
from rollcall.sandbox.sandbox import running_sandbox
from tests.harness.cluster import Cluster
from tests.harness.dns import ask, gist
from tests.harness.etcd import restore, take_snapshot
from tests.harness.operator import Operator
from tests.harness.space import Space
from tests.harness.waiting import eventually

KEPT, LOST, LATER = ADDRESSES = [f"198.19.30.{host}" for host in (1, 2, 3)]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """One of its own, since no other test should inherit the restore."""
    # With etcd's own default. Frequent reports hide that a surviving server's cache is ahead.
    monkeypatch.setattr(controlplane, "PROGRESS_INTERVAL", "10m")
    with running_sandbox(tmp_path, print) as sandbox:
        cluster = Cluster(sandbox)
        # It does not notice a restore, and would call every Node lost.
        sandbox.processes.stop("kube-controller-manager")
        yield cluster


async def test_every_output_follows_whether_or_not_the_api_server_is_restarted(cluster):
    sandbox, space = cluster.sandbox, Space(cluster)
    replicas = {Operator(cluster, f"replica-{port}"): port for port in free_ports(2)}
    for replica, port in replicas.items():
        replica.launch(f"--dns-listen=127.0.0.1:{port}")
    space.virtual_node()
    space.service({"backends": "virtualnode/web"}, selector=None)
    space.pod("kept", sandbox={"ips": KEPT})
    for replica in replicas:
        replica.wait_until_ready()

    def outputs():
        name = f"web.{space.name}.vn.cluster.local"
        return [
            *(set(gist(ask(port, name))[1]) for port in replicas.values()),
            set(space.instances()),
            {e["addresses"][0] for each in space.slices() for e in each["endpoints"] or ()},
            set(filter(identities.lookup, ADDRESSES)),
            space.status().get("readyPods"),
        ]

    def wait_for(*ips):
        eventually(outputs, [*[set(ips)] * 5, len(ips)], 90)

    def stale():
        return [each.metric("rollcall_watch_stale", kind="Pod") for each in replicas]

    def move_on(*ips):
        """Use up more versions than the steps after a restore will, and add a pod."""
        for number in range(300):
            labels = {"step": str(number)}
            cluster.api.patch(NAMESPACE.path(name=space.name), {"metadata": {"labels": labels}})
        space.pod("lost", sandbox={"ips": LOST})
        wait_for(*ips, LOST)
        max(replicas, key=lambda each: each.metric("rollcall_leader")).wait_a_while()

    def steps():
        wait_for(KEPT)
        take_snapshot(sandbox)
        move_on(KEPT)
        sandbox.processes.stop("kube-apiserver")
        restore(sandbox)
        sandbox.control_plane.start_api_server()
        space.pod("later", sandbox={"ips": LATER})
        wait_for(KEPT, LATER)
        eventually(stale, [0, 0])

        move_on(KEPT, LATER)
        restore(sandbox)
        wait_for(KEPT)
        space.kill("kept")
        wait_for()
        assert stale() == [1, 1]
        assert all("Restart every API server" in each.log() for each in replicas)

    kubeconfig = str(sandbox.control_plane.kubeconfig)
    async with Identities(kubeconfig=kubeconfig, poll_interval=0.5) as identities:
        await asyncio.to_thread(steps)
    assert not [each.log() for each in replicas if "Traceback" in each.log()]
