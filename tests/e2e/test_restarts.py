"""The operator can stop at any instruction, and the next one converges."""

import json
import signal

import pytest

from rollcall.model.bodies import CONFIG_MAP, VIRTUAL_NODE
from tests.harness.operator import STATE_NAMESPACE
from tests.harness.waiting import eventually


def test_a_restart_with_nothing_changed_writes_nothing(space, operator):
    space.pod("web-0")
    space.pod("web-1", sandbox={"unready": "true"})
    space.virtual_node()
    space.wait_for("Synced")
    writes, before = space.writes(), space.get(VIRTUAL_NODE, "web")

    operator.restart()
    space.wait_for_listings(1)
    operator.wait_a_while()

    assert space.writes() == writes
    assert space.get(VIRTUAL_NODE, "web") == before


def test_sources_edited_or_force_deleted_while_it_was_down_are_cleaned_up(space, operator):
    ip = space.pod("web-0")
    for name in ("forced", "moved", "emptied", "deleted"):
        space.virtual_node(name)
        space.wait_for("Synced", name)
    operator.stop()

    space.force_delete("forced")
    space.retarget("moved", serviceName="elsewhere")
    space.retarget("emptied")
    space.delete(VIRTUAL_NODE, "deleted")
    operator.start()

    eventually(lambda: list(space.services()), ["elsewhere"])
    assert list(space.instances("elsewhere")) == [ip]
    eventually(lambda: space.get(VIRTUAL_NODE, "deleted"), None)
    eventually(lambda: [record["serviceName"] for record in space.records()], ["elsewhere"])


def test_sigkill_in_mid_operation(space, operator):
    space.virtual_node()
    returning = space.pod("returning")
    space.wait_for_instances(returning)
    space.fault("slow", seconds=6)
    space.pod("doomed")
    kept = space.pod("kept")
    space.tell("returning", unready="true")
    eventually(lambda: len(space.writes()), 5)

    operator.kill()
    space.emulator.heal()
    space.kill("doomed")  # its registration will land after the next listing
    space.tell("returning", unready="false")  # and so will this one's deregistration
    operator.start()

    eventually(lambda: len(space.calls("DeregisterInstance")), 2)
    space.wait_for_instances(kept, returning)


def test_a_deleted_source_waits_for_its_dead_predecessors_operation(space, operator):
    space.virtual_node()
    space.fault("slow", operation="RegisterInstance", seconds=6)
    space.pod("web-0")
    eventually(lambda: space.calls("RegisterInstance"))
    operator.kill()

    space.delete(VIRTUAL_NODE, "web")
    operator.start()

    eventually(lambda: space.get(VIRTUAL_NODE, "web"), None)
    assert len(space.calls("DeregisterInstance")) == 1
    eventually(space.services, {})


def test_renaming_the_cluster_orphans_nothing(space, operator):
    kept = space.pod("kept")
    space.pod("gone")
    space.virtual_node()
    space.wait_for("Synced")
    operator.stop()
    space.kill("gone")

    operator.start("--cluster-name=renamed")

    space.wait_for_instances(kept)
    eventually(lambda: space.instances()[kept]["rollcall.dev/owner"].startswith("renamed/"))


