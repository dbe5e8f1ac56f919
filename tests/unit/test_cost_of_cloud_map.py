"""A pod's change costs Cloud Map and the gates the same, whatever else there is."""

import pytest

from tests.harness import records
from tests.harness.publishing import Publishing, ip_of
from tests.harness.work import lines_run

FEW, MANY = 10, 100


def one_source(world, count):
    world.source("web")
    for number in range(count):
        world.catalog.put_pod(world.pod(number))


def most_refused(world, count):
    world.cloud.quota = count // 4
    one_source(world, count)


def most_waiting(world, count):
    world.cloud.stalled = {ip_of(number) for number in range(2, count)}
    one_source(world, count)


def many_sources(world, count, service=lambda name: "web"):
    for number, name in enumerate(["web", *(f"s{n}" for n in range(1, count))]):
        world.source(name, service(name))
        world.catalog.put_pod(world.pod(number, name))


def many_services(world, count):
    many_sources(world, count, service=lambda name: name)


def world_of(fill, count, **options):
    world = Publishing(["web", *(f"s{n}" for n in range(1, count))], **options)
    fill(world, count)
    return world


def cost_of(world, change):
    return lines_run(lambda: (world.soon(change), world.advance(4)))


def is_serving(world):
    return world.cloud.healthy["web"].get(ip_of(0), False)


def assert_constant(cost):
    assert cost(MANY) < 1.2 * cost(FEW)


@pytest.mark.parametrize("gated", [False, True], ids=["", "gates"])
@pytest.mark.parametrize("custom_health", [False, True], ids=["", "custom health"])
@pytest.mark.parametrize("fill", [one_source, most_refused, most_waiting, many_sources])
def test_a_pod_that_turns_unready(fill, custom_health, gated):
    def cost(count):
        with world_of(fill, count, custom_health=custom_health, gated=gated) as world:
            world.start()
            assert is_serving(world)
            world.confirmed.clear()
            lines = cost_of(world, world.putting(0, ready=False))
            assert world.confirmed
            assert not is_serving(world)
            return lines

    assert_constant(cost)


@pytest.mark.parametrize("custom_health", [False, True], ids=["", "custom health"])
@pytest.mark.parametrize("fill", [one_source, many_sources, many_services])
def test_a_pod_that_turns_ready_and_has_its_gate_opened(fill, custom_health):
    def cost(count):
        with world_of(fill, count, custom_health=custom_health, gated=True) as world:
            world.catalog.put_pod(world.pod(0, ready=False))
            world.start()
            assert not world.is_gate_open(0)
            lines = cost_of(world, world.putting(0))
            assert is_serving(world)
            assert world.is_gate_open(0)
            return lines

    assert_constant(cost)


def test_a_frozen_source_that_loses_a_pod():
    def cost(count):
        with world_of(one_source, count) as world:
            world.start()
            invalid = records.virtual_node(podSelector={"matchLabels": {"not a key": "x"}})
            cost_of(world, lambda: world.catalog.put_source(*invalid))
            lines = cost_of(world, world.putting(0, ready=False))
            assert len(world.cloud.registered["web"]) == count - 1
            return lines

    assert_constant(cost)


def test_a_node_that_changes():
    def cost(count):
        with world_of(many_services, count) as world:
            world.catalog.put_pod(world.pod(0)._replace(node="alone"))
            world.start()
            lines = cost_of(world, lambda: world.catalog.put_node(records.node("alone", zone="b")))
            assert world.cloud.registered["web"][ip_of(0)]["AVAILABILITY_ZONE"] == "b"
            return lines

    assert_constant(cost)


def test_one_refused_registration_is_retried_for_all_and_the_rest_follow_it_in():
    with world_of(most_refused, MANY) as world:
        world.start()
        world.cloud.calls.clear()
        world.advance(300)
        assert 4 <= world.cloud.calls["register"] <= 6

        world.cloud.quota = MANY
        world.advance(75)
        assert len(world.cloud.registered["web"]) == MANY
        assert world.cloud.calls["register"] <= 6 + MANY - MANY // 4
