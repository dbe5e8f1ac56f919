import itertools
import random

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from rollcall.model.members import resolve
from rollcall.model.slices import Slice
from rollcall.publish.slices.plan import Changed, amend, desired_endpoints, plan
from tests.harness.records import member, pod, service

SERVICE = service(selector=None, ports=[{"name": "http", "port": 80, "targetPort": "http"}])[0]
serials = itertools.count()


def pods(numbers, port=8080, **options):
    return [
        member(f"p{n:03}", ips=[f"10.0.{n // 250}.{n % 250}"], ports={"http": port}, **options)
        for n in numbers
    ]


def converge(slices, members, subject=SERVICE, writes=None):
    """Apply the plan to `slices`, and return its writes as (verb, size)."""
    done = []
    for old, new in (
        plan(subject, desired_endpoints(subject, members), slices) if writes is None else writes
    ):
        done.append(
            (
                "update" if old and new else "create" if new else "delete",
                len(new.endpoints) if new else 0,
            )
        )
        if old:
            slices.remove(old)
        if new:
            slices.append(Slice(f"s{next(serials)}", "name", 1, subject.key, False, new))
    return done


def sized(*sizes):
    slices, start = [], 0
    for size in sizes:
        converge(one := [], pods(range(start, start + size)))
        slices, start = slices + one, start + size
    return slices


def test_slices_hold_100_and_one_change_writes_one():
    slices = []
    assert converge(slices, pods(range(250))) == [("create", 100), ("create", 100), ("create", 50)]
    assert converge(slices, pods(range(250))) == []
    assert converge(slices, pods([0], ready=False) + pods(range(1, 250))) == [("update", 100)]


def test_a_replacement_goes_into_the_slice_that_is_written_anyway():
    assert converge(sized(100, 50), pods(range(1, 151))) == [("update", 100)]


def test_new_endpoints_go_together_into_the_slice_that_ends_up_fullest():
    assert converge(sized(20, 95, 80), pods(range(205))) == [("update", 90)]


def test_a_new_slice_is_cheaper_than_filling_two():
    assert converge(sized(95, 95), pods(range(200))) == [("create", 10)]


def test_an_empty_service_keeps_a_placeholder_which_is_then_reused():
    slices = []
    assert converge(slices, []) == [("create", 0)]
    assert converge(slices, []) == []
    assert converge(slices, pods([1])) == [("update", 1)]
    assert converge(slices, []) == [("update", 0)]
    assert slices[0].content.group.ports == frozenset()


def test_pods_that_resolve_a_port_differently_are_in_different_slices():
    assert converge([], pods([1]) + pods([2, 3], port=9090)) == [("create", 1), ("create", 2)]


def test_the_slices_of_an_earlier_service_are_replaced_not_reused():
    successor = service(selector=None, uid="another")[0]
    assert converge(sized(1), pods([0]), successor) == [("create", 1), ("delete", 0)]


def test_a_duplicate_is_removed():
    assert converge(sized(2) + sized(2), pods(range(2))) == [("delete", 0)]


def test_a_pod_whose_node_is_unknown_or_whose_address_is_refused_is_left_out():
    desired = desired_endpoints(
        SERVICE, [resolve(pod(), None), member(ips=["127.0.0.9"]), member(ips=["169.254.1.1"])]
    )
    assert desired == ({}, ["127.0.0.9", "169.254.1.1"])


POOL = pods(range(260)) + pods(range(260, 300), port=9090)


@seed(3)
@settings(max_examples=50, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 300), st.integers(1, 3)), max_size=6))
def test_each_plan_converges_at_once_with_every_endpoint_in_one_slice(ranges):
    slices = []
    for start, stop, step in ranges:
        members = POOL[start:stop:step]
        converge(slices, members)
        assert converge(slices, members) == []
        listed = [endpoint.uid for each in slices for endpoint in each.content.endpoints]
        assert sorted(listed) == [each.pod.uid for each in members]
        assert all(len(each.content.endpoints) <= 100 for each in slices)


@pytest.mark.parametrize("number", range(10))
def test_an_amendment_leaves_nothing_for_a_whole_plan_to_do(number):
    dice, slices, amended = random.Random(number), [], 0
    members = {each.pod.uid: each for each in pods(range(dice.choice([3, 250])))}
    converge(slices, members.values())
    for _ in range(30):
        chosen = dice.sample(range(len(members) + 20), dice.choice([1, 1, 15]))
        fresh = pods(chosen, dice.choice([8080] * 9 + [9090]), ready=dice.random() < 0.5)
        changed = {each.pod.uid for each in fresh}
        fresh = fresh[dice.randrange(2) :]
        members = {u: m for u, m in members.items() if u not in changed}
        members |= {each.pod.uid: each for each in fresh}
        writes = amend(SERVICE, Changed(changed), fresh, slices)
        amended += writes is not None
        converge(slices, members.values(), writes=writes)
        assert converge(slices, members.values()) == []
    assert amended > 15


def test_a_pod_that_is_heard_of_before_its_namesake_has_gone_stays_listed():
    old, new = (pods([0], uid=uid) for uid in ("old", "new"))
    converge(slices := [], old + pods([1]))
    converge(slices, [], writes=amend(SERVICE, Changed({"new"}), new, slices))
    converge(slices, [], writes=amend(SERVICE, Changed({"old"}), [], slices))
    assert {each.uid for each in slices[0].content.endpoints} == {"new", "p001"}
