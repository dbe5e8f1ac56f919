"""Cloud Map cases that turn on timing, each scripted in the simulation under its oracle."""

from dataclasses import replace

import pytest
from prometheus_client import REGISTRY

from tests.simulation.cluster import WEB, Manifest
from tests.simulation.names import DNS_NAMESPACE, GATE, SERVICE
from tests.simulation.world import Simulation

OLD, NEW = "10.0.0.1", "10.0.0.2"
NEXT = f"{DNS_NAMESPACE}/next"


def publish(sim, source, **pod):
    """Start the operator, and leave it at rest with one pod registered."""
    sim.cluster.add_pod("old", OLD, **pod)
    sim.cluster.apply(source)
    sim.start()
    sim.advance(60)
    assert list(sim.cloud.instances(source.service)) == [OLD]


def test_our_own_deregistration_wakes_a_pod_that_waits_for_quota():
    with Simulation() as sim:
        sim.cloud.tuning.instances_per_namespace = 1
        publish(sim, Manifest())
        sim.cluster.add_pod("new", NEW)
        sim.until(lambda: sim.cluster.reason(Manifest()) == "QuotaExceeded", within=5)
        sim.cluster.remove_pod("old")
        sim.until(lambda: NEW in sim.cloud.instances(WEB), within=10)


def test_our_own_deregistration_wakes_another_service_of_the_namespace():
    with Simulation() as sim:
        sim.cloud.tuning.instances_per_namespace = 1
        publish(sim, Manifest())
        sim.cluster.add_pod("new", NEW, app="next")
        sim.cluster.apply(waiting := Manifest("next", app="next", service=NEXT))
        sim.until(lambda: sim.cluster.reason(waiting) == "QuotaExceeded", within=5)
        sim.cluster.remove_pod("old")
        sim.until(lambda: NEW in sim.cloud.instances(NEXT), within=10)


def replace_the_only_pod_while_down(sim):
    publish(sim, Manifest())
    sim.stop()
    sim.cluster.remove_pod("old")
    sim.cluster.add_pod("new", NEW)
    sim.advance(30)
    sim.start()


def test_a_pod_replaced_while_down_never_leaves_its_service_empty():
    with Simulation() as sim:
        replace_the_only_pod_while_down(sim)
        sim.cloud.fault("slow", "RegisterInstance", seconds=1)
        sim.until(lambda: OLD not in sim.cloud.instances(WEB), within=15)
        assert NEW in sim.cloud.instances(WEB)


@pytest.mark.parametrize("action", ["deny", "error", "fail", "throttle", "slow"])
def test_a_dead_pod_waits_only_a_few_seconds_for_its_successor(action):
    with Simulation() as sim:
        replace_the_only_pod_while_down(sim)
        began = sim.now
        sim.cloud.fault(action, "RegisterInstance", seconds=120)
        sim.until(lambda: OLD not in sim.cloud.instances(WEB), within=15)
        assert NEW not in sim.cloud.instances(WEB)
        registration = sim.cloud.calls("RegisterInstance", since=began)[0]
        assert registration.time < sim.cloud.calls("DeregisterInstance", since=began)[0].time


def label_the_pod(sim):
    sim.cluster.label("old", tier="gold")


def restart(sim):
    sim.restart()


def lose_most_nodes(sim):
    sim.cluster.set_node_ready("node-3", False)
    sim.cluster.set_node_ready("node-4", False)


@pytest.mark.parametrize("disturb", [label_the_pod, restart, lose_most_nodes])
def test_a_lost_nodes_unhealthy_pod_is_not_made_healthy(disturb):
    with Simulation() as sim:
        publish(sim, Manifest(custom_health=True), node="node-2")
        sim.cluster.set_node_ready("node-2", False)
        sim.until(lambda: sim.cloud.instances(WEB)[OLD].health == "UNHEALTHY", within=20)
        sim.advance(10)
        disturb(sim)
        for _ in range(120):
            sim.advance(0.5)
            assert sim.cloud.instances(WEB)[OLD].health == "UNHEALTHY"


