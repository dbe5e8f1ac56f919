"""A source with thousands of ports costs in proportion to them."""

import pytest

from rollcall.model.contracts import contract_of, usable_contract_of
from rollcall.model.endpoints import endpoints_of
from rollcall.model.pods import PortRef
from rollcall.model.slices import parse_slice
from rollcall.serve.dns.records import change_between
from rollcall.serve.xds.types import served_types
from tests.harness import records
from tests.harness.work import Counted, lines_run
from tests.harness.world import World

SHARED = {"cloud-map": "apps.internal/shared"}


def ports(count, protocol="TCP", *, by_name=False):
    return [
        {
            "name": Counted(f"p{n}"),
            "port": n,
            "protocol": protocol,
            "targetPort": Counted(f"p{n}") if by_name else n,
        }
        for n in range(1, count + 1)
    ]


def container_ports(count):
    return {f"p{n}": n for n in range(1, count + 1)}


def read_everything(world):
    world.settle()
    types = served_types(world.settings)
    resources = [list(world.cache.of_type(kind.url).resources.values()) for kind in types]
    return resources, [change_between(None, each) for each in world.snapshots.entries.values()]


def udp_range(world, count):
    world.service("web", ports=ports(count, "UDP"))
    world.pod("web-0", "web")


def named_targets(world, count):
    world.service("web", ports=ports(count, by_name=True))
    world.pod("web-0", "web", ports=container_ports(count))


def half_of_them_missing(world, count):
    world.service("web", ports=ports(count, by_name=True), annotations=SHARED)
    world.pod("web-0", "web", ports=container_ports(count // 2))


def as_many_pods(world, count):
    world.service("web", ports=ports(count, "UDP"), clusterIP="None", clusterIPs=[])
    for n in range(count):
        world.pod(f"web-{n}", "web", f"10.0.{n // 256}.{n % 256}")


def as_many_endpoints_in_a_slice(world, count):
    world.service("web", selector=None, ports=ports(count, "UDP"))
    body = {
        "metadata": {"name": "web", "labels": {"kubernetes.io/service-name": "web"}},
        "addressType": "IPv4",
        "ports": ports(count, "UDP"),
        "endpoints": [{"addresses": [f"10.0.{n // 256}.{n % 256}"]} for n in range(count)],
    }
    world.slices.put(parse_slice(records.served(body)))


@pytest.mark.parametrize(
    "fill",
    [udp_range, named_targets, half_of_them_missing, as_many_pods, as_many_endpoints_in_a_slice],
)
def test_serving_a_service_is_linear_in_its_ports(fill):
    def cost(count):
        world = World()
        fill(world, count)
        lines = lines_run(lambda: read_everything(world))
        [publication] = world.snapshots.entries.values()
        assert len(publication.contract.ports) == count
        assert all(publication.backends.values())
        return lines

    assert cost(400) < 11 * cost(40)


def test_a_contract_and_a_slices_ports_are_linear_too():
    def costs(count):
        service, _ = records.service(ports=ports(count, by_name=True))
        member = records.member(ports=container_ports(count))
        return [
            lines_run(lambda: contract_of(service)),
            lines_run(lambda: list(endpoints_of(member, service))),
        ]

    assert all(many < 11 * few for few, many in zip(costs(40), costs(400), strict=True))


def test_a_port_that_is_left_out_as_a_repeat_displaces_no_later_one():
    given = [("a", 80), ("b", 80), ("a", 81), ("b", 81), ("", 82), ("", 83)]
    listeners = [{"name": name, "portMapping": {"port": port}} for name, port in given]
    kept = usable_contract_of(records.virtual_node(listeners=listeners)[0]).ports
    assert [(each.name, each.port.port) for each in kept] == [given[0], *given[3:]]


def test_of_two_container_ports_with_one_name_the_first_counts():
    containers = [{"ports": [{"name": "http", "containerPort": n}]} for n in (80, 81)]
    assert records.pod(containers=containers).port(PortRef("http")) == 80
