"""A kind that can be listed, but that discovery does not show when Kopf looks."""

import pytest
from aiohttp import web

from rollcall.clients.kube import Kube
from rollcall.model.bodies import VIRTUAL_NODE
from rollcall.model.problems import RollcallError
from rollcall.watch import discovery
from tests.harness.stub_api import item, resources, until, watching

VERSION = f"/apis/{VIRTUAL_NODE.api_version}"
pytestmark = pytest.mark.parametrize(
    ("path", "status", "document"),
    [("/apis", 200, {"groups": []}), (VERSION, 404, {}), (VERSION, 200, resources("others"))],
)


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(discovery, "backoff", lambda *_, **__: 0)


def lagging(api, times, path, status, document):
    answers = [web.json_response(document, status=status) for _ in range(times)]
    api.intercept = lambda request: answers.pop() if answers and request.path == path else None


async def test_it_is_watched_once_it_shows(stub_api, path, status, document):
    stub_api.items = [item("web")]
    lagging(stub_api, 3, path, status, document)
    async with (
        Kube.connect(stub_api.kubeconfig()) as kube,
        watching(kube, VIRTUAL_NODE) as (watcher, seen, _),
    ):
        await until(lambda: watcher.synced)
        assert seen == {"web"}


async def test_the_watcher_stops_if_it_never_shows(stub_api, path, status, document):
    lagging(stub_api, 100, path, status, document)
    async with (
        Kube.connect(stub_api.kubeconfig()) as kube,
        watching(kube, VIRTUAL_NODE) as (_, _, task),
    ):
        await until(task.done)
    with pytest.raises(RollcallError, match="discovery does not show virtualnodes"):
        task.result()
