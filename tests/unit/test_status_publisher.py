"""How status and finalizer writes are paced, on a virtual clock."""

import asyncio
import contextlib

import pytest

from rollcall.catalog.status import Condition, StatusStore
from rollcall.clients.kube import KubeError
from rollcall.publish.status import StatusPublisher
from rollcall.runtime.pacing import now
from tests.harness.world import World

pytestmark = pytest.mark.looptime


class Kube:
    def __init__(self):
        self.conflicting = True
        self.status = 409
        self.events = []
        self.refused = []
        self.written = []

    async def patch(self, path, patch):
        if self.conflicting:
            self.refused.append(now())
            raise KubeError(self.status, "refused by the test")
        self.written.append(patch)

    async def create(self, path, event):
        self.events.append(event["reason"])
        return {**event, "metadata": {"name": "event"}}


@contextlib.asynccontextmanager
async def publishing(*, needs_finalizer=False):
    world, kube, statuses = World(), Kube(), StatusStore()
    world.node("web")
    synced = Condition("CloudMapSynced", True, "Synced", "", needs_finalizer=needs_finalizer)
    statuses.attach(lambda _: synced)
    task = asyncio.create_task(StatusPublisher(world.state, statuses, kube, 60).run())
    yield world, kube
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("needs_finalizer", [False, True])
async def test_a_lasting_conflict_is_retried_with_back_off_until_it_passes(needs_finalizer):
    async with publishing(needs_finalizer=needs_finalizer) as (_, kube):
        await asyncio.sleep(60)
        assert kube.refused[1] - kube.refused[0] < 0.25
        assert len(kube.refused) <= 12

        kube.conflicting = False
        await asyncio.sleep(20)
        assert "status" in kube.written[-1]


async def test_pod_churn_does_not_speed_up_a_conflicting_write():
    async with publishing() as (world, kube):
        for number in range(100):
            world.pod(f"web-{number}", "web")
            await asyncio.sleep(0.1)
    assert 2 <= len(kube.refused) <= 12


async def test_the_back_off_starts_over_after_a_success():
    async with publishing() as (world, kube):
        await asyncio.sleep(60)
        kube.conflicting = False
        await asyncio.sleep(20)
        kube.conflicting, kube.refused = True, []

        world.pod("web-0", "web")
        await asyncio.sleep(0.5)
        assert len(kube.refused) >= 2


@pytest.mark.parametrize(
    ("status", "refusal"),
    [(0, False), (429, False), (502, False), (503, False), (504, False), (403, True), (500, True)],
)
async def test_a_server_that_is_away_or_overloaded_has_not_refused_a_finalizer(status, refusal):
    async with publishing(needs_finalizer=True) as (_, kube):
        kube.status = status
        await asyncio.sleep(5)
        assert ("FinalizerRefused" in kube.events) == refusal

        kube.conflicting = False
        await asyncio.sleep(20)
        assert any(patch["metadata"].get("finalizers") for patch in kube.written)
