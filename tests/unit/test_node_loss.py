import asyncio
import math

import pytest

from rollcall.catalog.store import Catalog
from rollcall.model.members import resolve
from rollcall.publish.cloudmap.nodeloss import NodeLoss
from tests.harness.records import node, pod

pytestmark = pytest.mark.looptime


def watch(lost, total, threshold=0.55):
    catalog = Catalog()
    for number in range(total):
        catalog.put_node(node(f"n{number}", ready=number >= lost))
    node_loss = NodeLoss(catalog, threshold, delay=12)
    node_loss.reassess()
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
async def test_widespread_means_over_the_threshold_and_at_least_three(
    lost, total, threshold, widespread
):
    assert watch(lost, total, threshold)[1].widespread is widespread


async def test_a_withdrawal_waits_for_other_nodes_to_follow():
    _, node_loss = watch(1, 4)
    stranded = resolve(pod(), node(ready=False))
    assert node_loss.hold(stranded) == 12
    await asyncio.sleep(12)
    assert node_loss.hold(stranded) == 0


async def test_after_a_recovery_kubelets_have_time_to_report():
    catalog, node_loss = watch(3, 3)
    stranded = resolve(pod(), node())
    assert node_loss.hold(stranded) == math.inf
    await asyncio.sleep(600)

    catalog.put_node(node("n0"))

    assert node_loss.reassess()
    assert node_loss.hold(stranded) == 12