def test_records_that_are_not_ours_to_read_are_reported_and_left(space, operator, cluster):
    ip = space.pod("web-0")
    space.virtual_node()
    space.wait_for("Synced")
    eventually(lambda: "serviceID" in space.records()[0])
    [record], namespace = space.records(), space.emulator.namespace_id(space.name)
    assert record == {
        "version": 2,
        "chargedTo": space.name,
        "clusterUID": cluster.uid,
        "region": "us-east-1",
        "namespaceName": space.name,
        "namespaceArn": f"arn:aws:servicediscovery:us-east-1:123456789012:namespace/{namespace}",
        "serviceName": "web",
        "sources": [f"virtualnode/{space.name}/web"],
        "retainedBy": [],
        "serviceID": space.services()["web"]["Id"],
        "sourceUIDs": [space.get(VIRTUAL_NODE, "web")["metadata"]["uid"]],
    }
    strangers = {
        "cloud-map.cluster": json.dumps(record | {"clusterUID": "another"}),
        "cloud-map.region": json.dumps(record | {"region": "eu-west-1"}),
        "cloud-map.newer": json.dumps(record | {"version": 99}),
        "cloud-map.garbled": "{",
    }
    shard = next(name for name, data in cluster.record_maps().items() if space.name in str(data))
    path = CONFIG_MAP.path(STATE_NAMESPACE, shard)
    cluster.api.patch(path, {"data": strangers})

    operator.restart()
    space.wait_for_instances(ip, space.pod("web-1"))
    space.kubectl("delete", "rvn", "web")
    eventually(lambda: len(space.records()), 3)

    assert all(f"Leaving the record {name} alone" in operator.log() for name in strangers)
    assert strangers.items() <= cluster.api.get(path)["data"].items()
    cluster.api.patch(path, {"data": dict.fromkeys(strangers)})


def test_retain_is_honoured_when_it_was_set_just_before_the_deletion(space, operator):
    space.virtual_node()
    space.wait_for("Synced")
    operator.stop()
    space.retarget(deletionPolicy="Retain")
    space.delete(VIRTUAL_NODE, "web")

    operator.start()

    eventually(
        lambda: [(r["sources"], r["retainedBy"]) for r in space.records()], [([], ["*/*/*"])]
    )
    eventually(lambda: space.calls("GetService"))  # which is when it decides
    operator.wait_a_while()
    assert list(space.services()) == ["web"]


def test_a_namespace_that_takes_the_same_name_later_changes_nothing(space, operator):
    space.virtual_node()
    space.wait_for("Synced")
    space.emulator.finish(
        space.emulator.client.create_private_dns_namespace(Name=space.name, Vpc="vpc-1")
    )

    operator.restart()
    space.virtual_node("newcomer")

    space.wait_for_instances(space.pod("web-0"))
    assert space.wait_for("AmbiguousNamespace", "newcomer").count("arn:aws:") == 2


def test_records_that_are_deleted_by_hand_are_restored(space, any_operator, cluster):
    any_operator.ensure("--cloud-map-resync=1s")
    space.virtual_node()
    before = eventually(lambda: [each for each in space.records() if "serviceID" in each])

    cluster.delete_records()

    eventually(space.records, before)


@pytest.mark.core
def test_only_the_leader_writes_and_sigterm_hands_over(space, any_operator, standby):
    operator = any_operator
    operator.ensure("--lease-duration=10m")  # so that only a release can explain the handover
    standby.launch()
    standby.wait_until_ready()
    first = space.pod("web-0")
    space.virtual_node()
    space.wait_for("Synced")
    assert standby.metric("rollcall_kubernetes_writes_total") == 0
    assert standby.metric("rollcall_cloud_map_calls_total") == 0

    operator.stop()

    second = space.pod("web-1")
    space.wait_for_instances(first, second)
    assert space.writes()[1:] == [("RegisterInstance", first), ("RegisterInstance", second)]


def test_after_sigkill_the_standby_takes_over(space, operator, standby):
    standby.launch()
    standby.wait_until_ready()
    space.virtual_node()

    operator.kill(free_lease=False)

    space.wait_for_instances(space.pod("web-0"))
    assert standby.metric("rollcall_leader") == 1


def test_a_leader_frozen_past_its_lease_writes_nothing_when_it_wakes(space, any_operator, standby):
    any_operator.ensure("--lease-duration=4s")
    standby.launch("--lease-duration=4s")
    space.virtual_node()
    space.wait_for("Synced")

    any_operator.process.send_signal(signal.SIGSTOP)
    ip = space.pod("web-0")
    space.wait_for_instances(ip)
    any_operator.process.send_signal(signal.SIGCONT)

    eventually(lambda: "Standing by" in any_operator.log())
    assert space.writes()[1:] == [("RegisterInstance", ip)]
    assert any_operator.metric("rollcall_leader") == 0
