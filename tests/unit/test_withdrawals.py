"""Make before break and protection, where timing matters, each scripted in the simulation."""

import time
from dataclasses import replace

import pytest

from tests.simulation.cluster import WEB, Manifest
from tests.simulation.names import (
    CONFIG_MAP,
    DNS_NAMESPACE,
    REQUESTS,
    SERVICE,
    STATE_NAMESPACE,
    VIRTUAL_NODE,
)
from tests.simulation.world import Simulation

BLUE, RED = ([f"10.0.{colour}.{n}" for n in (1, 2, 3)] for colour in (1, 2))


def publish(sim, source):
    for app, ips in (("web", BLUE), ("red", RED)):
        for number, ip in enumerate(ips):
            sim.cluster.add_pod(f"{app}-{number}", ip, app=app)
    sim.cluster.apply(source)
    sim.start()
    sim.advance(60)
    assert present(sim) == BLUE


def present(sim):
    return sorted(sim.cloud.instances(WEB))


@pytest.mark.parametrize("action", ["throttle", "error", "slow"])
def test_displaced_instances_wait_for_as_long_as_the_cause_may_pass(action):
    with Simulation() as sim:
        publish(sim, Manifest())
        sim.cloud.fault(action, "RegisterInstance", seconds=120)
        sim.cluster.apply(Manifest(app="red"))
        sim.advance(20)
        sim.restart()
        sim.advance(20)
        assert set(BLUE) <= set(present(sim))

        sim.cluster.set_condition("web-0", "ContainersReady", False)
        sim.until(lambda: BLUE[0] not in present(sim), within=10)
        sim.heal()
        sim.check_settled()
        assert present(sim) == RED


def test_they_do_not_wait_for_a_registration_that_is_denied():
    with Simulation() as sim:
        publish(sim, Manifest())
        sim.cloud.fault("deny", "RegisterInstance")
        sim.cluster.apply(Manifest(app="red"))
        sim.until(lambda: present(sim) == [], within=20)


@pytest.mark.parametrize("protect", [False, True])
def test_at_a_quota_they_give_way_one_at_a_time(protect):
    def is_done():
        assert len(present(sim)) >= 2
        return present(sim) == RED

    with Simulation() as sim:
        sim.cloud.tuning.instances_per_service = 3
        publish(sim, Manifest(protect=protect))
        sim.cluster.apply(Manifest(app="red", protect=protect))
        sim.until(is_done, within=60)


MISTAKES = {
    "selector": {"app": "wbe"},
    "service name": {"service": f"{DNS_NAMESPACE}/wbe"},
    "removed settings": {"service": None},
}


@pytest.mark.parametrize("kind", [VIRTUAL_NODE, SERVICE])
@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize("while_down", [False, True])
def test_a_mistake_and_its_correction_cost_the_service_no_write(kind, mistake, while_down):
    with Simulation() as sim:
        publish(sim, source := Manifest(kind=kind, protect=True))
        began = sim.now
        if while_down:
            sim.stop()
        sim.cluster.apply(replace(source, **MISTAKES[mistake]))
        sim.restart()
        sim.advance(400)
        assert (present(sim), sim.cluster.reason(source)) == (BLUE, "Protected")

        sim.cluster.apply(source)
        sim.check_settled()
        calls = [*sim.cloud.calls("RegisterInstance"), *sim.cloud.calls("DeregisterInstance")]
        assert [call.time < began for call in calls if call.service == WEB] == [True] * len(BLUE)


def test_a_release_lets_go_once_and_the_next_typo_is_protected_again():
    with Simulation() as sim:
        publish(sim, source := Manifest(protect=True))
        for _ in range(2):
            sim.cluster.apply(replace(source, app="wbe"))
            sim.advance(60)
            assert present(sim) == BLUE
            sim.oracle.protection.note_release(source.key)
            sim.cluster.ask("release", source)
            sim.until(lambda: present(sim) == [], within=10)
            sim.cluster.apply(source)
            sim.check_settled()


def test_protection_lets_go_once_another_source_has_a_healthy_instance_there():
    with Simulation() as sim:
        publish(sim, source := Manifest(protect=True))
        sim.cluster.delete(source)
        sim.advance(60)
        assert (present(sim), sim.cluster.source(source)) == (BLUE, None)

        sim.cluster.apply(Manifest("red", app="red"))
        sim.check_settled()
        assert present(sim) == RED


def test_a_pasted_manifest_leaves_the_old_service_as_it_was():
    with Simulation() as sim:
        publish(sim, source := Manifest(protect=True))
        sim.cloud.fault("slow", "CreateService", seconds=5)
        sim.cluster.apply(replace(source, app="red", service=f"{DNS_NAMESPACE}/red"))
        for _ in range(200):
            sim.advance(0.5)
            assert present(sim) == BLUE
        assert sorted(sim.cloud.instances(f"{DNS_NAMESPACE}/red")) == RED


@pytest.mark.parametrize("seed", range(3))
def test_a_release_outlasts_a_deregistration_that_fails(seed):
    with Simulation(seed) as sim:
        publish(sim, source := Manifest(protect=True))
        sim.cluster.apply(replace(source, app="wbe"))
        sim.advance(60)
        sim.cloud.fault("fail", "DeregisterInstance", times=1)
        sim.oracle.protection.note_release(source.key)
        sim.cluster.ask("release", source)
        sim.until(lambda: present(sim) == [], within=60)


def test_a_prune_of_a_protected_source_and_another_keeps_their_service():
    with Simulation() as sim:
        publish(sim, source := Manifest(protect=True))
        sim.cluster.apply(other := Manifest("red", app="red"))
        sim.advance(60)
        for each in (source, other):
            sim.cluster.delete(each)
            sim.advance(30)
        sim.check_settled()
        assert sim.cloud.calls("DeleteService") == []


@pytest.mark.parametrize("made_at", ["0", "1e99", "NaN", "1" + "0" * 400, "NOW"])
def test_a_malformed_request_costs_the_leader_nothing(made_at):
    with Simulation() as sim:
        publish(sim, source := Manifest())
        text = f'{{"verb": ["release"], "source": "{source.key}", "madeAt": {made_at}}}'
        patch = {"data": {"odd": text.replace("NOW", str(time.time()))}}
        sim.api.patch(CONFIG_MAP, STATE_NAMESPACE, REQUESTS, patch, of_status=False)
        sim.advance(5)

        left = sim.api.get(CONFIG_MAP, STATE_NAMESPACE, REQUESTS).get("data") or {}
        assert ['"accepted": false' in each for each in left.values()] == [True] * (
            made_at == "NOW"
        )
