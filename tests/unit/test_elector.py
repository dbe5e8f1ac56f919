"""The election's timing, exactly, on a virtual clock. The end-to-end tests use the real Lease."""

import asyncio
import copy
import time
from types import SimpleNamespace

import pytest

from rollcall.clients import elector
from rollcall.clients.kube import KubeError
from rollcall.model.problems import RollcallError
from rollcall.runtime.pacing import now

pytestmark = pytest.mark.looptime


class Replica:
    def __init__(self, server):
        self.server, self.cut_off, self.terms = server, False, []
        self.elector = elector.Elector(self, "default", 15, {})
        self.task = asyncio.create_task(self.elector.run(self.lead))

    async def lead(self, term):
        self.terms.append(term)

    async def get(self, path):
        await asyncio.sleep(3600 if self.cut_off else 0)
        return copy.deepcopy(self.server.lease)

    async def replace(self, path, body):
        if body["metadata"].get("resourceVersion", 0) != self.server.version:
            raise KubeError(409, "conflict")
        self.server.version += 1
        self.server.lease = {
            **body,
            "metadata": {**body["metadata"], "resourceVersion": self.server.version},
        }
        return self.server.lease

    create = replace


@pytest.fixture(params=[0.1, 1.0, 1.9])
async def replicas(request, monkeypatch):
    """A leader and a standby, whose polls are out of step by each of these."""
    clock = SimpleNamespace(monotonic=now, time=lambda: time.time() + now())
    monkeypatch.setattr(elector, "time", clock)

    async def start():
        server = SimpleNamespace(lease=None, version=0)
        both.append(Replica(server))
        await asyncio.sleep(request.param)
        both.append(Replica(server))
        await asyncio.sleep(60.05)
        assert [len(each.terms) for each in both] == [1, 0]
        return both

    both = []
    return start


async def stop(*replicas):
    for each in replicas:
        each.task.cancel()
    await asyncio.wait([each.task for each in replicas])


async def test_after_sigterm_the_standby_leads_within_one_retry_period(replicas):
    leader, standby = await replicas()
    await stop(leader)
    await asyncio.sleep(2)
    assert len(standby.terms) == 1
    await stop(standby)


async def test_after_sigkill_it_leads_within_the_lease_and_one_period_and_never_too_soon(replicas):
    leader, standby = await replicas()
    leader.cut_off = True

    await asyncio.sleep(10)
    with pytest.raises(RollcallError, match="no longer holds"):
        leader.terms[0].check()
    assert standby.terms == []
    await asyncio.sleep(15 + 2 - 10)

    standby.terms[0].check()
    await stop(leader, standby)


def restore(server, holder):
    """Go back to a snapshot whose Lease names this replica, or with None has no Lease."""
    server.version, server.lease = 0, holder and copy.deepcopy(server.lease)
    if holder:
        server.lease["metadata"]["resourceVersion"] = 0
        server.lease["spec"]["holderIdentity"] = holder.elector.identity


@pytest.mark.parametrize("holder", [0, 1, None])
async def test_a_restore_is_noticed_by_both_and_starts_a_new_term_with_no_overlap(replicas, holder):
    both, noticed = await replicas(), []
    for each in both:
        each.elector.restored.subscribe(lambda _, each=each: noticed.append(each))
    [first] = both[0].terms
    restore(both[0].server, None if holder is None else both[holder])

    def live():
        return [term for each in both for term in each.terms if term.deadline > now()]

    for _ in range(200):
        await asyncio.sleep(0.1)
        assert len(live()) <= 1 or holder is None  # as when someone deletes the Lease
    [second] = live()
    assert second is not first
    assert sorted(map(both.index, noticed)) == [0, 1]
    await stop(*both)
