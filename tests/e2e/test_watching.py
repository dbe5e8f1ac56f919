"""Watches break, credentials rotate and the API server goes away; the catalog stays true."""

import collections
import itertools
import json
import signal
import sys

import pytest
import requests
from aiohttp import web

from rollcall.model.bodies import NODE, POD, SERVICE, VIRTUAL_NODE
from tests.harness import bodies
from tests.harness.operator import STATE_NAMESPACE
from tests.harness.proxy import QUERY, expired_watch, refusal
from tests.harness.waiting import eventually

KOPF_FINALIZER = "kopf.zalando.org/KopfFinalizerMarker"


def test_kopf_writes_nothing_and_strips_no_finalizer(space, cluster, any_operator, proxy):
    # As the administrator, so that it is not RBAC that stops it.
    admin = cluster.kubeconfig("admin", {"token": cluster.sandbox.control_plane.token}, proxy.url)
    any_operator.ensure(KUBECONFIG=str(admin))
    marked = [
        (POD, bodies.pod("web")),
        (SERVICE, bodies.service("web")),
        (VIRTUAL_NODE, bodies.virtual_node("web")),
    ]
    for kind, body in marked:
        space.create(kind, body | {"metadata": body["metadata"] | {"finalizers": [KOPF_FINALIZER]}})
    eventually(lambda: space.status().get("readyPods"), 1)
    any_operator.wait_a_while()

    written = {path for method, path in proxy.requests if method != "GET"}
    assert not written & {
        NODE.path(name="node-1"),
        *(kind.path(space.name, "web") for kind, _ in marked),
    }
    for kind, _ in marked:
        metadata = space.get(kind, "web")["metadata"]
        assert metadata["finalizers"] == [KOPF_FINALIZER]
        assert "kopf" not in json.dumps(metadata.get("annotations"))
        space.patch(kind, "web", metadata={"finalizers": None})


@pytest.mark.core
def test_a_pod_deleted_during_a_forced_410_is_noticed(space, cluster, any_operator):
    # A Lease that outlasts the gap, since a new term would list again in any case.
    any_operator.ensure("--lease-duration=10m")
    kept = space.pod("kept")
    space.pod("deleted")
    space.virtual_node()
    space.wait_for("Synced")

    any_operator.process.send_signal(signal.SIGSTOP)
    cluster.restart_api_server()
    space.kill("deleted")
    cluster.restart_api_server()  # which forgets the history that a watch could resume from
    any_operator.process.send_signal(signal.SIGCONT)

    space.wait_for_instances(kept)
    assert any_operator.metric("rollcall_watch_listings_total", kind="Pod") >= 2
    assert "Lost the Lease" not in any_operator.log()


def test_the_last_object_of_its_kind_deleted_in_a_gap_is_noticed(space, any_operator, proxy):
    any_operator.ensure("--finalizer-timeout=0s", KUBECONFIG=proxy.kubeconfig)
    space.pod("web-0")
    space.virtual_node()
    space.wait_for("Synced")
    eventually(lambda: len(space.api.list(VIRTUAL_NODE.path())), 1)

    proxy.muted.add("virtualnodes")
    space.force_delete("web")
    expiries = [expired_watch()]
    proxy.intercept = lambda r: expiries.pop() if expiries and "watch" in r.query else None
    proxy.cut("virtualnodes")

    eventually(space.services, {})
    assert any_operator.metric("rollcall_watch_objects", kind="VirtualNode") == 0


def test_a_pod_deleted_between_the_pages_of_a_broken_listing(space, any_operator, proxy):
    any_operator.ensure()
    space.pod("a-deleted")
    kept = space.pod("z-kept")
    space.virtual_node()
    space.wait_for("Synced")
    any_operator.stop()
    writes, broken = len(space.writes()), []

    def break_the_second_page(request):
        if request.path != POD.path() or request.query.get("limit") != "500" or broken:
            return None
        request[QUERY] |= {"limit": "1", "fieldSelector": f"metadata.namespace={space.name}"}
        if "continue" not in request.query:
            return None
        space.kill("a-deleted")
        broken.append(request)
        return refusal(410, "the continue token has expired")

    proxy.intercept = break_the_second_page
    any_operator.start(KUBECONFIG=proxy.kubeconfig)

    space.wait_for_instances(kept)
    assert broken
    assert [operation for operation, _ in space.writes()[writes:]] == ["DeregisterInstance"]


