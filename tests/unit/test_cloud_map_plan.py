"""What `plan` asks for, given what is desired and what is known."""

import pytest

from rollcall.publish.cloudmap import actions
from rollcall.publish.cloudmap.record import DEPARTED
from rollcall.publish.cloudmap.schedule import SUCCESSOR_WAIT
from tests.harness.planning import (
    CUSTOM,
    IP,
    OUR_CREATOR,
    SERVICE,
    SETTLE,
    TARGET,
    Bench,
    registered,
)

OURS, FOREIGN = registered(), {"AWS_INSTANCE_IPV4": IP}
INVALID = {"podSelector": {"matchLabels": {"not a key": "x"}}}
PODS = {
    "ready": lambda bench: bench.pod(),
    "unready": lambda bench: bench.pod(ready=False),
    "terminating": lambda bench: bench.pod(terminating=True),
    "lost": lambda bench: bench.lost_pod(),
    "none": lambda bench: None,
}


def bench_with(pod="ready", found=None, service=SERVICE, health=None, **flags):
    bench = Bench(**flags)
    bench.key = bench.source()
    PODS[pod](bench)
    shown = {} if health is None else {IP: health}
    return bench.open({IP: found} if found else {}, service, shown)


def told(action):
    if isinstance(action, actions.SetHealth):
        return f"SetHealth({action.healthy})"
    return action and type(action).__name__


@pytest.mark.parametrize(
    ("pod", "found", "expected"),
    [
        ("ready", None, "Register"),
        ("ready", OURS, None),
        ("ready", OURS | {"extra": "x"}, "Register"),
        ("ready", OURS | {"AWS_INIT_HEALTH_STATUS": "UNHEALTHY"}, None),
        ("ready", FOREIGN, None),
        ("ready", OURS | {"rollcall.dev/cluster-uid": "another"}, None),
        ("unready", None, None),
        ("unready", OURS, "Deregister"),
        ("terminating", OURS, "Deregister"),
        ("none", OURS, "Deregister"),
        ("none", FOREIGN, None),
        ("lost", OURS, None),
        ("lost", None, None),
        ("lost", registered(pod="its-predecessor"), "Deregister"),
    ],
)
def test_the_smallest_step(pod, found, expected):
    assert told(bench_with(pod, found).action()) == expected


@pytest.mark.parametrize(
    ("pod", "found", "health", "expected"),
    [
        ("unready", None, None, None),
        ("unready", OURS, True, "SetHealth(False)"),
        ("unready", OURS, False, None),
        ("ready", OURS, False, "SetHealth(True)"),
        ("ready", OURS, None, "SetHealth(True)"),
        ("terminating", OURS, True, "Deregister"),
        ("lost", OURS, True, None),
        ("lost", OURS, False, None),
        ("lost", OURS, None, None),
    ],
)
def test_with_custom_health_an_unready_pod_stays_and_a_hold_changes_nothing(
    pod, found, health, expected
):
    assert told(bench_with(pod, found, CUSTOM, health).action()) == expected


@pytest.mark.parametrize(
    ("service", "then"), [(SERVICE, "Deregister"), (CUSTOM, "SetHealth(False)")]
)
def test_a_hold_ends_at_its_deadline(service, then):
    bench = bench_with("lost", OURS, service, health=True)
    assert bench.plan().next_deadline(bench.now) == bench.now + 12
    bench.now += 12
    assert told(bench.action()) == then


def test_a_held_instance_that_is_registered_again_keeps_its_health():
    renamed = OURS | {"rollcall.dev/owner": "old-name/virtualnode/shop/web"}
    register = bench_with("lost", renamed, CUSTOM, health=False).action()
    assert register.attributes == OURS | {"AWS_INIT_HEALTH_STATUS": "UNHEALTHY"}


@pytest.mark.parametrize(("then", "expected"), [("ready", "Register"), ("unready", "Deregister")])
def test_after_a_lost_reply_the_instance_is_written_either_way(then, expected):
    bench = bench_with("ready")
    bench.lose_reply(bench.action())
    bench.list({IP: OURS} if then == "ready" else {})
    PODS[then](bench)
    assert told(bench.action()) == expected


