"""`diff` and `explain` see Cloud Map as the operator does."""

import json

from rollcall.model.bodies import VIRTUAL_NODE
from tests.harness.namespaces import create_zone


def differences(space):
    """Each as (service, kind, instance)."""
    done = space.cluster.rollcall("diff", "-ojson", "-n", space.name)
    assert done.returncode in (0, 1), done.stderr
    found = [(each["service"], each["kind"], each["instance"]) for each in json.loads(done.stdout)]
    assert done.returncode == (1 if found else 0)
    return found


def why_diff_cannot_tell(space):
    done = space.cluster.rollcall("diff", "-n", space.name)
    assert done.returncode == 2, done.stdout
    return done.stderr


def registered_in(space, pod):
    """The Cloud Map services that `explain` says the pod is in."""
    done = space.cluster.rollcall("explain", pod, "-ojson", "-n", space.name)
    assert done.returncode == 0, done.stderr
    places = json.loads(done.stdout)["published"]
    return [each["where"] for each in places if each["output"] == "Cloud Map" and each["published"]]


def test_diff_reports_what_is_stuck_in_the_old_service_once_the_new_one_is_filled(space, operator):
    ip = space.pod("web-0")
    space.create_service("new")
    space.virtual_node()
    space.wait_for_instances(ip)
    operator.stop()
    space.retarget(serviceName="new")
    assert differences(space) == [(f"{space.name}/new", "missing", ip)]
    space.fault("deny", service="web", operation="DeregisterInstance")

    operator.start()

    assert "servicediscovery:DeregisterInstance" in space.wait_for("AccessDenied")
    assert differences(space) == [(f"{space.name}/web", "stale", ip)]


def test_diff_reports_a_ttl_that_has_drifted(space, operator):
    zone, emulator = create_zone(space), space.emulator
    space.pod("web-0")
    space.virtual_node(cloud_map={"namespaceName": zone, "dns": {"ttl": 5}})
    space.wait_for("Synced")
    operator.stop()
    assert differences(space) == []

    change = {"DnsConfig": {"DnsRecords": [{"Type": "A", "TTL": 99}]}}
    service = emulator.services(zone)["web"]["Id"]
    emulator.finish(emulator.client.update_service(Id=service, Service=change))

    assert [each[:2] for each in differences(space)] == [(f"{zone}/web", "ttl")]
    emulator.fault("deny", operation="GetService")
    assert "servicediscovery:GetService" in why_diff_cannot_tell(space)


def test_diff_does_not_guess_at_health_that_it_cannot_read(space, operator):
    space.pod("web-0")
    space.virtual_node(cloud_map={"healthCheck": "Custom"})
    space.wait_for("Synced")
    space.fault("deny", operation="GetInstancesHealthStatus")
    assert "servicediscovery:GetInstancesHealthStatus" in why_diff_cannot_tell(space)


def test_explain_says_that_a_pod_is_registered_though_its_sources_selector_is_invalid(
    space, operator
):
    ip = space.pod("web-0")
    space.pod("stranger", {"app": "other"})
    space.virtual_node()
    space.wait_for_instances(ip)

    space.patch(VIRTUAL_NODE, "web", spec={"podSelector": {"matchLabels": {"not a key": "x"}}})

    space.wait_for("InvalidSelector")
    assert list(space.instances()) == [ip]
    assert registered_in(space, "web-0") == [f"{space.name}/web"]
    assert registered_in(space, "stranger") == []
