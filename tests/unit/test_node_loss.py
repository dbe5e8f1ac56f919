import math

import pytest

from rollcall.catalog.store import Catalog
from rollcall.model.members import resolve
from rollcall.publish.cloudmap.nodeloss import NodeLoss
from tests.harness.records import condition, node, pod

AS_LOST = [condition("Ready", False), condition("ContainersReady", True)]


def watch(lost, total, threshold=0.55):
    catalog = Catalog()
    for number in range(total):
        catalog.put_node(node(f"n{number}", ready=number >= lost))
    node_loss = NodeLoss(catalog, threshold, delay=12)
    node_loss.reassess(0)
    return catalog, node_loss


@pytest.mark.parametrize(
    ("lost", "total", "threshold", "widespread"),
    [
        (2, 2, 0.55, False),
        (3, 5, 0.55, True),
        (3, 6, 0.55, False),
        (11, 20, 0.55, False),
        (9, 9, 1, False),
    ],
)
def test_widespread_means_over_the_threshold_and_at_least_three(lost, total, threshold, widespread):
    assert watch(lost, total, threshold)[1].widespread is widespread


def test_a_withdrawal_waits_for_other_nodes_to_follow_and_no_longer_for_a_new_label():
    _, node_loss = watch(1, 4)
    assert node_loss.hold(resolve(pod(conditions=AS_LOST), node(ready=False)), 0) == 12
    relabelled = pod(labels={"new": "label"}, conditions=AS_LOST)
    assert node_loss.hold(resolve(relabelled, node(ready=False)), 5) == 12


def test_a_pod_that_is_heard_of_before_its_node_waits_for_it():
    _, node_loss = watch(1, 4)
    assert node_loss.hold(resolve(pod(conditions=AS_LOST), node()), 0) == 1
    assert node_loss.hold(resolve(pod(conditions=AS_LOST), node(ready=False)), 0.5) == 12.5


def test_after_a_recovery_kubelets_have_time_to_report():
    catalog, node_loss = watch(3, 3)
    lost = resolve(pod(conditions=AS_LOST), node())
    assert node_loss.hold(lost, 0) == math.inf

    catalog.put_node(node("n0"))

    assert node_loss.reassess(600)
    assert node_loss.hold(lost, 600) == 612