def test_a_frozen_source_neither_repeats_nor_undoes_a_registration_whose_reply_was_lost():
    bench = bench_with("ready")
    bench.lose_reply(bench.action())
    bench.source(**INVALID)
    assert bench.action() is None


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize(
    ("pods", "winner"),
    [
        ([("unready", {"ready": False, "created": 9}), ("ready", {})], "ready"),
        ([("a", {"created": 1}), ("b", {"created": 2})], "b"),
        ([("a", {}), ("b", {})], "a"),
    ],
)
def test_between_pods_with_one_ip_registrable_then_newer_then_uid(pods, winner, order):
    bench = bench_with("none", service=CUSTOM)
    for name, options in order(pods):
        bench.pod(name, **options)
    assert bench.action().attributes["k8s.io/pod"] == winner


@pytest.mark.parametrize("order", [list, reversed])
def test_between_sources_the_oldest_wins(order):
    bench = Bench()
    bench.pod()
    for name, created in order([("a", 2), ("b", 1)]):
        bench.source(name, created=created)
    assert bench.open().action().attributes == registered(source="b")


@pytest.mark.parametrize(
    "mistake",
    [INVALID, {"cloud_map": {"serviceName": "forbidden"}, "labels": {"app": "db"}}],
    ids=["invalid", "forbidden"],
)
def test_a_frozen_source_adds_nothing_and_loses_an_instance_only_with_its_pod(mistake):
    bench = bench_with("ready", OURS, cloud_map_allow=["shop=shop.internal/web"])
    bench.pod("db-0", {"app": "db"}, ips=["10.0.0.2"])
    bench.source(**mistake)
    assert bench.plan().steps.keys().isdisjoint({IP, "10.0.0.2"})

    bench.pod(ready=False)
    assert told(bench.action()) == "Deregister"


def test_a_frozen_source_follows_only_the_pods_that_it_has_instances_for():
    bench = bench_with("ready", OURS)
    bench.pod("stranger", ips=["10.0.0.2"])
    bench.source(**INVALID)
    desired = bench.desired()
    assert (list(desired.instances), desired.frozen_pods) == ([IP], {"shop/web-0": {bench.key}})


def test_a_frozen_source_keeps_only_its_own_instances():
    bench = bench_with("ready", registered(source="another"))
    bench.source(**INVALID)
    assert told(bench.action()) == "Deregister"


def test_a_service_being_left_follows_the_pods_and_keeps_its_old_attributes():
    bench = bench_with("ready", OURS)
    bench.source(cloud_map={"serviceName": "new"}, port=9090)
    bench.pod("web-1", ips=["10.0.0.2"])
    assert bench.action() is None
    assert bench.action("10.0.0.2").attributes["AWS_INSTANCE_PORT"] == "9090"


def test_a_move_empties_the_old_service_only_once_that_is_recorded():
    bench = bench_with("ready", OURS)
    bench.source(cloud_map={"serviceName": "new"})
    bench.state.bind(bench.key, bench.state.bindings[bench.key]._replace(draining=True))
    assert bench.due() == ["SaveRecord"]
    bench.save_record()
    assert bench.due() == ["Deregister"]


def test_an_instance_of_a_namespace_that_is_not_watched_stays():
    bench = bench_with("none", registered(namespace="elsewhere"), watch_namespace=["shop"])
    assert bench.action() is None


def test_a_registration_waits_for_the_record_and_a_deregistration_does_not():
    bench = Bench()
    bench.source()
    bench.pod()
    bench.find()
    bench.list({"10.0.0.2": registered("dead", "10.0.0.2"), "10.0.0.3": FOREIGN})
    assert bench.due() == ["Deregister", "SaveRecord"]
    bench.save_record()
    assert bench.due() == ["Deregister", "Register"]


def replaced(count):
    """A service whose pods have all been replaced by one."""
    bench = bench_with("ready")
    bench.list({f"10.0.1.{n}": registered(f"old-{n}", f"10.0.1.{n}") for n in range(count)})
    return bench


