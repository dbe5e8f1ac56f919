"""`rollcall cleanup` removes and keeps what the operator would, and always comes to an end."""

import contextlib
import time

import pytest

from rollcall.model.bodies import LEASE, SERVICE, VIRTUAL_NODE, format_time
from rollcall.sandbox.controlplane import answers
from rollcall.sandbox.processes import free_ports
from rollcall.sandbox.sandbox import ROLLCALL
from tests.harness.emulator import Emulator
from tests.harness.installation import Installation
from tests.harness.namespaces import namespace_arn
from tests.harness.waiting import eventually


@pytest.fixture
def installation(any_operator, space):
    with contextlib.closing(Installation(any_operator, space)) as installation:
        installation.restart()
        yield installation


@pytest.fixture
def empty_account(cluster):
    """A second emulator, since the shared one has every other test's namespaces."""
    processes, name = cluster.sandbox.processes, "empty-account"
    address = f"127.0.0.1:{free_ports(1)[0]}"
    processes.start(name, [*ROLLCALL, "sandbox", "cloudmap", "--listen", address])
    try:
        processes.wait_for(name, lambda: answers(f"http://{address}/_emulator/calls"))
        yield Emulator(f"http://{address}")
    finally:
        processes.stop(name)


def test_it_honours_a_retain_that_was_set_after_the_operator_stopped(space, installation):
    ip = space.pod("web-0")
    space.virtual_node("plain")
    space.virtual_node("retained")
    space.service({"cloud-map": space.name}, name="annotated")
    for service in ("plain", "retained", "annotated"):
        space.wait_for_instances(ip, service=service)
    installation.operator.stop()
    space.retarget("retained", deletionPolicy="Retain")
    space.annotate_service({"cloud-map-deletion-policy": "Retain"}, "annotated")

    installation.cleanup()

    left = {name: space.instances(name) for name in space.services()}
    assert left == {"retained": {}, "annotated": {}}
    assert installation.records() == []


def test_with_two_spellings_it_deregisters_once_and_keeps_a_retained_service(space, installation):
    ip, arn = space.pod("web-0"), namespace_arn(space, space.name)
    space.virtual_node(cloud_map={"deletionPolicy": "Retain"})
    space.virtual_node("by-arn", cloud_map={"namespaceName": arn, "serviceName": "web"})
    space.wait_for_instances(ip)
    for name in ("web", "by-arn"):
        space.wait_for("Synced", name)
    installation.operator.stop()
    before = len(space.writes())

    installation.cleanup()

    assert space.writes()[before:] == [("DeregisterInstance", ip)]
    assert (space.instances(), installation.records()) == ({}, [])
    installation.cleanup()
    assert list(space.services()) == ["web"]


def test_it_removes_what_is_recorded_though_the_last_run_had_cloud_map_off(space, installation):
    ip = space.pod("web-0")
    space.virtual_node()
    space.wait_for_instances(ip)
    installation.restart("--no-cloud-map")
    space.wait_for("Disabled")
    installation.operator.stop()

    installation.cleanup()

    assert (space.instances(), space.services(), installation.records()) == ({}, {}, [])


def test_it_finishes_once_the_accounts_only_namespace_is_gone(space, any_operator, empty_account):
    empty_account.create_namespace(space.name)
    endpoint = {"AWS_ENDPOINT_URL_SERVICEDISCOVERY": empty_account.url}
    with contextlib.closing(Installation(any_operator, space, **endpoint)) as installation:
        installation.restart()
        space.virtual_node()
        space.wait_for("Synced")
        eventually(installation.records)
        installation.operator.stop()
        client = empty_account.client
        client.delete_service(Id=empty_account.services(space.name)["web"]["Id"])
        empty_account.finish(client.delete_namespace(Id=empty_account.namespace_id(space.name)))
        assert empty_account.listed("list_namespaces", "Namespaces") == []

        installation.cleanup()

    assert not space.get(VIRTUAL_NODE, "web")["metadata"].get("finalizers")
    assert space.status() == {}


def test_it_honours_a_later_retain_under_the_services_other_alias(space, installation):
    space.virtual_node(cloud_map={"namespaceName": namespace_arn(space, space.name)})
    space.wait_for("Synced")
    installation.operator.stop()
    space.virtual_node("later", cloud_map={"serviceName": "web", "deletionPolicy": "Retain"})

    installation.cleanup()

    assert (list(space.services()), installation.records()) == (["web"], [])


def test_it_drops_the_record_of_a_namespace_that_has_been_made_anew(space, installation):
    space.virtual_node()
    space.wait_for("Synced")
    installation.operator.stop()
    space.force_delete("web")
    emulator = space.emulator
    emulator.client.delete_service(Id=space.services()["web"]["Id"])
    emulator.finish(emulator.client.delete_namespace(Id=emulator.namespace_id(space.name)))
    emulator.create_namespace(space.name)

    installation.cleanup()

    assert installation.records() == []


def test_it_refuses_another_account_that_has_a_namespace_of_the_same_name(
    space, installation, empty_account
):
    space.virtual_node()
    space.wait_for("Synced")
    installation.operator.stop()
    namesake = {"name": space.name, "kind": "HTTP", "region": "us-east-1", "owner": "210987654321"}
    empty_account.control("POST", "shared-namespaces", **namesake)

    done = space.cluster.rollcall(
        "cleanup",
        "--yes",
        f"--state-namespace={space.name}",
        AWS_ENDPOINT_URL_SERVICEDISCOVERY=empty_account.url,
    )

    assert (done.returncode, len(installation.records())) == (1, 1)
    assert "see nothing in the account of arn:" in done.stderr
    installation.cleanup()


def test_it_removes_protected_instances_and_leaves_their_service(space, installation):
    ip = space.pod("web-0")
    space.service({"cloud-map": space.name, "protect": "true"})
    space.wait_for_instances(ip)
    space.delete(SERVICE, "web")
    eventually(lambda: installation.operator.metric("rollcall_protected_instances"), 1)
    installation.operator.stop()

    installation.cleanup()

    assert (space.instances(), list(space.services()), installation.records()) == ({}, ["web"], [])


def test_it_waits_for_a_lease_that_was_not_handed_back_and_knows_a_live_cluster(
    space, cluster, installation
):
    ip = space.pod("web-0")
    space.virtual_node()
    space.wait_for_instances(ip)
    by_uid = "cleanup", f"--cluster-uid={cluster.uid}"

    refused = cluster.rollcall(*by_uid, "--yes")
    assert (refused.returncode, list(space.instances())) == (1, [ip])
    assert "is not dead: your kubeconfig points at it, and Rollcall is running" in refused.stderr

    installation.operator.kill(free_lease=False)
    space.patch(LEASE, "rollcall", spec={"renewTime": format_time(time.time(), "microseconds")})
    done = cluster.rollcall("cleanup", "--yes", f"--state-namespace={space.name}")
    assert (done.returncode, space.services()) == (0, {}), done.stderr
    assert f"for the Lease in {space.name} to run out" in done.stderr

    assert "may be taking traffic" in cluster.rollcall(*by_uid, stdin="n\n").stderr