def test_nothing_is_published_until_every_kind_is_listed(space, any_operator, proxy):
    any_operator.stop()
    ip = space.pod("web-0")
    space.virtual_node()
    listing = lambda r: r.path == NODE.path() and r.query.get("limit") == "500"  # noqa: E731
    proxy.intercept = lambda request: refusal(503) if listing(request) else None

    any_operator.launch(KUBECONFIG=proxy.kubeconfig)
    eventually(lambda: "Cannot watch nodes" in any_operator.log())
    any_operator.wait_a_while()

    assert space.writes() == []
    assert space.status() == {}
    assert requests.get(f"{any_operator.url}/readyz").status_code == 503
    assert requests.get(f"{any_operator.url}/healthz").status_code == 200
    proxy.intercept = lambda request: None
    space.wait_for_instances(ip)


def test_an_api_outage_is_reported_fails_no_probe_and_empties_nothing(space, any_operator, proxy):
    any_operator.ensure("--lease-duration=4s", KUBECONFIG=proxy.kubeconfig)
    ip = space.pod("web-0")
    space.virtual_node()
    space.wait_for("Synced")

    proxy.intercept = lambda request: refusal(503)
    proxy.cut()
    eventually(lambda: any_operator.metric("rollcall_watch_stale", kind="Pod"), 1)
    eventually(lambda: "Lost the Lease" in any_operator.log())
    assert requests.get(f"{any_operator.url}/readyz").ok
    new = space.pod("web-1")
    proxy.intercept = lambda request: None

    space.wait_for_instances(ip, new)
    assert not space.calls("DeregisterInstance")
    eventually(lambda: any_operator.metric("rollcall_watch_stale"), 0)


def test_a_server_that_puts_off_a_third_of_all_requests_fails_nothing(
    space, cluster, any_operator, proxy
):
    turns = collections.defaultdict(lambda: itertools.cycle([True, False, False]))

    def put_off(request):
        """Starting with the first of each kind, so that none is spared by chance."""
        if next(turns[request.method, request.path]):
            return web.Response(status=429, headers={"Retry-After": "0"})
        return None

    proxy.intercept = put_off
    any_operator.restart(KUBECONFIG=proxy.kubeconfig)
    ip = space.pod("web-0")
    space.virtual_node()

    space.wait_for_instances(ip)
    eventually(lambda: "Synced" in space.events())
    assert "FinalizerRefused" not in space.events()
    assert "Cannot watch" not in any_operator.log()
    admin = cluster.kubeconfig("admin", {"token": cluster.sandbox.control_plane.token}, proxy.url)
    turns.clear()
    done = cluster.rollcall("status", "-n", space.name, KUBECONFIG=str(admin))
    assert "web" in done.stdout, done.stderr


def test_a_standby_whose_watch_was_black_holed_withdraws_nothing(space, operator, standby, proxy):
    standby.launch(KUBECONFIG=proxy.kubeconfig)
    space.virtual_node()
    standby.wait_until_ready()
    proxy.muted.add("pods")
    unseen = space.pod("unseen")
    space.wait_for_instances(unseen)

    operator.stop()
    standby.wait_until_publishing()
    proxy.muted.clear()

    space.wait_for_instances(unseen, space.pod("later"))
    assert not space.calls("DeregisterInstance")
    standby.stop()


def test_a_rotated_token_is_picked_up_from_a_plugin_and_from_a_file(
    space, cluster, any_operator, standby, proxy, tmp_path
):
    token = tmp_path / "token"
    plugin = tmp_path / "plugin.py"
    plugin.write_text(
        "import json, sys\n"
        "status = {'token': open(sys.argv[1]).read()}\n"
        "version = 'client.authentication.k8s.io/v1'\n"
        "print(json.dumps({'apiVersion': version, 'kind': 'ExecCredential', 'status': status}))\n"
    )
    by_plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": [str(plugin), str(token)],
    }
    # A token that is bound to a Secret stops working when the Secret is deleted.
    cluster.kubectl("-n", STATE_NAMESPACE, "create", "secret", "generic", "bond")
    token.write_text(cluster.token("--bound-object-kind=Secret", "--bound-object-name=bond"))
    old = {"Authorization": f"Bearer {token.read_text()}"}
    any_operator.restart(KUBECONFIG=str(cluster.kubeconfig("exec", {"exec": by_plugin}, proxy.url)))
    standby.launch(KUBECONFIG=str(cluster.kubeconfig("file", {"tokenFile": str(token)}, proxy.url)))
    standby.wait_until_ready()
    space.virtual_node()

    token.write_text(cluster.token())
    cluster.kubectl("-n", STATE_NAMESPACE, "delete", "secret", "bond")
    eventually(lambda: requests.get(f"{proxy.url}/api", headers=old).status_code, 401)
    proxy.cut()

    first = space.pod("first")
    space.wait_for_instances(first)
    any_operator.stop()
    space.wait_for_instances(first, space.pod("second"))
    standby.stop()
