"""The chart, through real Helm. Every other test here runs under its RBAC."""

import json
import re

import pytest
import requests
import yaml

from rollcall.clients.installation import Installation
from rollcall.clients.kube import Kube
from rollcall.diagnose.replicas import installed
from rollcall.diagnose.survey import Operator
from rollcall.model.bodies import LEASE, LOCAL_INSTANCES, POD, VIRTUAL_NODE
from rollcall.model.problems import RollcallError
from rollcall.runtime.settings import FLAGS, Settings
from tests.harness.cluster import CHART
from tests.harness.operator import STATE_NAMESPACE
from tests.harness.waiting import eventually


def arguments(cluster, *options):
    rendered = cluster.helm(
        "template", "rollcall", CHART, "-s", "templates/deployment.yaml", *options
    )
    return yaml.safe_load(rendered)["spec"]["template"]["spec"]["containers"][0]["args"]


@pytest.mark.core
def test_its_pods_are_admitted_at_the_restricted_level(cluster):
    status = cluster.kubectl(
        "-n", STATE_NAMESPACE, "rollout", "status", "deploy/rollcall", "--timeout=30s"
    )
    assert "successfully rolled out" in status


async def test_the_commands_find_a_renamed_installation_s_pods_and_no_other_s(cluster, space):
    renamed = "--set=cloudMap.allow={*},nameOverride=discovery"
    rendered = cluster.helm("template", "other", CHART, "-s", "templates/deployment.yaml", renamed)
    space.pod("renamed", yaml.safe_load(rendered)["spec"]["template"]["metadata"]["labels"])
    space.pod("of-an-old-chart", {"app.kubernetes.io/name": "rollcall"})
    operator = Operator(None, Settings(), Installation("", "", space.name), None)

    async with Kube.connect(str(cluster.sandbox.control_plane.kubeconfig)) as kube:
        found = await installed(kube, POD, operator)

    assert {each["metadata"]["name"] for each in found} == {"renamed", "of-an-old-chart"}


def test_helm_lint_passes(cluster):
    assert "0 chart(s) failed" in cluster.helm(
        "lint", "--strict", CHART, "--set=cloudMap.allow={*}"
    )


def test_every_flag_has_a_value_with_the_same_default(cluster):
    given = {
        "clusterName": "prod",
        "watchNamespaces": ["shop"],
        "dns": {"listen": ":5353", "zones": ["a.b"]},
        "xds": {"listen": ":15010", "tlsSecret": "xds"},
        "xdsExtra": {"listen": ":15011", "tlsSecret": "extra", "tlsCa": "ca.crt"},
        "peers": {"addresses": ["west=west:1"], "cidrs": ["west=10.0.0.0/8"]},
        "imports": {"cidrs": ["10.0.0.0/8"], "allow": ["*"]},
        "cloudMap": {"allow": ["*"], "rate": ["GetService=1:1"], "tags": ["team=shop"]},
    }
    rendered = {}
    for argument in arguments(cluster, f"--set-json={json.dumps(given)}")[1:]:
        flag, _, value = argument[2:].partition("=")
        name = flag.removeprefix("no-").replace("-", "_")
        rendered[name] = FLAGS[name].read(value) if value else not flag.startswith("no-")

    assert rendered.keys() == FLAGS.keys()
    differing = {name for name, value in rendered.items() if value != getattr(Settings(), name)}
    set_above = {
        "cluster_name",
        "cloud_map_allow",
        "cloud_map_rate",
        "cloud_map_tag",
        "watch_namespace",
        "dns_listen",
        "dns_zone",
        "identity",
        "peer",
        "peer_cidr",
        "import_allow",
        "import_cidr",
        *(
            f"{listener}_{each}"
            for listener in ("xds", "xds_extra")
            for each in ("listen", "tls_cert", "tls_key", "tls_ca")
        ),
    }
    assert differing == set_above | {"admin_listen", "log_format", "state_namespace"}


