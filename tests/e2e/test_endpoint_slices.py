"""EndpointSlices for Services that name their backends."""

import pytest

from rollcall.model.bodies import (
    ENDPOINT_SLICE,
    POD,
    SERVICE,
    TRIGGER_TIME,
    VIRTUAL_NODE,
    conditions_of,
)
from rollcall.model.slices import MANAGED_BY, SERVICE_NAME
from tests.harness import bodies
from tests.harness.proxy import refusal
from tests.harness.waiting import eventually

SYNCED = {"of": SERVICE, "kind": "EndpointSlicesSynced"}


@pytest.fixture
def front(space):
    space.backend()
    return space.service({"backends": "virtualnode/web"}, selector=None)


def endpoints(space):
    return [endpoint for each in space.slices() for endpoint in each["endpoints"] or ()]


def wait_for_addresses(space, *ips):
    eventually(
        lambda: sorted(endpoint["addresses"][0] for endpoint in endpoints(space)), sorted(ips)
    )


def trigger_time(space):
    [only] = space.slices()
    return only["metadata"].get("annotations", {}).get(TRIGGER_TIME)


@pytest.mark.core
def test_it_is_the_union_of_its_backends_and_a_missing_one_holds_up_no_other(space, operator):
    blue, both = space.pod("blue", {"blue": "y"}), space.pod("both", {"blue": "y", "red": "y"})
    red = space.pod("red", {"red": "y"})
    space.backend("blue", labels={"blue": "y"})
    space.service({"backends": "virtualnode/blue, virtualnode/red"}, selector=None)

    assert "no VirtualNode red" in space.wait_for("BackendNotFound", **SYNCED)
    wait_for_addresses(space, blue, both)
    space.backend("red", podSelector={"matchExpressions": [{"key": "red", "operator": "Exists"}]})
    wait_for_addresses(space, blue, both, red)
    space.wait_for("Synced", **SYNCED)
    space.delete(VIRTUAL_NODE, "blue")
    wait_for_addresses(space, both, red)
    space.wait_for("BackendNotFound", **SYNCED)


@pytest.mark.core
def test_a_slice_that_is_edited_or_deleted_is_repaired_and_others_are_left(space, operator, front):
    labels = {SERVICE_NAME: "web", MANAGED_BY: "someone.else"}
    theirs = space.create(
        ENDPOINT_SLICE,
        ENDPOINT_SLICE.body({"name": "theirs", "labels": labels}, addressType="IPv4"),
    )
    ip = space.pod("web-0")
    wait_for_addresses(space, ip)
    [good] = space.slices()

    def essence(each):
        metadata = each["metadata"]
        return each["endpoints"], each["ports"], metadata["labels"], metadata.get("ownerReferences")

    for edit in (
        {"endpoints": [{"addresses": ["198.19.9.9"]}]},
        {"ports": [{"name": "x", "port": 1}]},
        {"metadata": {"labels": {SERVICE_NAME: "other"}}},
        {"metadata": {"ownerReferences": None}},
        None,
    ):
        name = space.slices()[0]["metadata"]["name"]
        space.patch(ENDPOINT_SLICE, name, **edit) if edit else space.delete(ENDPOINT_SLICE, name)
        eventually(lambda: [essence(each) for each in space.slices()], [essence(good)])

    space.annotate_service({"backends": None})
    eventually(
        lambda: [s["metadata"] for s in space.api.list(ENDPOINT_SLICE.path(space.name))],
        [theirs["metadata"]],
    )
    eventually(lambda: space.get(SERVICE, "web")["status"].get("conditions"), None)


def test_a_typo_or_an_invalid_backend_empties_nothing(space, operator, front):
    kept = space.pod("kept")
    dying = space.pod("dying")
    wait_for_addresses(space, kept, dying)

    space.annotate_service({"backends": None, "backend": "virtualnode/web"})
    space.wait_for("UnknownAnnotation", **SYNCED)
    operator.restart()
    new = space.pod("new")
    wait_for_addresses(space, kept, dying, new)

    space.annotate_service({"backends": "virtualnode/web", "backend": None})
    space.patch(VIRTUAL_NODE, "web", spec={"podSelector": {"matchLabels": {"not a key": "x"}}})
    space.wait_for("InvalidBackend", **SYNCED)
    space.kill("dying")
    wait_for_addresses(space, kept, new)


def test_an_annotation_removed_while_it_was_down_removes_the_slices(space, operator, front):
    eventually(space.slices)
    operator.stop()
    space.annotate_service({"backends": None})
    operator.start()
    eventually(space.slices, [])


def test_one_change_among_250_pods_writes_one_slice_and_a_restart_none(space, operator, front):
    for number in range(250):
        space.create(POD, bodies.pod(f"web-{number}", node=f"node-{number % 4 + 1}"))
    eventually(lambda: len(endpoints(space)), 250, timeout=90)
    operator.restart()
    before = space.slices()
    operator.wait_a_while()
    assert operator.writes("endpointslices") == 0

    space.tell("web-7", unready="true")

    eventually(lambda: sum(endpoint["conditions"]["ready"] for endpoint in endpoints(space)), 249)
    operator.wait_a_while(0)
    assert operator.writes("endpointslices") == 1
    assert [len(each["endpoints"]) for each in before] == [
        len(each["endpoints"]) for each in space.slices()
    ]
    assert max(len(each["endpoints"]) for each in before) <= 100
    assert operator.writes("services/status") == 0


def test_a_stale_cache_or_a_lost_reply_makes_no_duplicate(space, any_operator, proxy):
    any_operator.ensure(KUBECONFIG=proxy.kubeconfig)
    proxy.muted.add("endpointslices")
    proxy.lose_reply_to = ("POST", ENDPOINT_SLICE.path(space.name))
    space.backend()
    space.service({"backends": "virtualnode/web"}, selector=None)

    ips = []
    for number in range(3):
        ips.append(space.pod(f"web-{number}"))
        wait_for_addresses(space, *ips)

    assert proxy.lose_reply_to is None
    assert proxy.requests.count(("POST", ENDPOINT_SLICE.path(space.name))) == 1


@pytest.mark.core
def test_trigger_times(space, any_operator, proxy, front):
    any_operator.ensure(KUBECONFIG=proxy.kubeconfig)
    eventually(space.slices)
    assert trigger_time(space) == front["metadata"]["creationTimestamp"]

    # A write that fails keeps its trigger time for the retry.
    proxy.intercept = lambda r: refusal(500) if r.method == "PUT" and "slices" in r.path else None
    ip = space.pod("web-0")
    assert "refused by the test" in space.wait_for("KubernetesError", **SYNCED)
    proxy.intercept = lambda request: None
    wait_for_addresses(space, ip)
    assert (
        trigger_time(space) == conditions_of(space.get(POD, "web-0"))["Ready"]["lastTransitionTime"]
    )
    for histogram in ("trigger", "event"):
        name = f"rollcall_{histogram}_to_published_seconds_count"
        eventually(lambda name=name: any_operator.metric(name, output="endpoint-slices"))

    # The annotation alone causes no write.
    writes = any_operator.writes("endpointslices")
    space.annotate(
        ENDPOINT_SLICE,
        space.slices()[0]["metadata"]["name"],
        {TRIGGER_TIME: "edited", "theirs": "kept"},
    )
    any_operator.wait_a_while(0)
    assert (trigger_time(space), any_operator.writes("endpointslices")) == ("edited", writes)

    # A deletion has no time.
    space.kill("web-0")
    wait_for_addresses(space)
    assert space.slices()[0]["metadata"]["annotations"] == {"theirs": "kept"}
