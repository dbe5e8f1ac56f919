"""A reconcile that looks only at what has changed does and says what a full pass would."""

import contextlib
import math
import random
from unittest import mock

import pytest

from rollcall.catalog.status import StatusStore
from rollcall.clients.directory import NamespaceLookup, ServiceLookup
from rollcall.model.pods import GATE
from rollcall.publish.cloudmap import actions, controller
from tests.harness import records
from tests.harness.planning import (
    ACCOUNT,
    CUSTOM,
    NAMESPACE,
    SERVICE,
    TARGET,
    Bench,
    aws_error,
    registered,
)

KEY = TARGET._replace(namespace=NAMESPACE.arn)
IPS = [f"10.0.0.{number}" for number in range(1, 6)]
APPS = ["web", "web", "web", "frozen", "leaving", "deleted", "nobody's"]
GATED = {"readinessGates": [{"conditionType": GATE}]}


class Calls:
    """An executor whose calls wait until the test ends them."""

    def __init__(self):
        self.due, self.events = {}, {}

    def sync(self, key, due, only):
        kept = {} if only is None else self.due[key]
        self.due[key] = {slot: step for slot, step in kept.items() if slot not in only} | due

    def take_events(self, key):
        return self.events.pop(key, [])

    def is_busy(self, key):
        return True


class Twin:
    def __init__(self, bench, *, always_full):
        self.bench, self.always_full = bench, always_full
        self.calls = Calls()
        self.controller = controller.CloudMapController(
            bench.catalog, bench.config, self.calls, [], StatusStore()
        )
        self.announced = set()
        self.controller.statuses.gate_changed.subscribe(self.announced.add)

    def reconcile(self, jitter):
        for key in (TARGET, KEY, KEY):  # the first may ask for another
            if self.always_full:
                self.controller._inbox.note(key).everything = True
            with mock.patch.object(random, "uniform", return_value=jitter):
                self.controller.reconcile(key)

    def gates(self):
        catalog, statuses = self.bench.catalog, self.controller.statuses
        return {
            (uid, key): statuses.gate_status(key, member.pod)
            for key, entry in catalog.entries.items()
            for uid, member in entry.members.items()
            if member.pod.closed_gates
        }

    def outlook(self):
        statuses, schedule = self.controller.statuses, self.controller.views[KEY].schedule
        return {
            "calls": self.calls.due[KEY],
            "later": {slot: step for slot, step in schedule.steps.items() if step.action},
            "bindings": self.controller.services[KEY].bindings,
            "statuses": {key: statuses._of(key) for key in self.bench.catalog.entries},
            "gates": self.gates(),
        }


