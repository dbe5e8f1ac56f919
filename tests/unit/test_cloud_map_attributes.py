"""Which attributes an instance is given."""

import pytest

from rollcall.model.members import resolve
from rollcall.publish.cloudmap.attributes import describe, marks_of
from tests.harness.planning import HERE, SERVICE, registered
from tests.harness.records import member, node, pod, virtual_node


def description(of, service=SERVICE, **cloud_map):
    source, _ = virtual_node("web", cloud_map)
    return describe(of, source.cloud_map, marks_of(source.key, HERE), service)


def test_labels_rank_below_attributes_and_those_below_what_rollcall_knows():
    labels = {"color": "label", "REGION": "label", "k8s.io/pod": "label", "AWS_INSTANCE_CNAME": "x"}
    given = [{"key": key, "value": "attribute"} for key in ("color", "AVAILABILITY_ZONE")]

    found = description(member(labels=labels), podLabels=["*"], attributes=given).attributes

    assert [found.get(key) for key in (*labels, "AVAILABILITY_ZONE")] == [
        "attribute",
        "label",
        "web-0",
        None,
        "zone-a",
    ]


def test_the_deprecated_topology_labels_are_a_fallback():
    old = {f"failure-domain.beta.kubernetes.io/{key}": key for key in ("zone", "region")}
    found = description(resolve(pod(), node(labels=old))).attributes
    assert (found["AVAILABILITY_ZONE"], found["REGION"]) == ("zone", "region")


def test_labels_that_do_not_fit_are_dropped_by_a_fixed_rule():
    labels = {f"label-{number:02}": "x" for number in range(40)}

    found, dropped = description(member(labels=labels), podLabels=["label-39", "*"])

    assert len(found) == 30
    assert dropped.keys() == {f"label-{number}" for number in range(21, 39)}


def test_long_labels_stay_within_5000_characters():
    labels = {f"{'p' * 180}/{'k' * 60}{number:02}": "v" * 63 for number in range(20)}
    found = description(member(labels=labels), podLabels=["*"]).attributes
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
    found = description(member(ips=ips), service).attributes
    assert sorted(key[-4:] for key in found if key.startswith("AWS_INSTANCE_IP")) == addresses


def test_no_label_can_set_an_address_or_an_ownership_key():
    keys = [
        "AWS_INSTANCE_IPV6",
        "AWS_INSTANCE_PORT",
        "rollcall.dev/cluster-uid",
        "rollcall.dev/owner",
        "appmesh.k8s.aws/mesh",
    ]
    forged = member(labels=dict.fromkeys(keys, "forged"))
    assert description(forged, podLabels=["*"]).attributes == registered()
