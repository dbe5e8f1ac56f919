"""Which of an import's instances are behind the Cloud Map name that it shares with sources."""

import pytest

from rollcall.catalog.imports import PollResult
from rollcall.model.imports import parse_import
from rollcall.model.problems import Problem
from rollcall.model.sources import SourceKey, parse_stored
from tests.harness import records
from tests.harness.world import World

IMPORT = SourceKey("cloudmapimport", "shop", "web")
NAME, IP = "web.apps.internal", "10.0.0.9"
OURS = {"rollcall.dev/cluster-uid": "", "rollcall.dev/owner": "here/virtualnode/shop/web"}
POD = {"k8s.io/namespace": "shop", "k8s.io/pod": "web-0"}


def import_service(world, name):
    spec = {"namespaceName": "apps.internal", "serviceName": name}
    body = records.served({"metadata": {"name": "web"}, "spec": spec}, uid="import")
    world.catalog.put_source(parse_import(body), parse_stored(body))


def poll(world, attributes):
    """With None for the attributes, it fails."""
    query = world.shards.imports.source(IMPORT).query
    if attributes is None:
        result = PollResult(query, None, Problem("Throttled", "Slow down."))
    else:
        result = PollResult(query, {IP: {"AWS_INSTANCE_IPV4": IP, **attributes}}, None)
    world.shards.imports.record(IMPORT, result)


def imported(world, name=NAME):
    world.snapshots.publish()
    return [each.ips[0] for each in world.snapshots.entries[IMPORT].backends[name]]


@pytest.mark.parametrize("attributes", [OURS | POD, OURS, POD], ids=["pod", "machine", "app-mesh"])
def test_our_instance_comes_from_the_poll_only_if_no_source_has_the_name(attributes):
    world = World()
    world.pod("web-0", "web", IP)
    import_service(world, "web")
    poll(world, attributes)
    assert imported(world) == [IP]

    world.node("web", {"namespaceName": "apps.internal"})

    assert imported(world) == []


def test_an_import_that_is_repointed_puts_none_of_the_old_instances_behind_the_new_name():
    world, name = World(), "billing.apps.internal"
    import_service(world, "web")
    poll(world, {})

    import_service(world, "billing")

    assert imported(world, name) == []
    poll(world, None)
    assert imported(world, name) == []
    poll(world, {})
    assert imported(world, name) == [IP]