def test_values_stay_text_and_zero_is_a_value(cluster):
    rule = "a: #b=[c]/'d\""
    given = {"cloudMap": {"allow": [rule]}, "defaultTtl": 0}
    assert {f"--cloud-map-allow={rule}", "--default-ttl=0"} <= set(
        arguments(cluster, f"--set-json={json.dumps(given)}")
    )


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ([], "cloudMap.allow is required"),
        (["--set=cloudMap.allow={*},replicas=3"], "replicas"),
        (["--set=cloudMap.allow={*},xds.listen=:15010"], "needs xds.tlsSecret"),
        (["--set=cloudMap.allow={*},xds.tlsCert=/a,xds.tlsKey=/b"], "ca.crt must be an absolute"),
    ],
)
def test_a_mistake_in_the_values_is_refused(cluster, options, complaint):
    with pytest.raises(RollcallError, match=complaint):
        arguments(cluster, *options)


@pytest.mark.core
def test_the_operator_runs_with_what_its_pod_would_get(space, cluster, any_operator):
    any_operator.stop()
    cluster.install("--set=aws.region=us-east-1,clusterName=prod")
    cluster.kubectl("-n", STATE_NAMESPACE, "rollout", "status", "deploy/rollcall", "--timeout=30s")
    pods = cluster.api.list(POD.path(STATE_NAMESPACE))
    pod = next(each for each in pods if "env" in each["spec"]["containers"][0])
    [container] = pod["spec"]["containers"]
    bound = "--bound-object-kind=Pod", f"--bound-object-name={pod['metadata']['name']}"
    token = cluster.token(*bound, account=pod["spec"]["serviceAccountName"])
    environment = {"AWS_REGION": "", "AWS_DEFAULT_REGION": ""} | {
        e["name"]: e["value"] for e in container["env"]
    }

    any_operator.launch_exactly(
        *container["args"],
        KUBECONFIG=str(cluster.kubeconfig("pod", {"token": token})),
        **environment,
    )

    space.virtual_node()
    [found] = space.wait_for_instances(space.pod("web-0")).values()
    assert found["rollcall.dev/owner"].startswith("prod/")
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert requests.get(any_operator.url + container[probe]["httpGet"]["path"]).ok
    assert pod["spec"]["enableServiceLinks"] is False
    assert "poddisruptionbudget" in cluster.kubectl(
        "-n", STATE_NAMESPACE, "get", "pdb", "-o", "name"
    )
    any_operator.stop()


def test_narrowing_the_namespaces_deletes_nothing(space, other_space, cluster, operator, standby):
    for each in (space, other_space):
        each.virtual_node(cloud_map={"namespaceName": space.name})
        each.service({"backends": "virtualnode/web"}, selector=None)
    theirs, dying = other_space.pod("web-0"), space.pod("dying")
    space.wait_for_instances(theirs, dying)
    eventually(lambda: other_space.slices() and len(other_space.records()) == 2)
    operator.stop()
    cluster.install(f"--set=watchNamespaces={{{space.name},default}}")
    try:
        operator.start(f"--watch-namespace={space.name}", "--watch-namespace=default")
        space.kill("dying")

        space.wait_for_instances(theirs, space.pod("new"))
        assert other_space.slices()
        assert len(other_space.records()) == 2
        assert cluster.api.list(LOCAL_INSTANCES.path())
        assert '"failed"' not in cluster.rollcall("doctor", "-n", space.name, "-o", "json").stdout
        assert "does not watch" in cluster.rollcall("status", "-n", other_space.name).stderr
        elsewhere = "run", "--admin-listen=127.0.0.1:0", "--state-namespace=kube-public"
        assert "already running" in cluster.rollcall(*elsewhere, "--watch-namespace=default").stderr

        admin = str(cluster.sandbox.control_plane.kubeconfig)
        standby.start(
            "--state-namespace=kube-public",
            f"--watch-namespace={other_space.name}",
            KUBECONFIG=admin,
        )
        other_space.kill("web-0")
        eventually(lambda: len(space.instances()), 1)

        standby.stop()
        operator.stop()
        space.register(
            "198.19.8.9",
            **{
                "rollcall.dev/cluster-uid": cluster.uid,
                "rollcall.dev/owner": "test/service/unwatched/web",
            },
        )
        plan = cluster.rollcall("cleanup", f"--state-namespace={STATE_NAMESPACE}", stdin="n\n")
        assert f"Leaving 1 instance in {space.name}/web" in plan.stderr
        assert not re.search(
            f"record of +({space.name}/web|service/{other_space.name})", plan.stdout
        )
        space.deregister("198.19.8.9")
    finally:
        standby.stop()
        operator.stop()
        cluster.api.delete(LEASE.path("kube-public", "rollcall"))
        cluster.install()


