"""A service's TTL and its deletion depend on all of its sources, those that have left included."""

import json

import pytest

from rollcall.model.bodies import SERVICE, VIRTUAL_NODE
from tests.harness.namespaces import create_zone, dns_records, namespace_arn
from tests.harness.waiting import eventually

RETAIN = {"deletionPolicy": "Retain"}
SUMMARY = {"of": SERVICE, "kind": "RollcallReady"}


def service_records(space):
    return [record for record in space.records() if "serviceName" in record]


def recorded_sources(space):
    """The names of the sources that are recorded as having business in a service."""
    keys = (key for record in service_records(space) for key in record["sources"])
    return {key.rpartition("/")[2] for key in keys}


def join(space, name, **cloud_map):
    space.virtual_node(name, cloud_map={"serviceName": "web", **cloud_map})
    space.wait_for("Synced", name)


def leave(space, *names):
    for name in names:
        space.delete(VIRTUAL_NODE, name)
    eventually(lambda: not any(space.get(VIRTUAL_NODE, name) for name in names))


def wait_until_left(space, operator):
    """Wait until every source has left, and a service that is to be deleted has had its turn."""
    eventually(lambda: recorded_sources(space), set())
    operator.wait_a_while()


@pytest.fixture
def zone_with_two_spellings(space, operator):
    """The names sort by age, since both sources may be created in the same second."""
    zone = create_zone(space)
    space.pod("web-0")
    join(space, "first", namespaceName=zone, dns={"ttl": 5}, **RETAIN)
    join(space, "second", namespaceName=namespace_arn(space, zone), dns={"ttl": 600})
    return zone


def test_the_oldest_source_sets_the_ttl_however_the_namespace_is_spelt(
    space, operator, zone_with_two_spellings
):
    operator.wait_a_while()

    assert dns_records(space, zone_with_two_spellings) == {"web": [{"Type": "A", "TTL": 5}]}
    assert not space.calls("UpdateService")


@pytest.mark.parametrize("restart", [False, True])
def test_retain_under_one_spelling_keeps_the_service_from_a_source_with_the_other(
    space, operator, zone_with_two_spellings, restart
):
    leave(space, "first")
    eventually(lambda: recorded_sources(space), {"second"})
    if restart:
        operator.restart()

    leave(space, "second")

    wait_until_left(space, operator)
    assert list(space.emulator.services(zone_with_two_spellings)) == ["web"]
    assert space.emulator.instances(zone_with_two_spellings, "web") == {}


@pytest.fixture
def unlistable(space, any_operator):
    """An annotated Service, which no finalizer holds, whose Cloud Map service cannot be listed."""
    any_operator.ensure("--cloud-map-resync=1s")
    space.service({"cloud-map": space.name})
    space.wait_for("Synced", **SUMMARY)
    space.fault("deny", operation="ListInstances")
    space.wait_for("AccessDenied", **SUMMARY)


@pytest.mark.usefixtures("unlistable")
def test_retain_that_is_set_while_listings_fail_keeps_the_service(space, any_operator):
    space.annotate_service({"cloud-map-deletion-policy": "Retain"})
    any_operator.wait_a_while(0)

    space.delete(SERVICE, "web")
    any_operator.wait_a_while(0)
    space.emulator.heal()

    wait_until_left(space, any_operator)
    assert list(space.services()) == ["web"]


@pytest.mark.usefixtures("unlistable")
def test_retain_is_recorded_without_waiting_for_aws(space, any_operator):
    before = service_records(space)

    space.annotate_service({"cloud-map-deletion-policy": "Retain"})

    eventually(lambda: service_records(space) != before)
    any_operator.stop()
    space.delete(SERVICE, "web")
    space.emulator.heal()
    any_operator.start()
    wait_until_left(space, any_operator)
    assert list(space.services()) == ["web"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_retained_service_outlives_a_later_source_with_the_default_policy(
    space, operator, restart
):
    space.pod("web-0")
    join(space, "retaining", **RETAIN)
    retained = space.services()["web"]["Id"]
    leave(space, "retaining")
    wait_until_left(space, operator)
    if restart:
        operator.restart()

    join(space, "later")
    leave(space, "later")

    wait_until_left(space, operator)
    assert [service["Id"] for service in space.services().values()] == [retained]
    assert space.instances() == {}


def test_the_record_does_not_grow_with_each_retaining_source_that_has_left(space, operator):
    def come_and_go(*names):
        for name in names:
            join(space, name, **RETAIN)
        leave(space, *names)
        eventually(lambda: recorded_sources(space), {"staying"})
        return json.dumps(service_records(space))

    join(space, "staying")
    after_one = come_and_go("retaining-1")

    after_four = come_and_go("retaining-2", "retaining-3", "retaining-4")

    assert len(after_four) <= len(after_one)
    leave(space, "staying")
    wait_until_left(space, operator)
    assert list(space.services()) == ["web"]
