from dataclasses import replace

import pytest

from rollcall.model.annotations import interpret
from rollcall.model.cloudmap import CloudMapSpec, Target
from rollcall.model.pods import PortRef
from tests.harness.records import service

PORTS = [
    {"name": "http", "port": 80, "targetPort": "web"},
    {"name": "dns", "port": 53, "protocol": "UDP"},
]
VALID = {"cloud-map": "shop.internal/api", "cloud-map-ttl": "5"}


def read(annotations, last_valid=None, selector=None, **spec):
    return interpret(
        service(selector=selector, annotations=annotations, ports=PORTS, **spec)[0],
        last_valid or {},
    )


def test_the_defaults_are_the_services_name_and_first_port():
    expected = CloudMapSpec(
        target=Target("shop.internal", "web"), port=PortRef("web"), port_name="http"
    )
    assert read({"cloud-map": "shop.internal"}).cloud_map == expected


def test_every_option_with_spaces_any_case_and_trailing_commas():
    found = read(
        {
            "cloud-map": " shop.internal / api, ",
            "cloud-map-port": " DNS ",
            "cloud-map-attributes": "color = deep blue, query=a=b,\nempty=,",
            "cloud-map-pod-labels": "version , app,",
            "cloud-map-health-check": "CUSTOM",
            "cloud-map-ttl": " 0\r\n",
            "cloud-map-record-types": "a + aaaa,",
            "cloud-map-create-service": "False",
            "cloud-map-deletion-policy": "retain,",
            "backends": " VirtualNode / blue ,virtualnode/red, virtualnode/blue,",
        }
    )
    assert found.spec_warning is None
    assert [backend.name for backend in found.backends] == ["blue", "red"]
    assert found.cloud_map == CloudMapSpec(
        target=Target("shop.internal", "api"),
        port=PortRef(53, "UDP"),
        port_name="dns",
        attributes=(("color", "deep blue"), ("query", "a=b"), ("empty", "")),
        pod_labels=("version", "app"),
        health_check="Custom",
        ttl=0,
        record_types=frozenset({"A", "AAAA"}),
        create_service=False,
        retain=True,
    )


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        ("cloud-map", "", "NAMESPACE or NAMESPACE/SERVICE"),
        ("cloud-map", "a/b/c", "NAMESPACE or NAMESPACE/SERVICE"),
        ("cloud-map", "a,b", "NAMESPACE or NAMESPACE/SERVICE"),
        ("cloud-map", "a/b c", "service name"),
        ("cloud-map-port", "https", "(http, dns)"),
        ("cloud-map-port", "", "(http, dns)"),
        ("cloud-map-attributes", "color", "KEY=VALUE"),
        ("cloud-map-attributes", "rollcall.dev/owner=me", "reserved"),
        ("cloud-map-attributes", "color=é", "ASCII"),
        ("cloud-map-pod-labels", "a b", "not a pod label's key"),
        ("cloud-map-pod-labels", ",".join(f"k{n}" for n in range(65)), "at most 64"),
        ("cloud-map-ttl", "10s", "whole number"),
        ("cloud-map-ttl", "9999999999", "between 0 and"),
        ("cloud-map-record-types", "A,SRV", "record types"),
        ("cloud-map-create-service", "yes", "true or false"),
        ("backends", ",", "virtualnode/NAME"),
        ("backends", "blue", "virtualnode/NAME"),
        ("backends", "deployment/blue", "virtualnode/NAME"),
        ("backends", "virtualnode/other/blue", "never another namespace"),
    ],
)
def test_a_mistake_is_named_and_the_last_valid_annotations_stay_in_force(key, text, cause):
    before = read(VALID | {"backends": "virtualnode/blue"})

    after = read({**before.accepted, key: text}, before.accepted)

    assert after.spec_warning.reason == "InvalidAnnotation"
    assert cause in after.spec_warning.message
    assert (after.cloud_map, after.backends, after.accepted) == (
        before.cloud_map,
        before.backends,
        before.accepted,
    )
    assert after.problem is None


def test_what_is_accepted_means_the_same_and_has_none_of_the_users_padding():
    padding = " " * 20_000
    written = {
        "cloud-map": "shop.internal",
        "cloud-map-port": "DNS",
        "cloud-map-attributes": "a=1,b = 2,\n" * 2_000,
        "cloud-map-pod-labels": "version," * 2_000,
        "cloud-map-health-check": "none",
        "cloud-map-ttl": "00",
        "cloud-map-record-types": "aaaa+a" + ",A" * 2_000,
        "cloud-map-create-service": "FALSE",
        "cloud-map-deletion-policy": "retain",
        "backends": f"VirtualNode{padding}/blue,virtualnode/blue",
        "export": "False",
    }
    found = read({key: text + padding for key, text in written.items()})

    assert found.spec_warning is None
    assert len(str(found.accepted)) < 500
    again = read({"typo": ""}, found.accepted)
    assert (again.cloud_map, again.backends, again.exported, again.accepted) == (
        found.cloud_map,
        found.backends,
        False,
        found.accepted,
    )


def test_no_long_text_is_accepted_beside_a_remembered_port_or_from_an_old_record():
    before = read(VALID | {"cloud-map-port": "http"})
    beside_typo = read({"typo": "", "cloud-map-port": "x" * 20_000}, before.accepted)
    recalled = read({"export": "maybe"}, {"export": "true" + " " * 20_000})

    assert beside_typo.cloud_map == before.cloud_map
    assert len(str(beside_typo.accepted)) < 500
    assert recalled.accepted == {"export": "true"}


def test_beside_an_unknown_key_a_missing_key_is_not_a_removal():
    found = read(
        {"cloudmap": "shop.internal/api", "cloud-map-ttl": "7"}, VALID, selector={"a": "b"}
    )
    assert "did you mean rollcall.dev/cloud-map?" in found.spec_warning.message
    assert (found.cloud_map.target.service, found.cloud_map.ttl) == ("api", 7)


def test_without_one_it_is():
    found = read({"cloud-map-ttl": "5"}, VALID)
    assert (found.cloud_map, found.accepted, found.problem, found.spec_warning) == (
        None,
        {},
        None,
        None,
    )


def test_with_nothing_to_fall_back_on_what_is_wanted_is_unknown():
    assert read({"cloud-map": "a/b/c"}, selector={"a": "b"}).problem
    assert read({"backends": "blue"}).selector_invalid


@pytest.mark.parametrize(
    ("spec", "cause"),
    [({"selector": {"a": "b"}}, "has a selector"), ({"type": "ExternalName"}, "ExternalName")],
)
def test_backends_are_refused_where_they_do_not_belong(spec, cause):
    found = read({"backends": "virtualnode/blue"}, **spec)
    assert cause in found.spec_warning.message
    assert found.backends == ()


@pytest.mark.parametrize("spec", [{"selector": None}, {"selector": {}}, {"type": "ExternalName"}])
def test_these_services_select_nothing(spec):
    assert service(**spec)[0].selector is None


def test_renaming_the_port_that_is_named_changes_nothing_but_is_reported():
    annotations = VALID | {"cloud-map-port": "http"}
    before = read(annotations)
    renamed = service(annotations=annotations, ports=[PORTS[0] | {"name": "web"}])[0]

    after = interpret(renamed, interpret(renamed, before.accepted).accepted)

    assert (after.cloud_map, after.problem) == (replace(before.cloud_map, port_name="web"), None)
    assert "(web)" in after.spec_warning.message
