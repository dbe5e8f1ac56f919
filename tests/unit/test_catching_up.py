"""When a new leader may believe its watch, and when it must list again."""

import asyncio
import time

import pytest
from aiohttp import web

from rollcall.clients.kube import Kube
from rollcall.watch import watcher
from tests.harness.stub_api import item, until, watching


@pytest.fixture
async def kube(stub_api, monkeypatch):
    """Its cluster is at version 50, and has more pods than a page holds."""
    monkeypatch.setattr(watcher, "_PAGE", 1)
    monkeypatch.setattr(watcher, "_PROOF_SECONDS", 1)
    stub_api.items, stub_api.version = [item("a"), item("b")], 50
    async with Kube.connect(stub_api.kubeconfig()) as kube:
        yield kube


async def catch_up(pods):
    async with asyncio.timeout(30):
        await pods.catch_up(time.monotonic(), trusted_since=0)


@pytest.mark.parametrize(("stored", "lists"), [(50, False), (40, True)])
async def test_a_watch_that_is_ahead_of_etcd_proves_nothing(stub_api, kube, stored, lists):
    async with watching(kube) as (pods, seen, _):
        await until(lambda: [each.version for each in pods._informers.values()] == [50])
        stub_api.items, stub_api.version = [item("a")], stored
        await catch_up(pods)
        assert seen == ({"a"} if lists else {"a", "b"})


async def test_after_a_restore_no_watch_is_proof(stub_api, kube):
    async with watching(kube) as (pods, seen, _):
        await until(stub_api.watches)
        pods.distrust()
        await until(lambda: len(stub_api.watches()) == 2 and pods.staleness() is None)
        stub_api.items = [item("a")]
        await catch_up(pods)
        assert seen == {"a"}


@pytest.mark.parametrize("status", [403, 404])
async def test_an_optional_kind_that_is_now_refused_keeps_what_is_known(stub_api, kube, status):
    async with watching(kube, on_unavailable=print) as (pods, seen, _):
        await until(stub_api.watches)
        stub_api.intercept = lambda _: web.json_response({}, status=status)
        await catch_up(pods)
        assert seen == {"a", "b"}


async def test_one_that_was_never_listed_does_not_read_as_empty(stub_api, kube):
    stub_api.intercept = lambda r: web.Response(status=404) if r.path.endswith("/pods") else None
    async with watching(kube, on_unavailable=print) as (pods, _, _):
        await until(pods.staleness)
        assert not pods.synced