class Scenario:
    """Two controllers that hear the same changes and outcomes. One makes only full passes."""

    def __init__(self, seed, service):
        self.random, self.service = random.Random(seed), service
        self.bench = Bench()
        self.twins = [Twin(self.bench, always_full=each) for each in (False, True)]
        self.instances = {IPS[0]: registered("a", IPS[0], "frozen"), IPS[4]: {"task": "ecs"}}
        self.under_way = {}

    def begin(self):
        bench = self.bench
        for name in ("web", "frozen", "leaving", "deleted"):
            bench.source(name, {"podLabels": ["AWS_X"]}, labels={"app": name})
        bench.source("twin", labels={"app": "web"}, created=1)
        for name, app, ip in zip("abc", APPS[3:], IPS, strict=False):
            bench.pod(name, {"app": app}, ips=[ip])
        for _ in range(7):
            self.reconcile()
            for slot in list(self.twins[0].calls.due[KEY]):
                self.send(slot)
                self.end(slot, "success")
            found = NamespaceLookup(NAMESPACE, "us-east-1", frozenset({ACCOUNT}))
            if resolve := self.twins[0].calls.due[TARGET].get(actions.Resolve):
                self.tell(actions.Succeeded(resolve.action, found), TARGET)
        bench.source("frozen", podSelector={"matchLabels": {"not a key": "x"}})
        bench.source("leaving", {"serviceName": "new"}, labels={"app": "leaving"})
        bench.delete_source(records.virtual_node("deleted")[0].key)

    def reconcile(self):
        jitter = self.random.uniform(0.8, 1.2)
        for twin in self.twins:
            twin.reconcile(jitter)

    def step(self):
        """Returns the UID of the pod that it changed, if any."""
        pick = self.random.choice
        self.bench.now += pick([0, 0, 0.3, 1, 7])
        unsent = [slot for slot in self.twins[0].calls.due[KEY] if slot not in self.under_way]
        if unsent and pick([True, False]):
            self.send(pick(unsent))
        if self.under_way and pick([True, False]):
            how = pick(["success"] * 4 + ["NoReply", "InternalError", "ResourceLimitExceeded"])
            self.end(pick(list(self.under_way)), how)
        return self.change_pod() if pick([True, False, False]) else None

    def change_pod(self):
        pick = self.random.choice
        name, what = pick("abcde"), pick(["ready"] * 3 + ["unready", "lost", "ending", "deleted"])
        labels = {"app": pick(APPS)} | pick([{}, {"AWS_X": "reserved"}])
        options = {"labels": labels, "ips": [pick(IPS)], **pick([{}, GATED])}
        if what == "deleted":
            self.bench.catalog.drop_pod(name)
        elif what == "lost":
            self.bench.lost_pod(name, **options)
        else:
            self.bench.pod(name, ready=what != "unready", terminating=what == "ending", **options)
        return name

    def send(self, slot):
        action = self.under_way[slot] = self.twins[0].calls.due[KEY][slot].action
        self.tell(actions.Sent(action, self.bench.now))

    def end(self, slot, how):
        action = self.under_way.pop(slot)
        if how == "success":
            self.tell(actions.Succeeded(action, self.carry_out(action)))
        elif how == "NoReply" and isinstance(action, actions.CloudMapWrite):
            self.tell(actions.OutcomeUnknown(action, aws_error(how)))
        else:
            self.tell(actions.Failed(action, aws_error(how)))

    def carry_out(self, action):
        match action:
            case actions.FindService():
                return ServiceLookup(self.service, self.bench.now)
            case actions.Describe():
                return self.service
            case actions.ListInstances():
                return dict(self.instances)
            case actions.ListOperations():
                return set()
            case actions.ReadHealth():
                return {each: self.random.random() < 0.7 for each in self.instances}
            case actions.Register():
                self.instances[action.instance_id] = action.attributes
            case actions.Deregister():
                self.instances.pop(action.instance_id, None)
        return None

    def tell(self, event, key=KEY):
        for twin in self.twins:
            twin.calls.events.setdefault(key, []).append(event)


@pytest.mark.parametrize("service", [SERVICE, CUSTOM], ids=["plain", "custom health"])
@pytest.mark.parametrize("seed", [2, 10, 15, 17, 23])
async def test_the_incremental_plan_and_statuses_are_the_full_ones(seed, service, monkeypatch):
    scenario = Scenario(seed, service)
    monkeypatch.setattr(controller, "clock", lambda: scenario.bench.now)
    quick, full = scenario.twins
    with contextlib.ExitStack() as stack:
        for twin in scenario.twins:
            stack.enter_context(twin.controller.subscribed())
        scenario.begin()
        scenario.reconcile()
        full_passes, steps = 0, 100
        for _ in range(steps):
            gates, view = quick.gates(), quick.controller.views[KEY]
            quick.announced.clear()
            changed_pod = scenario.step()
            scenario.reconcile()

            assert quick.outlook() == full.outlook()
            deadlines = [
                twin.controller.views[KEY].schedule.next_deadline(scenario.bench.now)
                for twin in scenario.twins
            ]
            assert deadlines[0] <= deadlines[1] < math.inf
            news = {
                uid for (uid, key), gate in quick.gates().items() if gate != gates.get((uid, key))
            }
            assert news <= {changed_pod, *quick.announced}
            full_passes += quick.controller.views[KEY] is not view
    assert full_passes < steps / 2
