"""When a watch may be resumed, given that etcd may have been restored meanwhile."""

import pytest
from aiohttp import web

from rollcall.clients.kube import Kube
from rollcall.watch import informer, listings, watcher
from tests.harness.stub_api import item, until, watching


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    def settings(specs, original=watcher._kopf_settings):
        found = original(specs)
        found.networking.error_backoffs = (0, 0, 0)
        return found

    monkeypatch.setattr(watcher, "_kopf_settings", settings)
    monkeypatch.setattr(listings, "backoff", lambda *_, **__: 0.01)
    monkeypatch.setattr(informer, "SHORT_WATCH", 0.01)


@pytest.mark.parametrize(("drops", "listed_again"), [(2, False), (8, True)])
async def test_after_an_outage_it_lists_again_but_not_after_a_dropped_connection(
    stub_api, drops, listed_again
):
    def drop(request):
        if "watch" in request.query and len(stub_api.watches()) <= drops:
            stub_api.items = [item("restored")]
            request.transport.abort()
            return web.Response()
        return None

    stub_api.intercept = drop
    async with Kube.connect(stub_api.kubeconfig()) as kube, watching(kube) as (pods, seen, _):
        await until(lambda: len(stub_api.watches()) > drops and pods.staleness() is None)
        assert seen == ({"restored"} if listed_again else set())


async def test_while_the_cache_is_ahead_of_etcd_it_is_stale_and_only_lists(stub_api):
    def cached(request):
        if request.query.get("resourceVersion") == "0":
            return web.json_response({"metadata": {"resourceVersion": "900"}})
        return None

    async with Kube.connect(stub_api.kubeconfig()) as kube, watching(kube) as (pods, seen, _):
        await until(stub_api.watches)
        stub_api.intercept = cached
        pods.distrust()
        await until(pods.staleness)
        stub_api.items = [item("new")]
        await until(lambda: seen == {"new"})
        assert len(stub_api.watches()) == 1

        stub_api.intercept = lambda _: None
        await until(lambda: pods.staleness() is None)
        assert len(stub_api.watches()) == 2
