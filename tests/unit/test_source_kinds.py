"""A source kind takes one implementation and its registration."""

import asyncio
import contextlib

import pytest

from rollcall.catalog.status import Condition, StatusStore
from rollcall.clients.installation import Installation
from rollcall.diagnose.cleanup import plan_for_cluster
from rollcall.diagnose.overview import overview
from rollcall.diagnose.permissions import needed_permissions
from rollcall.diagnose.survey import Operator, Survey
from rollcall.model import outputs
from rollcall.model.bodies import Kind, conditions_of
from rollcall.model.cloudmap import CloudMapSpec, Target
from rollcall.model.kinds import SOURCE_KINDS
from rollcall.model.source_kind import SourceKind, StatusShape
from rollcall.model.sources import Source, SourceKey, identify, specified
from rollcall.publish.identity.holders import Holders
from rollcall.publish.status import StatusPublisher
from rollcall.watch.handlers import watch_specs
from tests.harness import records
from tests.harness.world import World

TOY = Kind("Toy", "example.com/v1", "toys")
KEY = SourceKey("toy", "shop", "yoyo")


def parse_toy(body):
    spec = CloudMapSpec(target=Target("shop.internal", "toys"), port=None)
    return specified(Source(**identify("toy", body)), body["spec"], lambda: spec)


TOYS = SourceKind(
    name="toy",
    api=TOY,
    parse=parse_toy,
    outputs=(outputs.CLOUD_MAP, outputs.NAMES, outputs.EXPORT),
    status=StatusShape(summary="Playable", pod_counts=True),
    finalizer="example.com/toy",
    is_backend=True,
    subdomain="toy",
    identity_field="toys",
)


@pytest.fixture
def world(monkeypatch):
    """Has a toy that arrived through its watch, and a pod that the toy selects."""
    monkeypatch.setitem(SOURCE_KINDS, TOYS.name, TOYS)
    world = World()
    [watch] = (s for s in watch_specs(world.settings, world.state, "home") if s.kind == TOY)
    selector = {"matchLabels": {"app": "toy"}}
    watch.put(records.served(TOY.body({"name": "yoyo"}, spec={"podSelector": selector})))
    world.pod("toy-0", "toy")
    return world


def operator_of(world):
    return Operator(None, world.settings, Installation("uid", "here", "home"), None)


def test_a_new_kind_is_in_scope_and_has_its_own_name(world):
    assert world.catalog.scope.covers(KEY)
    [backend] = world.snapshots.publish().changed[KEY].backends["yoyo.shop.toy.cluster.local"]
    assert backend.ips == (world.ips["toy-0"],)


def test_a_new_kind_can_be_a_backend_and_is_in_identity_tables(world):
    world.service("front", selector=None, annotations={"backends": "toy/yoyo"})
    holders = Holders(world.catalog)
    holders.update("toy-0")
    [entry] = holders.instances("node-1").values()
    assert (entry["toys"], entry["services"]) == (["yoyo"], ["front"])


def test_the_permissions_of_a_new_kind_are_checked(world):
    needed = {str(need) for need in needed_permissions(world.settings, "home")}
    assert {"list toys", "watch toys", "patch toys", "patch toys/status"} <= needed


def test_the_status_command_shows_a_new_kind(world):
    [shown] = overview(Survey(None, operator_of(world), world.catalog, None))["sources"]
    assert (shown["kind"], shown["readyPods"]) == ("toy", ["toy-0"])
    assert shown["outputs"]["cloudMap"]["reason"] == "Pending"


async def test_cleanup_frees_a_new_kind(world):
    metadata = {"name": "yoyo", "namespace": "shop", "finalizers": ["example.com/toy"]}

    class Kube:
        async def patch(self, *_):
            pytest.fail("planning must write nothing")

        async def get(self, path, **_):
            return {} if path == TOY.path() else None

        async def list(self, kind, namespace):
            return [TOY.body(metadata, status={"readyPods": 1})], "1"

    actions = await plan_for_cluster(Kube(), operator_of(world))
    assert [(action.verb, action.subject) for action in actions] == [
        ("free the finalizer of", "toy/shop/yoyo"),
        ("clear the status of", "toy/shop/yoyo"),
    ]


async def test_a_new_kind_gets_its_finalizer_and_its_status(world):
    patches, posted = {}, asyncio.Event()

    class Kube:
        async def patch(self, path, patch):
            patches[path] = patch

        async def create(self, path, event):
            posted.set()
            return {**event, "metadata": {"name": "event"}}

    statuses = StatusStore()
    statuses.attach(lambda _: Condition("CloudMapSynced", True, "Synced", "", needs_finalizer=True))
    running = asyncio.create_task(StatusPublisher(world.state, statuses, Kube(), 60).run())
    await asyncio.wait_for(posted.wait(), 30)
    running.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await running

    path = "/apis/example.com/v1/namespaces/shop/toys/yoyo"
    assert patches[path]["metadata"]["finalizers"] == ["example.com/toy"]
    assert patches[f"{path}/status"]["status"]["readyPods"] == 1
    assert conditions_of(patches[f"{path}/status"])["Playable"]["status"] == "True"
