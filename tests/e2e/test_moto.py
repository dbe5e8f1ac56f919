"""A smoke test against an implementation of Cloud Map that is not ours."""

import sys

import pytest

from rollcall.sandbox.controlplane import answers
from rollcall.sandbox.discovery import Discovery
from rollcall.sandbox.processes import free_ports
from tests.harness.waiting import eventually


@pytest.fixture
def moto(cluster, any_operator):
    processes, [port] = cluster.sandbox.processes, free_ports(1)
    url = f"http://127.0.0.1:{port}"
    any_operator.stop()
    processes.start("moto", [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port])
    processes.wait_for("moto", lambda: answers(f"{url}/moto-api/"))
    yield url
    any_operator.stop()
    processes.stop("moto")


def test_pods_come_and_go_in_moto(space, any_operator, moto):
    discovery = Discovery(moto)
    discovery.create_namespace(space.name)
    any_operator.start(AWS_ENDPOINT_URL_SERVICEDISCOVERY=moto)
    kept, dying = space.pod("kept"), space.pod("dying")

    space.virtual_node()
    space.wait_for("Synced")
    assert set(discovery.instances(space.name, "web")) == {kept, dying}
    space.kill("dying")
    eventually(lambda: set(discovery.instances(space.name, "web")), {kept})
    space.kubectl("delete", "rvn", "web", "--timeout=30s")

    eventually(lambda: discovery.client.list_services()["Services"], [])


def test_a_run_in_another_account_forgets_no_record(space, operator, request):
    space.pod("web-0")
    space.virtual_node()
    space.wait_for("Synced")
    another_account = request.getfixturevalue("moto")
    space.force_delete("web")

    operator.start(AWS_ENDPOINT_URL_SERVICEDISCOVERY=another_account)
    eventually(lambda: f"Leaving the record of {space.name}/web alone" in operator.log())
    operator.restart()

    eventually(space.services, {})
