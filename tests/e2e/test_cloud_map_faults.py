"""Cloud Map misbehaves, and Rollcall says why, keeps what is there, and converges."""

import pytest

from rollcall.model.bodies import VIRTUAL_NODE
from tests.harness.waiting import eventually


def test_a_slow_or_failing_operation_holds_up_no_other(space, operator):
    space.fault("slow", instance="198.19.2.1", seconds=20)
    space.fault("fail", instance="198.19.2.2", code="ACCESS_DENIED")
    space.pod("slow", sandbox={"ips": "198.19.2.1"})
    space.pod("failing", sandbox={"ips": "198.19.2.2"})
    space.virtual_node()

    assert "servicediscovery:RegisterInstance" in space.wait_for("AccessDenied")
    ip = space.pod("web-0")
    space.wait_for_instances(ip)
    space.emulator.heal()
    space.wait_for_instances(ip, "198.19.2.2")

    assert space.writes().count(("RegisterInstance", "198.19.2.1")) == 1


def test_one_sources_failures_do_not_hold_anothers_finalizer(space, operator):
    space.fault("error", operation="RegisterInstance", instance="198.19.3.*")
    for number in range(1, 9):
        space.pod(f"failing-{number}", {"app": "failing"}, sandbox={"ips": f"198.19.3.{number}"})
    space.virtual_node("failing", labels={"app": "failing"}, cloud_map={"serviceName": "web"})
    space.virtual_node()
    space.wait_for_instances(space.pod("web-0"))

    space.kubectl("delete", "rvn", "web", "--timeout=20s")

    assert space.condition("failing")["reason"] == "CloudMapError"


def test_a_source_that_returns_while_its_service_is_being_left_loses_nothing(space, operator):
    space.create_service()
    ip = space.pod("web-0")
    space.virtual_node()
    space.wait_for("Synced")
    space.fault("throttle", operation="GetService", times=4)
    space.delete(VIRTUAL_NODE, "web")
    eventually(lambda: space.calls("GetService") and not space.get(VIRTUAL_NODE, "web"))

    space.virtual_node()

    space.wait_for("Synced")
    eventually(lambda: "success" in [call["result"] for call in space.calls("GetService")])
    assert list(space.instances()) == [ip]
    eventually(lambda: len(space.records()), 1)


def test_a_pod_that_dies_in_mid_registration_is_deregistered_after_it(space, operator):
    space.fault("slow", operation="RegisterInstance", seconds=1.5)
    space.virtual_node()
    ip = space.pod("web-0")
    eventually(lambda: space.calls("RegisterInstance"))

    space.kill("web-0")

    eventually(lambda: [call["result"] for call in space.calls("DeregisterInstance")], ["success"])
    space.wait_for_instances()
    assert space.writes().count(("RegisterInstance", ip)) == 1


def test_throttling_slows_it_down_and_it_converges(space, operator):
    space.fault("throttle", operation="RegisterInstance", above=4)
    ips = [space.pod(f"web-{number}") for number in range(16)]

    space.virtual_node()

    space.wait_for_instances(*ips, timeout=60)
    refused = [call for call in space.calls("RegisterInstance") if call["result"] != "success"]
    assert 0 < len(refused) < 5 * len(ips)
    assert operator.metric("rollcall_cloud_map_calls_total", result="ThrottlingException")


@pytest.mark.parametrize("fault", ["lose-reply", "error"])
def test_each_call_can_go_unanswered_once(space, operator, fault):
    space.emulator.tune(operation_delay=1)
    for operation in ("CreateService", "RegisterInstance", "DeregisterInstance", "DeleteService"):
        space.fault(fault, operation=operation, times=1)
    ip = space.pod("web-0")

    space.virtual_node()
    space.wait_for("Synced")
    assert list(space.instances()) == [ip]
    space.kubectl("delete", "rvn", "web", "--timeout=30s")

    assert space.instances() == {}
    eventually(space.services, {})
    eventually(space.records, [])


def test_reads_that_lag_cause_no_extra_write_and_leave_nothing_behind(space, any_operator):
    any_operator.ensure("--cloud-map-settle-time=3s", "--cloud-map-resync=1s")
    space.emulator.tune(read_lag=2)
    kept = space.pod("kept")
    space.pod("brief")
    space.virtual_node()
    space.wait_for("Synced")

    space.kill("brief")

    eventually(lambda: "success" in [call["result"] for call in space.calls("DeregisterInstance")])
    space.wait_for_listings(4)
    assert list(space.instances()) == [kept]
    assert len(space.calls("RegisterInstance")) == 2


def test_a_listing_that_fails_deregisters_nothing(space, any_operator):
    any_operator.ensure("--cloud-map-settle-time=3s", "--cloud-map-resync=1s")
    ip = space.pod("web-0")
    space.virtual_node()
    space.wait_for("Synced")

    space.fault("deny", operation="ListInstances")

    assert "servicediscovery:ListInstances" in space.wait_for("AccessDenied")
    space.wait_for_instances(ip, space.pod("web-1"))
    assert not space.calls("DeregisterInstance")


def test_a_call_that_waited_for_the_limiter_is_dropped_if_no_longer_wanted(space, any_operator):
    any_operator.ensure("--cloud-map-rate=RegisterInstance=0.01:1")
    space.virtual_node()
    first = space.pod("first")
    space.wait_for_instances(first)
    space.pod("queued")
    space.wait_for("Syncing")

    space.kill("first")  # its deregistration must not wait behind the registration
    space.wait_for_instances()
    space.kill("queued")

    space.wait_for("Synced")
    assert len(space.calls("RegisterInstance")) == 1


def test_the_finalizer_gives_up_and_the_cleanup_goes_on_from_the_records(space, any_operator):
    any_operator.ensure("--finalizer-timeout=2s")
    ip = space.pod("web-0")
    space.virtual_node()
    space.wait_for("Synced")
    space.fault("error")

    space.delete(VIRTUAL_NODE, "web")

    eventually(lambda: space.get(VIRTUAL_NODE, "web"), None)
    eventually(lambda: "FinalizerTimedOut" in space.events())
    any_operator.stop()
    space.emulator.heal()
    assert list(space.instances()) == [ip]
    any_operator.start()
    eventually(space.services, {})