@pytest.mark.core
def test_uninstalling_keeps_virtual_nodes_and_reinstalling_takes_them_back(
    space, cluster, any_operator
):
    any_operator.stop()
    space.virtual_node()

    cluster.helm("uninstall", "rollcall")

    assert space.get(VIRTUAL_NODE, "web")
    assert not cluster.kubectl(
        "-n", STATE_NAMESPACE, "get", "deployments,serviceaccounts", "-l", "app.kubernetes.io/name"
    )
    cluster.install()
    any_operator.start()
    space.wait_for("Synced")


def test_the_network_policy_lets_a_proxy_through(cluster):
    environment = [
        {"name": "HTTPS_PROXY", "value": "http://ann:1234@proxy:3128/"},
        {"name": "https_proxy", "value": "proxy:8080"},
        {"name": "HTTP_PROXY", "value": "http://ann:1234@proxy"},
        {"name": "http_proxy", "valueFrom": {"secretKeyRef": {"name": "proxy", "key": "url"}}},
        {"name": "NO_PROXY", "value": "example.com:99"},
    ]
    policy = {"enabled": True, "extraEgress": [{"ports": [{"port": 8888}]}]}
    rendered = cluster.helm(
        *("template", "rollcall", CHART, "-s", "templates/networkpolicy.yaml"),
        "--set=cloudMap.allow={*}",
        f"--set-json=extraEnv={json.dumps(environment)}",
        f"--set-json=networkPolicy={json.dumps(policy)}",
    )
    rules = yaml.safe_load(rendered)["spec"]["egress"]
    anywhere = {each["port"] for rule in rules if "to" not in rule for each in rule["ports"]}
    assert anywhere == {53, 443, 6443, 3128, 8080, 80, 8888}


@pytest.mark.core
def test_the_optional_objects_are_valid(cluster):
    switches = ("serviceMonitor", "prometheusRule", "grafanaDashboard", "networkPolicy")
    clash = '--set-json=commonLabels={"app.kubernetes.io/name": "other"}'
    servers = "--set=dns.listen=:5353,xds.listen=:15010,xds.tlsSecret=xds"
    servers += ",exports.draining=true,peers.addresses={a=b:1},peers.cidrs={a=10.0.0.0/8}"
    options = [clash, servers, *(f"--set={name}.enabled=true" for name in switches)]
    rendered = list(
        yaml.safe_load_all(
            cluster.helm("template", "extra", CHART, "--set=cloudMap.allow={*}", *options)
        )
    )
    built_in = [each for each in rendered if "monitoring" not in each["apiVersion"]]

    cluster.kubectl("apply", "--dry-run=server", "-f", "-", stdin=yaml.safe_dump_all(built_in))

    by_kind = {each["kind"]: each for each in rendered}
    assert {"extra-rollcall-dns", "extra-rollcall-xds"} < {e["metadata"]["name"] for e in rendered}
    assert by_kind["NetworkPolicy"]["spec"]["egress"]
    [dashboard] = (each["data"] for each in rendered if "data" in each)
    assert json.loads(dashboard["rollcall.json"])["panels"]
    assert by_kind["PrometheusRule"]["spec"]["groups"][0]["rules"]
    assert (
        by_kind["ServiceMonitor"]["spec"]["selector"]["matchLabels"].items()
        <= by_kind["Service"]["metadata"]["labels"].items()
    )
