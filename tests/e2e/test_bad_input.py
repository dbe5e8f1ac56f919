"""Each mistake is named with its fix, and costs nobody else anything."""

import json

import pytest

from rollcall.model.bodies import VIRTUAL_NODE
from rollcall.model.problems import RollcallError
from rollcall.sandbox.processes import free_ports
from tests.harness import bodies
from tests.harness.operator import STATE_NAMESPACE
from tests.harness.proxy import refusal
from tests.harness.waiting import eventually


def test_a_missing_namespace_is_named_affects_nobody_else_and_heals(space, operator):
    missing = f"{space.name}-missing"
    ip = space.pod("web-0")
    space.virtual_node("lost", cloud_map={"namespaceName": missing})
    space.virtual_node("doomed", cloud_map={"namespaceName": missing})
    space.virtual_node("mended", cloud_map={"namespaceName": missing, "serviceName": "lost"})
    space.virtual_node("fellow", cloud_map={"namespaceName": missing, "serviceName": "lost"})
    space.virtual_node()

    assert f"create-http-namespace --name {missing}" in space.wait_for("NamespaceNotFound", "lost")
    space.wait_for_instances(ip)
    space.wait_for("NamespaceNotFound", "mended")
    space.retarget("mended", namespaceName=space.name)
    space.wait_for("Synced", "mended")
    space.kubectl("delete", "rvn", "doomed", "fellow", "--timeout=10s")
    calls = operator.metric("rollcall_cloud_map_calls_total", operation="ListNamespaces")
    operator.wait_a_while()
    assert operator.metric("rollcall_cloud_map_calls_total", operation="ListNamespaces") < calls + 8

    space.emulator.create_namespace(missing)
    space.wait_for("Synced", "lost")


def test_an_invalid_selector_selects_nothing_new_and_loses_only_dead_pods(space, operator):
    kept, dying = space.pod("kept"), space.pod("dying")
    space.pod("stranger", {"app": "other"})
    space.virtual_node()
    space.wait_for_instances(kept, dying)

    space.patch(VIRTUAL_NODE, "web", spec={"podSelector": {"matchLabels": {"not a key": "x"}}})
    assert "'not a key' is not a label key" in space.wait_for("InvalidSelector")
    operator.restart()
    space.kill("dying")

    space.wait_for_instances(kept)
    assert space.writes()[3:] == [("DeregisterInstance", dying)]
    assert space.events()["InvalidSelector"]["type"] == "Warning"

    others = [space.pod(f"web-{number}") for number in range(3)]
    space.patch(VIRTUAL_NODE, "web", spec={"podSelector": {"matchLabels": {"not a key": None}}})
    space.wait_for_instances(kept, *others)
    assert len(space.calls("DeregisterInstance")) == 1


def test_a_port_name_that_a_pod_lacks_is_reported_and_removes_nothing(space, operator):
    ip = space.pod("web-0", ports={"http": 80})
    space.virtual_node(port="http")
    space.wait_for("Synced")

    space.patch(VIRTUAL_NODE, "web", spec={"listeners": [{"portMapping": {"port": "htpp"}}]})

    assert "web-0 has no TCP container port named 'htpp'" in space.wait_for("MissingPort")
    assert space.instances()[ip]["AWS_INSTANCE_PORT"] == "80"


TARGET = {"namespaceName": "n", "serviceName": "s"}
REFUSED = {
    "In and NotIn need values": {
        "podSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}
    },
    "Unsupported value": {"podSelector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}},
    "must be 1-65535": {"port": 70000},
    "or the name of a container port": {"port": "8080"},
    "must be unique": {"listeners": [{"name": "a", "portMapping": {"port": 1}}] * 2},
    "dot-separated labels": {"cloud_map": TARGET | {"serviceName": "a b"}},
    "are reserved": {"cloud_map": TARGET | {"attributes": [{"key": "AWS_X", "value": ""}]}},
    "cannot be combined": {"cloud_map": TARGET | {"dns": {"recordTypes": ["A", "SRV"]}}},
    "add a listener": {"cloud_map": TARGET | {"dns": {"recordTypes": ["SRV"]}}, "port": None},
}


def test_the_api_server_refuses_what_the_crd_can_see_is_wrong(space):
    for complaint, options in REFUSED.items():
        with pytest.raises(RollcallError, match=complaint):
            space.kubectl(
                "create", "-f", "-", stdin=json.dumps(bodies.virtual_node("x", **options))
            )


def test_missing_aws_credentials_are_a_condition(space, any_operator):
    any_operator.ensure("--log-format=json", AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="")
    space.virtual_node()

    assert "IRSA" in space.wait_for("NoCredentials")
    lines = [json.loads(line) for line in any_operator.log().splitlines()]
    assert any(line["level"] == "warning" and "credentials" in line["message"] for line in lines)


def test_with_cloud_map_off_a_source_that_asks_for_it_is_not_ready(space, any_operator):
    any_operator.ensure("--no-cloud-map", AWS_REGION="", AWS_DEFAULT_REGION="")
    space.virtual_node()

    assert "--no-cloud-map" in space.wait_for("Disabled")
    assert space.writes() == []


def exit_message(cluster, *flags, **environment):
    done = cluster.rollcall("run", "--admin-listen=127.0.0.1:0", *flags, **environment)
    assert done.returncode == 1
    return done.stderr


def test_no_region(cluster):
    assert "Set AWS_REGION" in exit_message(cluster, AWS_REGION="", AWS_DEFAULT_REGION="")


def test_no_kubeconfig(cluster, tmp_path):
    assert "Point KUBECONFIG" in exit_message(cluster, KUBECONFIG=str(tmp_path / "nothing"))


def test_an_unreachable_cluster(cluster):
    server = f"https://127.0.0.1:{free_ports(1)[0]}"
    kubeconfig = cluster.kubeconfig("unreachable", {"token": "x"}, server)
    message = exit_message(cluster, KUBECONFIG=str(kubeconfig))
    assert f"Cannot reach the Kubernetes API server at {server}" in message


def test_an_exec_plugin_that_fails(cluster):
    user = {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "false"}}
    kubeconfig = cluster.kubeconfig("failing", user)
    assert "exec plugin 'false' failed" in exit_message(cluster, KUBECONFIG=str(kubeconfig))


def test_no_permission(cluster, space):
    user = {"token": cluster.token(account="default", namespace=space.name)}
    message = exit_message(cluster, KUBECONFIG=str(cluster.kubeconfig("powerless", user)))
    assert 'cannot get resource "namespaces"' in message
    assert "RBAC" in message


def test_a_second_installation(cluster, operator):
    message = exit_message(cluster, "--state-namespace=default")
    assert f"already running from the namespace {STATE_NAMESPACE}" in message


def test_an_admin_port_in_use(cluster, operator):
    assert "--admin-listen" in exit_message(cluster, f"--admin-listen={operator.url[7:]}")


def test_a_missing_crd_is_an_error_at_start_and_while_running(cluster, any_operator, proxy):
    any_operator.ensure(KUBECONFIG=proxy.kubeconfig)
    proxy.intercept = lambda r: refusal(404) if r.path.startswith("/apis/rollcall.dev") else None
    proxy.cut()

    assert "the CRD is not installed" in exit_message(cluster, KUBECONFIG=proxy.kubeconfig)
    eventually(lambda: "the CRD is not installed" in any_operator.log())
    assert any_operator.metric("rollcall_watch_stale", kind="VirtualNode") == 1