def test_only_the_last_instance_waits_for_its_successor_and_not_for_long():
    bench = replaced(3)
    assert bench.due() == ["Deregister", "Deregister", "Register"]
    bench.now += SUCCESSOR_WAIT
    assert bench.due() == ["Deregister", "Deregister", "Deregister", "Register"]


@pytest.mark.parametrize("end", [Bench.succeed, lambda b, a: b.fail(a, "ResourceLimitExceeded")])
def test_the_last_instance_goes_once_its_successor_is_in_or_needs_its_place(end):
    bench = replaced(1)
    assert bench.due() == ["Register"]
    end(bench, bench.action())
    assert bench.due() == ["Deregister"]


@pytest.mark.parametrize(
    ("cloud_map", "ips", "record_types"),
    [
        ({}, [], None),
        ({}, ["fd00::1", IP], {"AAAA"}),
        ({}, [IP], {"A"}),
        ({"dns": {"recordTypes": ["SRV"]}}, [], {"SRV"}),
        ({"createService": False}, [IP], None),
    ],
)
def test_a_missing_service_is_created_once_it_may_be_and_its_family_is_known(
    cloud_map, ips, record_types
):
    bench = Bench()
    bench.source(cloud_map=cloud_map)
    bench.pod("unselected", {"app": "other"}, ips=ips)
    bench.find(None)
    create = bench.action(actions.CreateService)
    assert (create and create.new.record_types) == record_types
    assert "CreateService" not in bench.due(), "it must be recorded first"


@pytest.mark.parametrize(
    ("creator", "expected"), [(None, ["Describe"]), ("terraform", []), (OUR_CREATOR, ["UpdateTtl"])]
)
def test_the_ttl_is_the_oldest_sources_and_is_set_only_on_our_own_service(creator, expected):
    bench = Bench()
    for name, ttl, created in (("young", 600, 3), ("old", 5, 2), ("silent", None, 1)):
        bench.source(name, {"dns": {"ttl": ttl}}, created=created)
    bench.open(service=SERVICE._replace(ttl=60, creator=creator))
    assert bench.due() == expected
    assert bench.desired().ttl == 5


@pytest.mark.parametrize(
    ("policy", "creator", "instances", "expected"),
    [
        ("Delete", OUR_CREATOR, {}, ["DeleteService"]),
        ("Delete", OUR_CREATOR, {IP: FOREIGN}, ["DropRecord"]),
        ("Delete", "terraform", {}, ["DropRecord"]),
        ("Retain", "terraform", {}, ["DropRecord"]),
        ("Retain", OUR_CREATOR, {}, []),
    ],
)
def test_what_becomes_of_a_service_that_its_last_source_has_left(
    policy, creator, instances, expected
):
    bench = Bench()
    key = bench.source(cloud_map={"deletionPolicy": policy})
    bench.open()
    bench.now += SETTLE
    bench.delete_source(key)
    bench.state.unbind(key, bench.now)
    bench.save_record()
    assert bench.due() == ["Describe", "ListInstances"]

    bench.list(instances)
    bench.succeed(actions.Describe(SERVICE), SERVICE._replace(creator=creator))

    assert bench.due() == expected
    assert bench.state.records[TARGET].retained_by == ({DEPARTED} if policy == "Retain" else set())


@pytest.mark.parametrize(("urgent", "routine"), [(False, True), (True, False)])
def test_a_first_listing_is_routine_unless_something_has_changed(urgent, routine):
    bench = Bench()
    bench.source()
    bench.find()
    bench.state.urgent = urgent
    assert bench.plan().steps[actions.ListInstances].routine is routine


@pytest.mark.parametrize(("flags", "tried"), [({}, True), ({"dry_run": True}, False)])
def test_a_new_source_does_not_wait_long_for_a_slow_lookup(flags, tried):
    bench = Bench(**flags)
    bench.source(cloud_map={"dns": {"recordTypes": ["A"]}})
    bench.resolve()
    if tried:
        bench.save_record()
    assert bench.due() == ["FindService"]
    bench.now += 2
    assert ("CreateService" in bench.due()) is tried
