"""An API server that asks for a request to be sent later."""

import itertools
from collections import Counter
from types import SimpleNamespace

import pytest
from aiohttp import web

from rollcall.clients.kube import Kube, KubeError
from rollcall.clients.overload import obey_retry_after
from rollcall.model.bodies import POD
from rollcall.model.problems import RollcallError
from rollcall.runtime.pacing import now
from tests.harness.stub_api import item, until, watching


def busy(retry_after="0"):
    return web.Response(status=429, text="Too many requests", headers={"Retry-After": retry_after})


async def waits_for(method, status, retry_after):
    """Return the waits between the tries of a request that always gets the same answer."""
    sent = []

    async def send(_):
        sent.append(now())
        headers = {} if retry_after is None else {"Retry-After": retry_after}
        return SimpleNamespace(status=status, headers=headers, release=lambda: None)

    assert (await obey_retry_after(SimpleNamespace(method=method), send)).status == status
    return [later - earlier for earlier, later in itertools.pairwise(sent)]


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("method", "status", "retry_after", "retries", "wait"),
    [
        ("GET", 429, "1", 10, 1),
        ("POST", 429, "1", 10, 1),
        ("GET", 503, "1", 10, 1),
        ("GET", 429, None, 10, 1),
        ("GET", 429, "Fri, 01 Jan 2100 00:00:00 GMT", 10, 1),
        ("GET", 429, "-5", 10, 1),
        ("GET", 429, "3600", 1, 20),
        ("POST", 504, "1", 0, 0),
        ("GET", 503, None, 0, 0),
        ("GET", 403, "1", 0, 0),
        ("GET", 200, "1", 0, 0),
    ],
)
async def test_retry_after_is_obeyed_within_bounds(method, status, retry_after, retries, wait):
    waits = await waits_for(method, status, retry_after)
    assert len(waits) == retries
    assert all(wait - 0.01 <= each <= wait * 1.21 for each in waits)


@pytest.mark.looptime
async def test_the_waits_of_one_request_add_up_to_twenty_seconds_at_most():
    waits = await waits_for("GET", 429, "8")
    assert min(waits[:2]) >= 8
    assert sum(waits) == pytest.approx(20, abs=0.01)


async def test_a_write_is_sent_again_whole(stub_api):
    answers = [busy(), busy()]
    stub_api.intercept = lambda _: answers.pop() if answers else None
    async with Kube.connect(stub_api.kubeconfig()) as kube:
        assert await kube.create(POD.path("shop"), item("web")) == item("web")
    assert len(stub_api.requests) == 3


async def test_lasting_overload_is_named(stub_api):
    stub_api.intercept = lambda _: busy()
    async with Kube.connect(stub_api.kubeconfig()) as kube:
        with pytest.raises(KubeError, match="API server is overloaded"):
            await kube.list(POD)
    assert len(stub_api.requests) == 11


async def test_a_write_is_not_tried_again_once_the_lease_is_lost(stub_api):
    def check_lease(_):
        if len(stub_api.requests) == 2:
            raise RollcallError("NotLeader", "lost")

    stub_api.intercept = lambda _: busy()
    async with Kube.connect(stub_api.kubeconfig()) as kube:
        with pytest.raises(RollcallError, match="lost"):
            await kube.guarded(check_lease).patch(POD.path("shop", "web"), {})
    assert len(stub_api.requests) == 2


async def test_kopf_starts_though_each_request_is_put_off_more_often_than_it_would_try(stub_api):
    tries = Counter()

    def put_off(request):
        tries[request.path_qs] += 1
        return busy() if tries[request.path_qs] <= 6 else None

    stub_api.intercept, stub_api.items = put_off, [item("web")]
    async with Kube.connect(stub_api.kubeconfig()) as kube, watching(kube) as (watcher, seen, _):
        await until(lambda: len(stub_api.watches()) == 7)
        assert (seen, watcher.staleness()) == ({"web"}, None)


async def test_a_watch_that_stays_refused_is_stale_and_resumes_with_no_listing(stub_api, caplog):
    stub_api.intercept = lambda request: busy() if "watch" in request.query else None
    async with Kube.connect(stub_api.kubeconfig()) as kube, watching(kube) as (watcher, _, _):
        await until(watcher.staleness)
        assert "API server is overloaded" in caplog.text

        stub_api.intercept = lambda _: None
        await until(lambda: watcher.staleness() is None)
    assert sum("limit" in each.query for each in stub_api.requests) == 1