def assert_gate_times_out_only_on_aws(sim):
    """RegisterInstance is denied from now on, and --gate-timeout is 60 s."""
    sim.advance(55)
    assert sim.cluster.gate("new")["status"] == "False"
    sim.until(lambda: sim.cluster.gate("new")["status"] == "True", within=45)
    assert sim.cluster.gate("new")["reason"] == "TimedOut"


def test_time_spent_on_a_missing_namespace_does_not_open_a_gate_after_a_restart():
    with Simulation(gate_timeout="60s") as sim:
        sim.cluster.add_pod("new", NEW, gates=[GATE])
        sim.cluster.apply(Manifest(service="later.internal/web"))
        sim.start()
        sim.advance(120)
        assert sim.cluster.gate("new")["reason"] == "NamespaceNotFound"
        sim.restart()
        sim.advance(120)
        assert sim.cluster.gate("new")["status"] == "False"
        sim.cloud.fault("deny", "RegisterInstance")
        sim.cloud.add_namespace("later.internal", "HTTP")
        assert_gate_times_out_only_on_aws(sim)


def test_time_spent_with_no_source_does_not_open_a_gate():
    with Simulation(gate_timeout="60s") as sim:
        sim.cluster.add_pod("new", NEW, gates=[GATE])
        sim.start()
        sim.advance(120)
        assert sim.cluster.gate("new")["reason"] == "NoSource"
        sim.cloud.fault("deny", "RegisterInstance")
        sim.cluster.apply(Manifest())
        assert_gate_times_out_only_on_aws(sim)


def test_a_move_only_goes_forward():
    with Simulation() as sim:
        ips = [f"10.0.1.{number}" for number in range(1, 5)]
        for ip in ips:
            sim.cluster.add_pod(f"pod-{ip}", ip)
        sim.cluster.apply(Manifest())
        sim.start()
        sim.advance(60)
        sim.cloud.fault("deny", "DeregisterInstance", instance=ips[0])
        sim.cluster.apply(Manifest(service=NEXT))
        sim.until(lambda: list(sim.cloud.instances(WEB)) == ips[:1], within=30)
        drained = sim.now
        sim.cloud.fault("deny", "RegisterInstance", service=NEXT)
        sim.cluster.add_pod("new", NEW)
        sim.advance(2)
        sim.restart()
        sim.advance(60)
        assert {call.service for call in sim.cloud.calls("RegisterInstance", drained)} == {NEXT}
        sim.heal()
        sim.check_settled()
        assert WEB not in sim.cloud.services()


def test_a_service_is_not_created_until_the_address_family_is_known():
    with Simulation() as sim:
        sim.cluster.add_pod("pending", None)
        sim.cluster.apply(Manifest())
        sim.start()
        sim.advance(60)
        assert not sim.cloud.services()
        sim.cluster.add_pod("new", "fd00::1")
        sim.until(lambda: "fd00::1" in sim.cloud.instances(WEB), within=5)
        records = sim.cloud.services()[WEB].description["DnsConfig"]["DnsRecords"]
        assert [record["Type"] for record in records] == ["AAAA"]


def test_a_failed_removal_of_a_services_record_is_retried():
    with Simulation() as sim:
        publish(sim, Manifest())
        sim.cluster.delete(Manifest())
        sim.until(lambda: sim.cloud.calls("DeleteService"), within=30, every=0.001)
        fault = sim.kube_fault("error", "configmaps", times=2)
        sim.until(lambda: not sim.api.records(), within=30)
        assert fault.times == 0


def test_a_failed_removal_of_recorded_annotations_is_retried():
    with Simulation() as sim:
        publish(sim, source := Manifest(kind=SERVICE))
        assert len(sim.api.records()) == 2
        fault = sim.kube_fault("error", "configmaps", times=2)
        sim.cluster.apply(replace(source, service=None))
        sim.until(lambda: not sim.api.records(), within=60)
        assert fault.times == 0


def test_a_freed_place_wakes_one_of_the_many_services_that_wait_for_it():
    with Simulation() as sim:
        sim.cloud.tuning.instances_per_namespace = 1
        publish(sim, Manifest())
        for number in range(10):
            name = f"s{number}"
            sim.cluster.add_pod(name, f"10.0.1.{number}", app=name)
            sim.cluster.apply(Manifest(name, app=name, service=f"{DNS_NAMESPACE}/{name}"))
        sim.advance(20)
        freed_at = sim.now
        sim.cluster.remove_pod("old")
        sim.advance(10)
        assert [each.result for each in sim.cloud.calls("RegisterInstance", freed_at)] == [
            "success"
        ]


