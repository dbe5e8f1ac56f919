"""Nodes go quiet under the real node lifecycle controller."""

import re

import pytest

from rollcall.sandbox.kubelet import ZONES
from tests.harness.waiting import eventually


@pytest.fixture
def nodes(cluster):
    yield list(ZONES)
    cluster.set_lost(False)


def test_one_node_lost_and_then_all(space, cluster, operator, nodes):
    ips = {node: space.pod(f"on-{node}", node=node) for node in nodes}
    gate = [{"conditionType": "rollcall.dev/cloud-map-registered"}]
    gated = space.pod("gated", node="node-4", readinessGates=gate)
    space.virtual_node()
    space.wait_for_instances(gated, *ips.values())

    cluster.set_lost(True, "node-4")
    survivors = [ips[node] for node in nodes[:3]]
    space.wait_for_instances(*survivors)
    shown = cluster.rollcall("explain", "on-node-4", "-n", space.name).stdout
    assert re.search("no +Cloud Map .* its Node has been lost", shown)
    audited = "DeregisterInstance .*/on-node-4, .*cause: Node lost"
    eventually(lambda: re.search(audited, operator.log()))

    cluster.set_lost(True)
    eventually(lambda: space.status().get("readyPods"), 0)
    assert "3 instances" in space.wait_for("WithdrawalsHeld")
    assert operator.metric("rollcall_cloud_map_withdrawals_held") == 1
    assert cluster.rollcall("diff", "-n", space.name).stdout.count(" held ") == 3
    space.retarget(serviceName="new")  # which cannot be filled, so the old one must stay
    operator.restart()
    operator.wait_a_while(5)  # longer than --node-loss-delay
    assert set(space.instances()) == set(survivors)

    space.retarget(serviceName="web")
    space.kill("on-node-3")  # a withdrawal for any other cause goes through
    space.wait_for_instances(*survivors[:2])

    cluster.set_lost(False)
    space.wait_for_instances(*survivors[:2], ips["node-4"], gated)
    withdrawn = {
        c["instance"] for c in space.calls("DeregisterInstance") if c["service"].endswith("/web")
    }
    assert withdrawn == {ips["node-4"], gated, ips["node-3"]}
