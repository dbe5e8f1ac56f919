"""What waits for what in Cloud Map, and what must not wait."""

import pytest

from rollcall.model.bodies import POD, VIRTUAL_NODE, conditions_of
from tests.harness.waiting import eventually

GATE = "rollcall.dev/cloud-map-registered"


@pytest.mark.parametrize("service", ["web", "neighbour"])
def test_our_own_deregistration_wakes_a_registration_that_waits_for_quota(space, operator, service):
    space.virtual_node()
    space.virtual_node("neighbour", labels={"app": "neighbour"})
    space.wait_for_instances(space.pod("old"))
    space.emulator.tune(instances_per_namespace=1)
    new = space.pod("new", {"app": service})
    space.wait_for("QuotaExceeded", service)

    space.kill("old")

    # Unless it is woken, the registration is retried only after this wait has given up.
    space.wait_for_instances(new, service=service)
    space.wait_for("Synced", service)


@pytest.fixture
def replaced_while_down(space, operator):
    """The IPs of a service's only pod and of its successor. The operator is left stopped."""
    old = space.pod("old", sandbox={"ips": "198.19.11.1"})
    space.virtual_node()
    space.wait_for_instances(old)
    space.wait_for("Synced")
    operator.stop()
    space.kill("old")
    return old, space.pod("new", sandbox={"ips": "198.19.11.2"})


def test_the_successor_of_a_services_only_pod_is_registered_first(
    space, operator, replaced_while_down
):
    old, new = replaced_while_down
    before = len(space.writes())

    operator.start()

    space.wait_for_instances(new)
    assert space.writes()[before:] == [("RegisterInstance", new), ("DeregisterInstance", old)]


def test_a_dead_pod_is_withdrawn_even_if_its_successor_cannot_be_registered(
    space, operator, replaced_while_down
):
    space.fault("error", operation="RegisterInstance")

    operator.start()

    space.wait_for_instances()


@pytest.fixture
def starved_of_get_service(space, any_operator):
    """An empty source, whose service's resync has come to wait for a GetService."""
    any_operator.ensure("--cloud-map-rate=GetService=0.02:1", "--cloud-map-resync=1s")
    space.virtual_node(cloud_map={"healthCheck": "Custom"})
    space.wait_for("Synced")
    any_operator.wait_a_while(3)  # the first resync may use the one call that is allowed


@pytest.mark.usefixtures("starved_of_get_service")
def test_a_gate_does_not_wait_for_a_slow_get_service(space):
    ip = space.pod("web-0", readinessGates=[{"conditionType": GATE}])

    eventually(
        lambda: conditions_of(space.get(POD, "web-0")).get(GATE, {}).get("reason"), "Registered"
    )
    assert list(space.instances(HealthStatus="HEALTHY")) == [ip]


@pytest.mark.usefixtures("starved_of_get_service")
def test_an_empty_sources_finalizer_does_not_wait_for_a_slow_get_service(space):
    assert space.get(VIRTUAL_NODE, "web")["metadata"]["finalizers"]

    space.delete(VIRTUAL_NODE, "web")

    eventually(lambda: space.get(VIRTUAL_NODE, "web"), None)


@pytest.fixture
def denied_creation(space, operator):
    """Two sources, `staying` and `leaving`, of a service that may not be created."""
    space.fault("deny", service="web", operation="CreateService")
    for name in ("staying", "leaving"):
        space.virtual_node(name, cloud_map={"serviceName": "web"})
    for name in ("staying", "leaving"):
        assert "servicediscovery:CreateService" in space.wait_for("AccessDenied", name)


@pytest.mark.usefixtures("denied_creation")
def test_a_source_can_move_away_from_a_service_that_cannot_be_created(space):
    ip = space.pod("web-0")

    space.retarget("leaving", serviceName="elsewhere")

    space.wait_for("Synced", "leaving")
    assert list(space.instances("elsewhere")) == [ip]
    space.wait_for("AccessDenied", "staying")


@pytest.mark.usefixtures("denied_creation")
def test_a_source_of_a_service_that_cannot_be_created_can_be_deleted(space):
    space.delete(VIRTUAL_NODE, "leaving")

    eventually(lambda: space.get(VIRTUAL_NODE, "leaving"), None)
    space.wait_for("AccessDenied", "staying")
