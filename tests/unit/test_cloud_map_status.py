"""Conditions and gate results, and that none is read before it is up to date."""

import pytest

from rollcall.catalog.status import StatusStore
from rollcall.model.pods import GATE
from rollcall.publish.cloudmap import actions
from rollcall.publish.cloudmap.controller import CloudMapController
from tests.harness import records
from tests.harness.planning import CUSTOM, IP, SERVICE, TARGET, Bench, registered

GATED = {"readinessGates": [{"conditionType": GATE}]}
WITH_TTL = SERVICE._replace(ttl=60)


def confirmed(bench, service=SERVICE):
    bench.open({IP: registered()}, service, {IP: True})


def failing(code):
    return lambda bench: bench.open().fail(bench.action(), code)


def unrecorded(bench):
    bench.find()
    bench.list({})
    bench.fail(bench.action(TARGET), "AccessDeniedException")


def unwanted_but_under_way(bench):
    confirmed(bench)
    bench.pod(ready=False)
    bench.state.sent(bench.action(), bench.now)
    bench.pod(**GATED)


def health_not_shown(bench):
    bench.open(service=CUSTOM).succeed(bench.action())


def record_cannot_grow(bench):
    confirmed(bench)
    bench.source("another", labels={"app": "other"})
    bench.fail(bench.action(TARGET), "AccessDeniedException")


def failing_after_confirmation(action):
    return lambda bench: (confirmed(bench), bench.fail(action(SERVICE), "AccessDeniedException"))


CASES = {
    "not looked at": (lambda bench: None, None, "Pending", "Pending"),
    "not listed": (Bench.find, None, "Pending", "Pending"),
    "not registered": (Bench.open, False, "Syncing", "Syncing"),
    "not recorded": (unrecorded, False, "AccessDenied", "AccessDenied"),
    "denied": (failing("AccessDeniedException"), False, "AccessDenied", "AccessDenied"),
    "duplicate": (failing("DuplicateRequest"), False, "Syncing", "Syncing"),
    "lost reply": (
        lambda bench: (bench.open().lose_reply(bench.action()), bench.list({IP: registered()})),
        False,
        "CloudMapUnreachable",
        "CloudMapUnreachable",
    ),
    "being deregistered": (unwanted_but_under_way, False, "Syncing", "Syncing"),
    "health not shown": (health_not_shown, False, "Syncing", "Syncing"),
    "clash": (lambda bench: bench.open({IP: {}}), False, "InstanceClash", "InstanceClash"),
    "CNAME": (
        lambda bench: bench.open(service=SERVICE._replace(record_types={"CNAME"})),
        False,
        "UnsupportedService",
        "UnsupportedService",
    ),
    "no such address": (
        lambda bench: bench.open(service=SERVICE._replace(record_types={"AAAA"})),
        False,
        "MissingAddress",
        "MissingAddress",
    ),
    "confirmed": (confirmed, True, "Synced", "Registered"),
    "record cannot grow": (record_cannot_grow, True, "Synced", "Registered"),
    "confirmed healthy": (lambda bench: confirmed(bench, CUSTOM), True, "Synced", "Registered"),
    "listing fails": (
        failing_after_confirmation(actions.ListInstances),
        False,
        "AccessDenied",
        "Registered",
    ),
    "GetService fails": (
        failing_after_confirmation(actions.Describe),
        True,
        "Synced",
        "Registered",
    ),
    "TTL to be set": (lambda bench: confirmed(bench, WITH_TTL), None, "Pending", "Registered"),
    "TTL not ours": (
        lambda bench: confirmed(bench, WITH_TTL._replace(creator="terraform")),
        True,
        "TtlNotUpdated",
        "Registered",
    ),
}


@pytest.fixture
def bench():
    bench = Bench()
    bench.key = bench.source(cloud_map={"dns": {"ttl": 5}})
    bench.pod(**GATED)
    return bench


@pytest.mark.parametrize("case", CASES)
def test_the_condition_and_the_gate(bench, case):
    arrange, *expected = CASES[case]
    arrange(bench)
    statuses = bench.statuses()
    condition = statuses.condition(bench.key)
    [gate] = statuses.gate_status(bench.key, bench.catalog.pods["web-0"])
    assert [condition.synced, condition.reason, gate.reason] == expected
    assert condition.needs_finalizer


@pytest.mark.parametrize(("lost_nodes", "reason"), [(0, "Syncing"), (3, "WithdrawalsHeld")])
def test_a_held_instance_is_not_synced(bench, lost_nodes, reason):
    confirmed(bench)
    bench.lost_pod()
    for number in range(lost_nodes):
        bench.catalog.put_node(records.node(f"n{number}", ready=False))
    bench.node_loss.reassess(bench.now)
    assert bench.statuses().condition(bench.key).reason == reason


@pytest.mark.parametrize(
    "change",
    [
        lambda bench: bench.pod("web-1", ips=["10.0.0.2"]),
        lambda bench: bench.pod(ready=False),
        lambda bench: bench.catalog.drop_pod("web-0"),
        lambda bench: bench.catalog.put_node(records.node(zone="zone-b")),
        lambda bench: bench.source(port=9090),
        lambda bench: (bench.delete_source(bench.key), bench.source(uid="successor")),
    ],
)
def test_any_change_to_a_source_or_its_pods_outdates_its_status(bench, change):
    confirmed(bench)
    statuses = bench.statuses()
    assert statuses.is_current(bench.key)
    assert statuses.is_confirmed_elsewhere(bench.key, TARGET)

    change(bench)

    assert not statuses.is_current(bench.key)
    assert not statuses.is_confirmed_elsewhere(bench.key, TARGET)


class IdleExecutor:
    def __init__(self):
        self.syncs = 0

    def sync(self, key, due, only):
        self.syncs += 1

    def take_events(self, key):
        return []

    def is_busy(self, key):
        return False


async def test_readers_wait_for_a_reconcile_and_reading_starts_nothing(bench):
    store, executor, announced = StatusStore(), IdleExecutor(), []
    store.changed.subscribe(announced.append)
    controller = CloudMapController(bench.catalog, bench.config, executor, [], store)
    controller.start()
    assert not store.is_current(bench.key)

    controller.reconcile(TARGET)

    assert (store.is_current(bench.key), announced) == (True, [bench.key])
    assert [each.reason for each in store.read(bench.key)] == ["Pending"]
    gates = controller.statuses.gate_status(bench.key, bench.catalog.pods["web-0"])
    assert [each.reason for each in gates] == ["Pending"]
    assert executor.syncs == 1
