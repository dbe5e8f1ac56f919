"""The chart's admission policy, in the real API server."""

import json

import pytest

from rollcall.model.bodies import NAMESPACE, POD, conditions_of
from rollcall.model.pods import GATE, INJECT
from tests.harness import bodies
from tests.harness.callers import LOOPBACK, calling, failures
from tests.harness.cluster import CHART
from tests.harness.operator import STATE_NAMESPACE
from tests.harness.waiting import eventually

SLEEP = 6
GATES = [{"conditionType": GATE}]


def admitted(cluster, namespace, body):
    return cluster.api.create(f"{POD.path(namespace)}?dryRun=All", body)


def is_injecting(cluster):
    probe = bodies.pod("probe", {INJECT: "enabled"})
    return "readinessGates" in admitted(cluster, "default", probe)["spec"]


@pytest.fixture(scope="module", autouse=True)
def _policy(cluster):
    cluster.install(f"--set=injection.enabled=true,injection.preStopSeconds={SLEEP}")
    eventually(lambda: is_injecting(cluster))
    yield
    cluster.install()
    eventually(lambda: is_injecting(cluster), False)


def label(space):
    space.api.patch(NAMESPACE.path(name=space.name), {"metadata": {"labels": {INJECT: "enabled"}}})
    probe = bodies.pod("probe")
    eventually(lambda: "readinessGates" in admitted(space.cluster, space.name, probe)["spec"])


def gate(space, pod):
    return conditions_of(space.get(POD, pod)).get(GATE, {})


def test_a_pod_gets_the_gate_and_a_sleep_that_fits_and_only_once(space, cluster):
    label(space)
    own_hook = {"preStop": {"exec": {"command": ["drain"]}}}
    containers = [
        {"name": "plain", "image": "app"},
        {"name": "hooked", "image": "app", "lifecycle": own_hook},
        {"name": "started", "image": "app", "lifecycle": {"postStart": own_hook["preStop"]}},
    ]
    other = [{"conditionType": "example.com/other"}]
    body = bodies.pod(
        "web-0", containers=containers, terminationGracePeriodSeconds=1, readinessGates=other
    )

    pod = admitted(cluster, space.name, body)

    spec, sleep = pod["spec"], {"sleep": {"seconds": SLEEP}}
    assert (spec["readinessGates"], spec["terminationGracePeriodSeconds"]) == (
        other + GATES,
        SLEEP + 1,
    )
    hooks = [each["lifecycle"]["preStop"] for each in spec["containers"]]
    assert hooks == [sleep, own_hook["preStop"], sleep]
    assert "postStart" in spec["containers"][2]["lifecycle"]
    metadata = {"name": "copy", "annotations": pod["metadata"]["annotations"]}
    assert admitted(cluster, space.name, POD.body(metadata, spec=spec))["spec"] == spec
    spec["containers"].append({"name": "sidecar", "image": "app"})
    later = admitted(cluster, space.name, POD.body(metadata, spec=spec))["spec"]
    assert later["terminationGracePeriodSeconds"] == SLEEP + 1
    assert later["containers"][-1]["lifecycle"]["preStop"] == sleep


def test_a_pod_s_label_overrides_its_namespace_s_and_our_own_pods_opt_out(space, cluster):
    def gates(own):
        body = bodies.pod("web-0", {INJECT: own} if own else {})
        return admitted(cluster, space.name, body)["spec"].get("readinessGates")

    assert [gates(each) for each in (None, "enabled", "disabled")] == [None, GATES, None]
    label(space)
    assert [gates(each) for each in (None, "enabled", "disabled")] == [GATES, GATES, None]
    shown = cluster.kubectl("-n", STATE_NAMESPACE, "get", "deployment/rollcall", "-ojson")
    assert json.loads(shown)["spec"]["template"]["metadata"]["labels"][INJECT] == "disabled"


def test_only_an_injected_gate_that_no_source_wants_is_let_through(space, operator, cluster):
    space.pod("old", {"app": "old"})
    label(space)
    space.virtual_node(cloud_map={"namespaceName": "missing"})
    space.pod("selected")
    space.pod("by-hand", {"app": "job"}, readinessGates=GATES)
    space.pod("job", {"app": "job"})

    eventually(lambda: gate(space, "job").get("reason"), "NotSelected")

    assert gate(space, "job")["status"] == "True"
    shut = [(gate(space, p)["status"], gate(space, p)["reason"]) for p in ("selected", "by-hand")]
    assert shut == [("False", "NamespaceNotFound"), ("False", "NoSource")]
    shown = cluster.rollcall("doctor", "-n", space.name, "-ojson").stdout
    assert f'"{space.name}/old should have one by the label' in shown


@pytest.mark.parametrize("injected", [True, False])
def test_an_unedited_deployment_rolls_out_with_no_failed_request_only_if_injected(
    space, operator, injected
):
    if injected:
        label(space)
    space.virtual_node()
    space.deployment(3, sandbox=LOOPBACK)
    eventually(lambda: len(space.instances()), 3)
    space.kubectl("rollout", "status", "deployment/web", "--timeout=60s")
    space.emulator.tune(operation_delay=1)

    with calling(space) as answers:
        eventually(lambda: set(answers), space.pod_names())
        space.roll_out()
        eventually(lambda: set(answers) >= space.pod_names())

    assert (failures(answers) == []) == injected, failures(answers)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "which this cluster does not serve"),
        (["--set=injection.apiVersion=v2"], "expected v1, v1beta1 or v1alpha1"),
        (["--set=injection.apiVersion=v1,injection.preStopSeconds=-1"], "expected whole seconds"),
        (["--set=injection.apiVersion=v1,cloudMap.enabled=false"], "needs cloudMap.enabled"),
    ],
)
def test_the_chart_says_why_it_cannot_inject(cluster, options, expected):
    with pytest.raises(Exception, match=expected):
        cluster.helm("template", CHART, "--set=cloudMap.allow={*},injection.enabled=true", *options)
