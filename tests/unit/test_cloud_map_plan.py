import pytest

from rollcall.clients.installation import Installation
from rollcall.model.aws import Service
from rollcall.model.members import resolve
from rollcall.publish.cloudmap.claims import Claim, Standing
from rollcall.publish.cloudmap.plan import (
    Deregister,
    Found,
    Register,
    ReportHealth,
    desire,
    next_step,
)
from tests.harness.records import member, node, pod, virtual_node

HERE = Installation("cluster-uid", "prod", "rollcall-system")
SERVICE = Service("srv-1", "arn", "web", frozenset(), custom_health=False)
IP = "10.0.0.1"


def claim(*members, standing=Standing.ACTIVE, name="web", created=0, port=8080, **cloud_map):
    return Claim(virtual_node(name, cloud_map, created=created, port=port)[0], standing), members


def step(*claims, found=None, held=(), sure=True, healthy=None, service=SERVICE):
    wishes = desire(claims, held, service, HERE).wishes
    return next_step(
        next(iter(wishes.values()), []), found and Found(found, sure, healthy), service
    )


REGISTERED = step(claim(member())).attributes


def test_the_smallest_step():
    assert step(claim(member()), found=REGISTERED) is None
    assert step(claim(member(ready=False))) is None
    assert step(claim(member(ready=False)), found=REGISTERED) == Deregister()
    assert step(claim(member()), found=REGISTERED | {"extra": "x"}) == Register(REGISTERED)
    assert step(claim(member()), found=REGISTERED | {"AWS_INIT_HEALTH_STATUS": "UNHEALTHY"}) is None


def test_an_instance_in_an_unknown_state_is_written_either_way():
    assert step(claim(member()), found=REGISTERED, sure=False) == Register(REGISTERED)
    assert step(found=REGISTERED, sure=False) == Deregister()


@pytest.mark.parametrize("order", [list, reversed])
def test_between_pods_with_one_ip_registrable_then_newer_then_uid(order):
    def winner(*members):
        return step(claim(*order(members)), held={"held"}).attributes["k8s.io/pod"]

    assert winner(member("held", ready=False, created=9), member("ready")) == "ready"
    assert winner(member("a", created=1), member("b", created=2)) == "b"
    assert winner(member("a"), member("b")) == "a"


@pytest.mark.parametrize("order", [list, reversed])
def test_between_sources_the_oldest_wins(order):
    claims = [claim(member(), name="a", created=2), claim(member(), name="b", created=1)]
    assert step(*order(claims)).attributes["rollcall.dev/owner"] == "prod/virtualnode/shop/b"


def test_a_held_pod_keeps_its_instance_but_gets_none_and_inherits_none():
    stranded = claim(member(ready=False))
    assert step(stranded, found=REGISTERED, held={"web-0"}) is None
    assert step(stranded, held={"web-0"}) is None
    assert step(stranded, found=REGISTERED | {"k8s.io/pod": "x"}, held={"web-0"}) == Deregister()


def test_a_frozen_source_keeps_only_its_own_instances():
    mine, other = (claim(member(), standing=Standing.FROZEN, name=name) for name in ("web", "a"))
    assert step(mine) is None
    assert step(other, mine, found=REGISTERED) is None
    assert step(other, found=REGISTERED) == Deregister()


def test_a_service_being_left_keeps_its_old_attributes():
    leaving = claim(member(), standing=Standing.LEAVING, port=9090)
    assert step(leaving, found=REGISTERED) is None
    assert step(leaving).attributes["AWS_INSTANCE_PORT"] == "9090"


def test_labels_rank_below_attributes_and_those_below_what_rollcall_knows():
    labels = {"color": "label", "REGION": "label", "k8s.io/pod": "label", "AWS_INSTANCE_CNAME": "x"}
    given = [{"key": key, "value": "attribute"} for key in ("color", "AVAILABILITY_ZONE")]

    found = step(claim(member(labels=labels), podLabels=["*"], attributes=given)).attributes

    assert [found.get(key) for key in (*labels, "AVAILABILITY_ZONE")] == [
        "attribute",
        "label",
        "web-0",
        None,
        "zone-a",
    ]


def test_the_deprecated_topology_labels_are_a_fallback():
    old = {f"failure-domain.beta.kubernetes.io/{key}": key for key in ("zone", "region")}
    found = step(claim(resolve(pod(), node(labels=old)))).attributes
    assert (found["AVAILABILITY_ZONE"], found["REGION"]) == ("zone", "region")


def test_labels_that_do_not_fit_are_dropped_by_a_fixed_rule():
    labels = {f"label-{number:02}": "x" for number in range(40)}
    desired = desire([claim(member(labels=labels), podLabels=["label-39", "*"])], (), SERVICE, HERE)

    found = desired.wishes[IP][0].description.attributes
    assert len(found) == 30
    [dropped] = desired.dropped_labels.values()
    assert dropped == {f"label-{number}" for number in range(21, 39)}


def test_long_labels_stay_within_5000_characters():
    labels = {f"{'p' * 180}/{'k' * 60}{number:02}": "v" * 63 for number in range(20)}
    found = step(claim(member(labels=labels), podLabels=["*"])).attributes
    assert 4700 < sum(len(key + value) for key, value in found.items()) <= 5000


@pytest.mark.parametrize(
    ("records", "ips", "addresses"),
    [
        ("", ["10.0.0.1", "fd00::1"], ["IPV4", "IPV6"]),
        ("A", ["fd00::1", "10.0.0.1"], ["IPV4"]),
        ("AAAA", ["10.0.0.1", "fd00::1"], ["IPV6"]),
        ("A AAAA", ["10.0.0.1", "fd00::1"], ["IPV4", "IPV6"]),
        ("SRV", ["fd00::1"], ["IPV6"]),
    ],
)
def test_an_instance_gets_the_addresses_that_the_records_need(records, ips, addresses):
    service = SERVICE._replace(record_types=frozenset(records.split()))
    found = step(claim(member(ips=ips)), service=service).attributes
    assert sorted(key[-4:] for key in found if key.startswith("AWS_INSTANCE_IP")) == addresses


def test_with_custom_health_an_unready_pod_stays_and_only_changes_are_reported():
    def custom(pod_state, **found):
        return step(
            claim(member(**pod_state)), service=SERVICE._replace(custom_health=True), **found
        )

    assert custom({"ready": False}) is None
    assert custom({"ready": False}, found=REGISTERED, healthy=True) == ReportHealth(False)
    assert custom({"ready": False}, found=REGISTERED, healthy=False) is None
    assert custom({"ready": False}, found=REGISTERED, healthy=True, held={"web-0"}) is None
    assert custom({}, found=REGISTERED, healthy=None) == ReportHealth(True)
    assert custom({"terminating": True}, found=REGISTERED, healthy=True) == Deregister()


def test_no_label_can_set_an_address_or_an_ownership_key():
    keys = [
        "AWS_INSTANCE_IPV6",
        "AWS_INSTANCE_PORT",
        "rollcall.dev/cluster-uid",
        "rollcall.dev/owner",
        "appmesh.k8s.aws/mesh",
    ]
    forged = member(labels=dict.fromkeys(keys, "forged"))
    assert step(claim(forged, podLabels=["*"])) == Register(REGISTERED)
