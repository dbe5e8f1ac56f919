"""`rollcall.identity` and its example, with the rights of the chart's reader role."""

import asyncio
import socket
import subprocess
import sys

import pytest

from rollcall.identity import Identities, IdentityError, Staleness
from rollcall.model.bodies import LOCAL_INSTANCES, NODE
from tests.harness.cluster import ROOT
from tests.harness.proxy import refusal
from tests.harness.waiting import eventually


@pytest.fixture
def agent(cluster, space, proxy):
    """The kubeconfig of an agent, which leads through the proxy."""
    account = f"--serviceaccount={space.name}:default"
    cluster.kubectl(
        "create",
        "clusterrolebinding",
        space.name,
        "--clusterrole=rollcall-identity-reader",
        account,
    )
    user = {"token": cluster.token(account="default", namespace=space.name)}
    return str(cluster.kubeconfig("agent", user, proxy.url))


async def soon(read, expected=True):
    return await asyncio.to_thread(eventually, read, expected)


async def test_it_follows_one_node_or_all_and_waits_for_a_new_ip(space, host, operator, agent):
    far = space.pod("far", node="node-2")
    host.wait_for({})
    async with (
        Identities(host.name, kubeconfig=agent) as local,
        Identities(kubeconfig=agent) as everywhere,
    ):
        assert local.stale is None
        waiting = asyncio.create_task(local.wait_for("::ffff:198.19.5.1", timeout=30))
        assert await local.wait_for("198.19.5.1", timeout=0.05) is None

        host.pod("near", "198.19.5.1")

        who = await waiting
        assert (who.pod, who.namespace, who.node, who.service_account) == (
            "near",
            space.name,
            host.name,
            "default",
        )
        assert (await everywhere.wait_for(far, timeout=30)).pod == "far"
        assert local.lookup(far) is None
    assert local.stale is Staleness.DISCONNECTED


async def test_it_says_when_its_watch_is_down_and_drops_tables_deleted_meanwhile(
    space, host, operator, agent, proxy
):
    ip = host.pod("web-0")
    host.wait_for({ip: "web-0"})
    async with Identities(kubeconfig=agent, grace=0.1) as identities:
        proxy.intercept = lambda request: refusal(503)
        proxy.cut()
        await soon(lambda: identities.stale, Staleness.DISCONNECTED)
        assert identities.lookup(ip).pod == "web-0"
        space.api.delete(NODE.path(name=host.name))
        eventually(host.table, None)

        proxy.intercept = lambda request: None

        await soon(lambda: identities.stale, None)
        assert identities.lookup(ip) is None
        assert not identities.has_table(host.name)


async def test_it_says_when_no_operator_keeps_the_tables(space, any_operator, agent, proxy):
    any_operator.ensure("--lease-duration=2s")
    async with Identities(kubeconfig=agent, poll_interval=0.3) as identities:
        assert identities.stale is None
        any_operator.kill(free_lease=False)
        await soon(lambda: identities.stale, Staleness.NO_OPERATOR)
        async with Identities(kubeconfig=agent) as newcomer:
            assert newcomer.stale is Staleness.NO_OPERATOR
        await asyncio.to_thread(any_operator.start)
        await soon(lambda: identities.stale, None)
        await asyncio.to_thread(any_operator.restart, "--no-identity")
        await soon(lambda: identities.stale, Staleness.NO_OPERATOR)

        space.api.create(LOCAL_INSTANCES.path(), LOCAL_INSTANCES.body({"name": "unwritten"}))
        async with Identities(kubeconfig=agent) as newcomer:
            assert not newcomer.has_table("unwritten")
            assert newcomer.has_table("node-1")


async def test_a_node_with_no_table_is_unknown_and_no_rights_are_an_error(
    cluster, other_space, operator, agent
):
    async with Identities("no-such-node", kubeconfig=agent) as identities:
        assert identities.stale is Staleness.NO_TABLE
    powerless = cluster.kubeconfig(
        "powerless", {"token": cluster.token(account="default", namespace=other_space.name)}
    )
    with pytest.raises(IdentityError, match='cannot list resource "localinstances"'):
        await Identities(kubeconfig=str(powerless)).__aenter__()


def test_the_example_admits_and_refuses_real_connections(space, other_space, host, operator, agent):
    def call_from(ip):
        with socket.create_connection(
            ("127.0.0.1", port), timeout=10, source_address=(ip, 0)
        ) as connection:
            return connection.makefile().readline().strip()

    for each in (space, other_space):
        each.service({})
    loopback = {"node": host.name, "sandbox": {"ips": "loopback"}}
    friend, stranger = (
        space.pod("friend", **loopback),
        space.pod("stranger", {"app": "x"}, **loopback),
    )
    namesake = other_space.pod("namesake", **loopback)
    host.wait_for({friend: "friend", stranger: "stranger", namesake: "namesake"})
    command = [
        sys.executable,
        ROOT / "examples/gatekeeper.py",
        f"--allow={space.name}/web",
        "--port=0",
        f"--node={host.name}",
    ]
    with subprocess.Popen(
        command,
        env=space.cluster.sandbox.environment | {"KUBECONFIG": agent},
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            port = int(server.stdout.readline().split()[-1])
            assert call_from(friend) == f"admitted: {space.name}/friend"
            assert call_from(stranger) == f"refused: {space.name}/stranger is in no allowed Service"
            assert (
                call_from(namesake)
                == f"refused: {other_space.name}/namesake is in no allowed Service"
            )
            assert call_from("127.0.0.1") == "refused: 127.0.0.1 is not a pod that is known here"
        finally:
            server.kill()
