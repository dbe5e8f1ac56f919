"""Annotated Services in Cloud Map, and the trigger times of sources."""

import pytest

from rollcall.model.bodies import POD, SERVICE, TRIGGER_TIME, VIRTUAL_NODE, conditions_of
from tests.harness.waiting import eventually

SYNCED = {"of": SERVICE, "kind": "CloudMapSynced"}
SUMMARY = {"of": SERVICE, "kind": "RollcallReady"}


def trigger_time(space, kind):
    return space.get(kind, "web")["metadata"].get("annotations", {}).get(TRIGGER_TIME)


@pytest.mark.core
def test_an_annotated_service_is_registered_with_its_options(space, operator):
    ip = space.pod("web-0", {"app": "web", "version": "v1"}, ports={"metrics": 9100})
    ports = [{"name": "http", "port": 80}, {"name": "metrics", "port": 90, "targetPort": "metrics"}]
    options = {
        "cloud-map-port": "metrics",
        "cloud-map-attributes": "color=blue",
        "cloud-map-pod-labels": "version",
    }
    space.service({"cloud-map": f"{space.name}/api", **options}, ports=ports)

    space.wait_for("Synced", **SYNCED)

    expected = {"AWS_INSTANCE_PORT": "9100", "color": "blue", "version": "v1"}
    assert space.instances("api")[ip].items() >= expected.items()
    assert space.instances("api")[ip]["rollcall.dev/owner"] == f"test/service/{space.name}/web"
    assert "finalizers" not in space.get(SERVICE, "web")["metadata"]
    eventually(lambda: "Synced" in space.events())


def test_removing_the_annotation_leaves_the_service_as_it_was(space, operator):
    space.pod("web-0")
    space.service({"cloud-map": space.name})
    space.wait_for("Synced", **SYNCED)
    theirs = {"type": "example.com/Theirs", "status": "True", "reason": "Fine", "message": ""}
    theirs["lastTransitionTime"] = "2020-01-01T00:00:00Z"
    space.api.patch(
        SERVICE.path(space.name, "web/status"),
        {"status": {"conditions": [theirs]}},
        "strategic-merge-patch",
    )

    space.annotate_service({"cloud-map": None})

    eventually(space.services, {})
    eventually(lambda: space.get(SERVICE, "web")["status"].get("conditions"), [theirs])
    eventually(space.records, [])


def test_it_cleans_up_what_was_removed_while_it_was_down(space, operator):
    space.pod("web-0")
    for name in ("web", "deleted"):
        space.service({"cloud-map": space.name}, name=name)
        space.wait_for("Synced", name, **SYNCED)
    operator.stop()

    space.annotate_service({"cloud-map": None})
    space.delete(SERVICE, "deleted")
    operator.start()

    eventually(space.services, {})
    eventually(space.records, [])


@pytest.mark.parametrize(
    ("typo", "reason"),
    [
        ({"cloud-map-port": "htpp"}, "InvalidAnnotation"),
        ({"cloud-map": None, "cloudmap": "x"}, "UnknownAnnotation"),
    ],
)
def test_a_typo_empties_nothing_and_pods_are_still_followed_after_a_restart(
    space, operator, typo, reason
):
    kept = space.pod("kept")
    space.pod("dying")
    space.service({"cloud-map": space.name})
    space.wait_for("Synced", **SYNCED)

    space.annotate_service(typo)
    space.wait_for(reason, **SYNCED)
    assert eventually(lambda: space.events().get(reason))["type"] == "Warning"
    operator.restart()
    space.kill("dying")

    space.wait_for_instances(kept, space.pod("new"))
    assert len(space.calls("DeregisterInstance")) == 1
    space.annotate_service(dict.fromkeys(typo) | {"cloud-map": space.name})
    space.wait_for("Synced", **SYNCED)


def test_a_mistake_on_a_service_that_never_worked_is_reported(space, operator):
    space.service({"cloud-mpa": space.name})
    space.service({"backends": "virtualnode/web"}, name="selecting")

    assert "did you mean rollcall.dev/cloud-map?" in space.wait_for("UnknownAnnotation", **SUMMARY)
    assert "has a selector" in space.wait_for("InvalidAnnotation", "selecting", **SUMMARY)
    assert space.writes() == []
    assert space.slices("selecting") == []


def test_a_services_backends_are_its_pods_in_cloud_map_too(space, operator):
    ips = [space.pod(color, {"color": color}) for color in ("blue", "red")]
    space.service(
        {"cloud-map": space.name, "backends": "virtualnode/blue,virtualnode/red"}, selector=None
    )
    for color in ("blue", "red"):
        space.backend(color, labels={"color": color})

    space.wait_for_instances(*ips)


def test_a_sources_trigger_time_follows_confirmed_changes_at_most_every_ten_seconds(
    space, operator
):
    for name in ("web-0", "web-1"):
        space.pod(name)
    space.fault("slow", operation="RegisterInstance", seconds=1.5)
    sources = {
        VIRTUAL_NODE: space.virtual_node(),
        SERVICE: space.service({"cloud-map": f"{space.name}/other"}),
    }
    eventually(lambda: len(space.calls("RegisterInstance")), 4)
    assert [trigger_time(space, kind) for kind in sources] == [None, None]
    for kind, source in sources.items():
        eventually(
            lambda kind=kind: trigger_time(space, kind), source["metadata"]["creationTimestamp"]
        )
    patches = operator.writes("services")

    space.kill("web-0")
    eventually(lambda: len(space.instances()), 1)
    space.tell("web-1", unready="true")
    space.wait_for_instances()

    unready = conditions_of(space.get(POD, "web-1"))["ContainersReady"]["lastTransitionTime"]
    for kind in sources:
        eventually(lambda kind=kind: trigger_time(space, kind), unready)
    assert operator.writes("services") == patches + 1


def test_a_change_with_no_known_time_removes_the_annotation_and_a_restart_takes_no_sample(
    space, operator
):
    for name in ("web-0", "web-1", "web-2"):
        space.pod(name)
    space.virtual_node()
    eventually(lambda: trigger_time(space, VIRTUAL_NODE))
    for histogram in ("trigger", "event"):
        assert operator.metric(
            f"rollcall_{histogram}_to_published_seconds_count", output="cloud-map"
        )
    operator.stop()
    space.kill("web-0")

    operator.start()
    eventually(lambda: space.status().get("cloudMap", {}).get("registeredInstances"), 2)
    assert operator.metric("rollcall_trigger_to_published_seconds_count") == 0
    space.kill("web-1")

    eventually(lambda: trigger_time(space, VIRTUAL_NODE), None)
    reconciles = lambda: operator.metric("rollcall_reconciles_total", queue="cloud-map-instances")  # noqa: E731
    operator.wait_a_while()
    before = reconciles()
    space.annotate(VIRTUAL_NODE, "web", {TRIGGER_TIME: "2020-01-01T00:00:00Z"})
    operator.wait_a_while(0)
    assert reconciles() == before


def test_a_flag_turns_the_annotation_off(space, any_operator):
    any_operator.ensure("--no-source-trigger-time", "--no-endpoint-slices")
    space.pod("web-0")
    space.service({"cloud-map": space.name})
    space.service({"backends": "virtualnode/web"}, name="front", selector=None)

    space.wait_for("Synced", **SYNCED)

    assert "--no-endpoint-slices" in space.wait_for("Disabled", "front", **SUMMARY)
    assert any_operator.writes("services") == 0
