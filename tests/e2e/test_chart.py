"""The chart, through real Helm. Every other test here runs under its RBAC."""

import json

import pytest
import yaml

from rollcall.model.problems import RollcallError
from rollcall.runtime.settings import FLAGS, Settings
from tests.harness.cluster import CHART
from tests.harness.operator import STATE_NAMESPACE


def arguments(cluster, *options):
    rendered = cluster.helm(
        "template", "rollcall", CHART, "-s", "templates/deployment.yaml", *options
    )
    return yaml.safe_load(rendered)["spec"]["template"]["spec"]["containers"][0]["args"]


def test_its_pods_are_admitted_at_the_restricted_level(cluster):
    status = cluster.kubectl(
        "-n", STATE_NAMESPACE, "rollout", "status", "deploy/rollcall", "--timeout=30s"
    )
    assert "successfully rolled out" in status


def test_helm_lint_passes(cluster):
    assert "0 chart(s) failed" in cluster.helm(
        "lint", "--strict", CHART, "--set=cloudMap.allow={*}"
    )


def test_every_flag_has_a_value_with_the_same_default(cluster):
    given = {"clusterName": "prod", "cloudMap": {"allow": ["*"], "rate": ["GetService=1:1"]}}
    rendered = {}
    for argument in arguments(cluster, f"--set-json={json.dumps(given)}")[1:]:
        flag, _, value = argument[2:].partition("=")
        name = flag.removeprefix("no-").replace("-", "_")
        rendered[name] = FLAGS[name].read(value) if value else not flag.startswith("no-")

    assert rendered.keys() == FLAGS.keys()
    differing = {name for name, value in rendered.items() if value != getattr(Settings(), name)}
    set_above = {"cluster_name", "cloud_map_allow", "cloud_map_rate"}
    assert differing == set_above | {"admin_listen", "log_format", "state_namespace"}


def test_values_stay_text_and_zero_is_a_value(cluster):
    rule = "a: #b=[c]/'d\""
    given = {"cloudMap": {"allow": [rule]}, "defaultTtl": 0}
    assert {f"--cloud-map-allow={rule}", "--default-ttl=0"} <= set(
        arguments(cluster, f"--set-json={json.dumps(given)}")
    )


@pytest.mark.parametrize(
    ("options", "complaint"),
    [([], "cloudMap.allow is required"), (["--set=cloudMap.allow={*},replicas=3"], "replicas")],
)
def test_a_mistake_in_the_values_is_refused(cluster, options, complaint):
    with pytest.raises(RollcallError, match=complaint):
        arguments(cluster, *options)
