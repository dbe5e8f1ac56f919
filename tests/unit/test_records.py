"""Room in the records, their migration from format 1, and the last valid annotations."""

import asyncio
import contextlib
import itertools
import math

import pytest

from rollcall.catalog.store import Catalog
from rollcall.clients.installation import Installation
from rollcall.model.problems import RollcallError
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap.ownership import Adoption
from rollcall.publish.cloudmap.record import DEPARTED
from rollcall.publish.last_valid import LastValidKeeper, LastValidReader
from rollcall.publish.records import room
from rollcall.publish.records.room import CAPACITY, NoRoomError, Room
from tests.harness import format_1
from tests.harness.config_maps import CLUSTER_UID, ConfigMaps, record, save
from tests.harness.records import service

pytestmark = pytest.mark.looptime


def fill(shared, namespace):
    """Take all the room that a namespace is allowed, and return how much that was."""
    with contextlib.suppress(NoRoomError):
        for number in itertools.count():
            shared.check(f"{namespace}{number}", namespace, 1000)
            shared.charge(f"{namespace}{number}", namespace, 1000)
    return number * 1000


def test_a_namespace_can_take_a_fifth_of_the_room_that_it_finds():
    shared = Room()
    assert fill(shared, "a") == pytest.approx(CAPACITY / 5, abs=1000)
    assert fill(shared, "b") == pytest.approx(CAPACITY * 4 / 25, abs=1000)


def test_a_namespace_that_is_over_its_share_can_still_rewrite_shrink_and_make_room():
    shared = Room()
    fill(shared, "a")
    fill(shared, "b")

    shared.check("a0", "a", 1000)
    shared.check("a0", "a", 10)
    with pytest.raises(NoRoomError, match="The namespace a has used its share"):
        shared.check("a0", "a", 1001)
    for number in range(100):
        shared.release(f"a{number}")
    shared.check("a0", "a", 1001)


def test_a_shared_record_is_charged_to_the_namespace_that_has_the_most_room():
    shared = Room()
    fill(shared, "a")
    assert shared.payer("a0", ["a", "b"]) == "b"
    assert shared.payer("a0", []) == "a"


async def test_a_record_that_is_too_large_is_refused_and_the_stored_one_stays():
    kube = ConfigMaps()
    records = await kube.service_records()
    await save(records, small := record("web", "shop"))

    with pytest.raises(NoRoomError, match="larger than 192 KiB"):
        await save(records, record("web", "shop", sources=3000))

    assert (await kube.service_records()).known == {small.target: small}


def in_format_1(kube, *records):
    scope = {"clusterUID": CLUSTER_UID, "region": "us-east-1"}
    kube.data[format_1.NAME] = format_1.data_of(scope | each.to_json() for each in records)


async def migrate(kube):
    """Save what the controller would, which is each record that was found in format 1."""
    records = await kube.service_records()
    for each in [each for each in records.known.values() if not each.migrated]:
        await save(records, each._replace(migrated=True))


@pytest.mark.parametrize("writes", range(6))
async def test_a_migration_that_is_cut_short_loses_nothing_and_is_finished_later(writes):
    kube, heir = ConfigMaps(), SourceKey("appmesh-virtualnode", "shop", "web")
    stored = [
        record("plain", "shop", service_id=""),
        record("kept", service_id="", retained_by=frozenset({DEPARTED})),
        record("mesh", "shop", service_id="", adopted={"10.0.0.1": Adoption(heir, "shop/web-0")}),
    ]
    in_format_1(kube, *stored)

    kube.writes_left = writes
    with pytest.raises(RollcallError, match="Cannot write the ConfigMap"):
        await migrate(kube)
    found = (await kube.service_records()).known.values()
    assert sorted(each._replace(migrated=True) for each in found) == sorted(stored)

    kube.writes_left = math.inf
    await migrate(kube)
    assert sorted((await kube.service_records()).known.values()) == sorted(stored)
    assert kube.data[format_1.NAME] == {}


async def test_after_a_rollback_what_either_release_recorded_counts():
    kube = ConfigMaps()
    newer = record("web", "shop", retained_by=frozenset({DEPARTED}))
    await save(await kube.service_records(), newer)
    in_format_1(kube, older := record("web", "lab"))

    [found] = (await kube.service_records()).known.values()

    assert found.sources.keys() == newer.sources.keys() | older.sources.keys()
    assert (found.retained_by, found.service_id) == ({DEPARTED}, newer.service_id)


@contextlib.asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0.1)
    yield
    assert not task.done()
    task.cancel()


def annotate(catalog, ttl, **others):
    annotations = {"cloud-map": "shop.internal", "cloud-map-ttl": ttl, **others}
    catalog.put_source(*service(annotations=annotations))


def ttl_in(catalog):
    [entry] = catalog.entries.values()
    return entry.source.cloud_map and entry.source.cloud_map.ttl


async def leading(kube, catalog):
    await LastValidKeeper(catalog, await kube.store(), CLUSTER_UID).run()


async def test_format_1_has_a_copy_of_annotations_only_while_they_stand_in_for_a_mistake():
    kube, catalog = ConfigMaps(), Catalog()
    async with running(leading(kube, catalog)):
        for ttl, versions in ("5", [2]), ("soon", [1, 2]), ("7", [2]):
            annotate(catalog, ttl)
            await asyncio.sleep(1)
            assert sorted(each["version"] for each in kube.records()) == versions


async def test_annotations_that_have_no_room_do_not_leave_older_ones_to_come_back(monkeypatch):
    kube, catalog = ConfigMaps(), Catalog()
    annotate(catalog, "5")
    async with running(leading(kube, catalog)):
        assert kube.records()
        monkeypatch.setattr(room, "_SHARE_OF_FREE_ROOM", 0)
        annotate(catalog, "500")
        await asyncio.sleep(1)
        assert kube.records() == []


@pytest.mark.parametrize(("is_leading", "ttl"), [(False, 7), (True, 5)])
async def test_a_standby_that_missed_the_last_valid_edit_goes_by_the_record(is_leading, ttl):
    kube, leader, replica = ConfigMaps(), Catalog(), Catalog()
    installation = Installation(CLUSTER_UID, "test", "state")
    reader = LastValidReader(replica, kube, installation, lambda: is_leading)
    annotate(replica, "5")

    async with running(leading(kube, leader)), running(reader.run(lambda: asyncio.sleep(0))):
        annotate(leader, "7")
        annotate(leader, "soon")
        annotate(replica, "soon")
        await asyncio.sleep(3)

    assert ttl_in(replica) == ttl
