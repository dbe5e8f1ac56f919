"""A watch that is answered 200 and closed at once, as by a proxy that cannot stream."""

import asyncio
import json
import time

import pytest
from aiohttp import web

from rollcall import identity
from rollcall.clients.kube import Kube, KubeError
from rollcall.model.bodies import LOCAL_INSTANCES, POD
from rollcall.runtime.pacing import backoff
from rollcall.watch import informer, listings
from tests.harness.stub_api import item, until, watching

BOOKMARK = {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "2"}}}
ADDED = {"type": "ADDED", "object": item("added")}
FAILED = {"type": "ERROR", "object": {"code": 500, "message": "broken"}}


@pytest.fixture(autouse=True)
def _any_pause_is_short(monkeypatch):
    """So that a stall of the machine cannot pass for a watch that has lasted."""
    for name in ("clients.kube", "watch.informer", "identity"):
        monkeypatch.setattr(f"rollcall.{name}.SHORT_WATCH", 60)


def closing_after(*events):
    text = "".join(json.dumps(each) + "\n" for each in events)
    return lambda request: web.Response(text=text) if "watch" in request.query else None


def note_waits(monkeypatch, module, *, instead=0.01):
    """Return a list that gets each back-off of a module, which then waits `instead`."""
    waits = []

    def noted(*arguments, **options):
        waits.append(backoff(*arguments, **options))
        return instead

    monkeypatch.setattr(module, "backoff", noted)
    return waits


@pytest.mark.parametrize("events", [[], [BOOKMARK]])
async def test_kopf_backs_off_is_stale_and_follows_by_listing(
    stub_api, monkeypatch, caplog, events
):
    waits = note_waits(monkeypatch, listings)
    stub_api.intercept = closing_after(*events)
    async with Kube.connect(stub_api.kubeconfig()) as kube, watching(kube) as (watcher, seen, _):
        await until(lambda: len(waits) >= 8)
        assert len(stub_api.watches()) <= len(waits) + 1
        assert waits[:8] == pytest.approx([0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30], rel=0.21)
        assert watcher.staleness()
        assert caplog.text.count("accepted and then closed at once") == 1

        stub_api.items = [item("new")]
        await until(lambda: seen == {"new"})

        stub_api.intercept = lambda _: None
        monkeypatch.setattr(informer, "SHORT_WATCH", 0.05)
        await until(lambda: watcher.staleness() is None)


async def test_a_watch_that_fails_at_once_each_time_stays_stale(stub_api, monkeypatch, caplog):
    waits = note_waits(monkeypatch, listings)
    stub_api.intercept = closing_after(FAILED)
    async with Kube.connect(stub_api.kubeconfig()) as kube, watching(kube):
        await until(lambda: len(waits) >= 3)
    assert caplog.text.count("Cannot watch pods") == 1


async def test_a_short_watch_that_brings_a_change_is_resumed(stub_api):
    answers = [closing_after(ADDED)]
    stub_api.intercept = lambda r: answers.pop()(r) if answers and "watch" in r.query else None
    async with Kube.connect(stub_api.kubeconfig()) as kube, watching(kube) as (watcher, seen, _):
        await until(lambda: len(stub_api.watches()) == 2 and seen == {"added"})
        assert watcher.staleness() is None
    assert [each.query["resourceVersion"] for each in stub_api.watches()] == ["1", "2"]


async def test_a_new_leader_does_not_wait_for_the_back_off(stub_api, monkeypatch):
    waits = note_waits(monkeypatch, listings, instead=3600)
    stub_api.intercept = closing_after()
    async with Kube.connect(stub_api.kubeconfig()) as kube, watching(kube) as (watcher, seen, _):
        await until(lambda: waits)
        stub_api.items = [item("new")]
        await asyncio.wait_for(watcher.wait_for_sync(time.monotonic()), 30)
        assert seen == {"new"}


@pytest.mark.parametrize("events", [[], [BOOKMARK]])
async def test_our_own_client_resumes_after_a_change_and_raises_without_one(stub_api, events):
    answers = [closing_after(*events), closing_after(ADDED)]
    stub_api.intercept = lambda request: answers.pop()(request)
    async with Kube.connect(stub_api.kubeconfig()) as kube:
        with pytest.raises(KubeError, match="accepted and then closed at once"):
            _ = [event async for event in kube.watch(POD.path(), "1")]
    assert [each.query["resourceVersion"] for each in stub_api.requests] == ["1", "2"]


async def test_the_identity_client_backs_off_and_says_so(stub_api, monkeypatch, caplog):
    waits = note_waits(monkeypatch, identity)
    stub_api.intercept = closing_after()
    async with identity.Identities(kubeconfig=stub_api.kubeconfig()):
        await until(lambda: len(waits) >= 6)
    assert {each.path for each in stub_api.watches()} == {LOCAL_INSTANCES.path()}
    assert waits[:6] == pytest.approx([0.5, 1, 2, 4, 8, 10], rel=0.21)
    assert "accepted and then closed at once" in caplog.text


def test_each_new_cause_of_one_outage_is_logged_once_up_to_a_limit(caplog):
    pods = informer.Informer(informer.WatchSpec(POD, print, print), None)

    for cause in ("cut", "cut", "no CRD", "cut", None, "cut", *map(str, range(100))):
        pods.report(cause)

    causes = [message.rpartition(". ")[2] for message in caplog.messages if "Cannot" in message]
    assert causes == ["cut", "no CRD", "cut", "0", "1", "2", "3"]
