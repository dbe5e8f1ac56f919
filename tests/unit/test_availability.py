"""The condition `Available`, where what a source has is unknown or is not Rollcall's to say."""

import pytest

from rollcall.model.bodies import conditions_in
from rollcall.model.sources import SourceKey
from rollcall.publish.availability import availability, count_endpoints
from rollcall.publish.conditions import with_availability
from tests.harness import records
from tests.unit.test_unknown_backends import FRONT, Replica

IMPORT = SourceKey("cloudmapimport", "shop", "a")


def counts(replica, key):
    return count_endpoints(replica.catalog.entries[key].source, replica.state)


@pytest.mark.parametrize(
    ("pods", "instances", "ready", "available"),
    [([], None, 0, None), ([1], None, 1, True), ([], [], 0, False), ([1], [7, 8], 3, True)],
)
def test_a_service_counts_its_pods_and_its_imports(pods, instances, ready, available):
    replica = Replica("virtualnode/web, cloudmapimport/a", pods)
    replica.poll("a", instances)

    found = counts(replica, FRONT)

    assert (found.ready, availability(found).synced) == (ready, available)
    assert counts(replica, IMPORT).ready == len(instances or ())


def test_an_invalid_selector_counts_the_pods_that_it_keeps():
    replica, key = Replica("virtualnode/web", [1, 2]), SourceKey("virtualnode", "shop", "web")
    replica.node("web", podSelector={"matchLabels": {"not a key": "x"}})
    replica.pod("web-2", "web", "10.0.0.2", ready=False)

    assert counts(replica, key) == (1, 1, True)


def test_a_service_whose_endpoints_someone_else_lists_has_no_count():
    replica = Replica("virtualnode/web", [])
    replica.service("front", selector=None, annotations={"export": "true"})

    assert counts(replica, FRONT) is None


def test_a_new_leader_keeps_the_condition_until_it_knows():
    replica = Replica("cloudmapimport/a", [])
    source = replica.catalog.entries[FRONT].source
    before = {"conditions": [records.condition("Available", True)]}

    unknown = availability(counts(replica, FRONT))

    assert with_availability(source, {}, unknown, before, 0) == before


@pytest.mark.parametrize(("others", "left"), [([], {"Available"}), (["RollcallReady"], set())])
def test_someone_else_s_condition_of_that_name_is_left_alone(others, left):
    source, _ = records.service()
    status = {"conditions": [records.condition("Available", True)]}
    before = {"conditions": status["conditions"] + [records.condition(t, True) for t in others]}

    after = with_availability(source, status, None, before, 0)

    assert conditions_in(after).keys() == left
