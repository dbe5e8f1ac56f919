import pytest

from rollcall.catalog.triggers import Change, TriggerTracker, ready_times
from rollcall.model.members import resolve
from rollcall.publish.cloudmap.confirmations import _SourceChanges
from tests.harness.records import condition, member, node, pod

FORGET = object()
# Each call is (the Service's creation, each pod's Ready time, the expected trigger time).
SCENARIOS = {
    "a new Service with no pods": [(2, {}, 2)],
    "a new Service with existing pods": [(3, {"p1": 0, "p2": 1, "p3": 5}, 3)],
    "pods added": [(0, {}, 0), (0, {"p1": 2, "p2": 1}, 1)],
    "pods updated": [(0, {"p1": 1, "p2": 2, "p3": 3}, 0), (0, {"p1": 5, "p2": 4, "p3": 3}, 4)],
    "pods unchanged": [(0, {"p1": 1, "p2": 2, "p3": 3}, 0), (0, {"p1": 1, "p2": 2, "p3": 3}, None)],
    "a pod deleted, then added": [
        (0, {"p1": 1, "p2": 2}, 0),
        (0, {"p1": 1}, None),
        (0, {"p1": 1, "p2": 4}, 4),
    ],
    "the Service deleted, then added": [
        (0, {"p1": 1, "p2": 2}, 0),
        FORGET,
        (3, {"p1": 1, "p2": 2}, 3),
    ],
    "the Service edited": [(0, {"p1": 1, "p2": 2}, 0), (0, {"p1": 1, "p2": 2}, None)],
    "a time that goes backwards": [(0, {"p1": 5}, 0), (0, {"p1": 3}, None), (0, {"p1": 4}, 4)],
    "the Service recreated unnoticed": [(0, {"p1": 1}, 0), (3, {"p1": 1}, 3), (7, {"p1": 5}, 5)],
}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_tracker_follows_kubernetes(scenario):
    tracker = TriggerTracker()
    for call in SCENARIOS[scenario]:
        if call is FORGET:
            tracker.forget("web")
            continue
        created, pods, expected = call
        members = [member(name, at=moment) for name, moment in pods.items()]
        assert tracker.observe("web", created, ready_times(members)) == expected


def test_ready_false_has_a_time_and_no_ready_condition_has_none():
    assert ready_times([member("unready", ready=False, at=7), member("new", conditions=[])]) == {
        "unready": 7
    }


def test_a_batch_is_as_old_as_its_oldest_change():
    assert Change(5, None).merge(Change(3, 9)).merge(Change()) == Change(3, 9)


def test_cloud_maps_time_is_that_of_the_condition_that_changed_registrable():
    def times(containers, ready, reason=None):
        conditions = [condition("ContainersReady", *containers[:1], at=containers[1])]
        conditions.append(condition("Ready", ready[0], at=ready[1], reason=reason))
        return changes.flip_times([resolve(pod(conditions=conditions), node())])

    changes = _SourceChanges()
    assert times((False, 1), (False, 1)) == {}
    assert times((True, 2), (False, 1), "ReadinessGatesNotReady") == {"web-0": 2}
    assert times((True, 2), (True, 3)) == {"web-0": 2}, "our own gate opened"
    assert times((True, 2), (False, 4)) == {"web-0": 4}, "its Node was lost"
    assert times((True, 2), (True, 5)) == {"web-0": 5}
    assert times((False, 6), (False, 6)) == {"web-0": 6}
