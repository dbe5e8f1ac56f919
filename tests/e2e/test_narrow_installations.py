"""Cloud Map, for installations that watch only some namespaces."""

import contextlib

import pytest

from tests.harness.installation import Installation
from tests.harness.namespaces import create_zone, dns_records
from tests.harness.waiting import eventually


@pytest.fixture
def installation(any_operator, space):
    with contextlib.closing(Installation(any_operator, space)) as installation:
        yield installation


@pytest.fixture
def other_installation(standby, other_space):
    with contextlib.closing(Installation(standby, other_space)) as installation:
        yield installation


def test_a_service_whose_records_depend_on_the_address_family_waits_for_a_pods_ip(
    space, installation
):
    installation.restart()  # the chart's pods, which have IPv4 addresses, are out of its sight
    zone = create_zone(space)

    space.virtual_node(cloud_map={"namespaceName": zone})
    space.virtual_node(
        "explicit", cloud_map={"namespaceName": zone, "dns": {"recordTypes": ["AAAA"]}}
    )
    space.virtual_node("without-dns")

    for name in ("explicit", "without-dns"):
        space.wait_for("Synced", name)
    installation.operator.wait_a_while(0)
    assert dns_records(space, zone).get("web") is None

    ip = space.pod("web-0", sandbox={"ips": "IPv6"})

    eventually(lambda: list(space.emulator.instances(zone, "web")), [ip])
    assert dns_records(space, zone)["web"] == [{"Type": "AAAA", "TTL": 10}]
    space.wait_for("Synced")


def test_a_service_that_two_installations_share_goes_with_the_last_source_of_either(
    space, other_space, installation, other_installation
):
    for each in (installation, other_installation):
        each.restart("--cloud-map-resync=1s")
    first, second = space.pod("web-0"), other_space.pod("web-0")
    space.virtual_node()
    space.wait_for_instances(first)
    other_space.virtual_node(cloud_map={"namespaceName": space.name})
    space.wait_for_instances(first, second)

    space.kubectl("delete", "rvn", "web", "--timeout=30s")
    assert list(space.instances()) == [second]
    other_space.kubectl("delete", "rvn", "web", "--timeout=30s")

    eventually(lambda: list(space.services()), [])
    eventually(installation.records, [])
    eventually(other_installation.records, [])