def test_a_namespace_that_is_made_anew_is_found_while_its_service_is_awaited():
    with Simulation(judged=False) as sim:
        sim.cluster.add_pod("old", OLD)
        sim.cluster.apply(source := Manifest(create_service=False))
        sim.start()
        sim.until(lambda: sim.cluster.reason(source) == "ServiceNotFound", within=10)
        sim.cloud.clear()
        sim.cloud.add_namespace(DNS_NAMESPACE, "DNS_PRIVATE")
        sim.cloud.create_service(WEB)
        sim.until(lambda: OLD in sim.cloud.instances(WEB), within=150)


@pytest.mark.parametrize("retain", [False, True])
def test_a_run_with_another_accounts_credentials_loses_no_record(retain):
    with Simulation(judged=False) as sim:
        publish(sim, source := Manifest(retain=retain))
        sim.stop()
        restore = sim.cloud.clear()
        sim.cloud.add_namespace(DNS_NAMESPACE, "DNS_PRIVATE", account="210987654321")
        sim.cluster.delete(source)
        sim.restart()
        sim.advance(600)

        restore()
        sim.restart()

        sim.advance(600)
        assert (sim.cloud.instances(WEB), WEB in sim.cloud.services()) == ({}, retain)


def test_retain_ends_with_the_service_that_was_retained():
    with Simulation() as sim:
        publish(sim, retaining := Manifest(retain=True))
        sim.cluster.delete(retaining)
        sim.advance(60)
        sim.cloud.by_hand("DeleteService", WEB)
        sim.cluster.apply(Manifest())
        sim.until(lambda: OLD in sim.cloud.instances(WEB), within=30)
        sim.cluster.delete(Manifest())
        sim.until(lambda: WEB not in sim.cloud.services(), within=120)


def test_operations_that_fail_as_throttled_slow_the_calls_down_and_are_counted():
    def throttles():
        labels = {"operation": "RegisterInstance"}
        return REGISTRY.get_sample_value("rollcall_cloud_map_throttles_total", labels) or 0

    def registrations_in_ten_seconds(code):
        with Simulation(judged=False) as sim:
            for number in range(100):
                sim.cluster.add_pod(f"web-{number}", f"10.0.1.{number}")
            sim.cluster.apply(Manifest())
            sim.cloud.fault("fail", "RegisterInstance", code=code)
            sim.start()
            sim.advance(10)
            return len(sim.cloud.calls("RegisterInstance"))

    before = throttles()
    unthrottled = registrations_in_ten_seconds("INTERNAL_FAILURE")
    assert throttles() == before
    assert registrations_in_ten_seconds("THROTTLED_REQUEST") < 0.7 * unthrottled
    assert throttles() >= before + 100


def test_a_dead_pod_is_withdrawn_after_a_restart_though_its_services_record_cannot_grow():
    with Simulation() as sim:
        publish(sim, Manifest())
        sim.stop()
        sim.cluster.add_pod("new", NEW, app="next")
        sim.cluster.apply(second := Manifest("second", app="next"))
        sim.cluster.remove_pod("old")
        sim.start()
        sim.kube_fault("error", "configmaps", verbs=("patch", "create"))

        sim.until(lambda: OLD not in sim.cloud.instances(WEB), within=5)
        sim.until(lambda: sim.cluster.reason(second) == "CannotRecord", within=5)


def test_a_release_reaches_a_source_whose_selector_and_service_are_both_mistaken():
    with Simulation() as sim:
        publish(sim, source := Manifest(protect=True))
        sim.cluster.apply(source := replace(source, app="typo", service="nowhere.internal/web"))
        sim.advance(60)
        assert list(sim.cloud.instances(WEB)) == [OLD]
        sim.cluster.ask("release", source)
        sim.until(lambda: not sim.cloud.instances(WEB), within=15)
