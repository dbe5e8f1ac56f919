"""The chart grants what the source kinds and outputs declare, and nothing more."""

import itertools

import pytest
import yaml

from rollcall.diagnose.permissions import needed_permissions
from rollcall.model.kinds import SOURCE_KINDS
from rollcall.model.outputs import DRAINING
from rollcall.publish.records.store import CONFIG_MAP_NAMES
from rollcall.runtime.settings import Settings
from tests.harness.cluster import CHART
from tests.harness.operator import STATE_NAMESPACE

# The chart grants these whether or not exports are served.
ALWAYS = {(verb, "", "configmaps", DRAINING, STATE_NAMESPACE) for verb in ("list", "watch")}


def rendered(cluster, values, template="rbac"):
    given = f"--set=cloudMap.allow={{*}},{values}"
    text = cluster.helm("template", "rollcall", CHART, "-s", f"templates/{template}.yaml", given)
    return {
        (each["kind"], each["metadata"]["name"], each["metadata"].get("namespace", "")): each
        for each in yaml.safe_load_all(text)
        if each
    }


def granted(objects):
    """Each verb, group, resource, name and namespace that some binding allows."""
    for (_, _, namespace), binding in objects.items():
        if reference := binding.get("roleRef"):
            home = namespace if reference["kind"] == "Role" else ""
            for rule in objects[reference["kind"], reference["name"], home]["rules"]:
                names = rule.get("resourceNames", [""])
                yield from itertools.product(
                    rule["verbs"], rule["apiGroups"], rule["resources"], names, [namespace]
                )


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        ("appMesh.enabled=false", {}),
        ("appMesh.enabled=true", {"app_mesh": True}),
        ("cloudMap.enabled=false", {"cloud_map": False}),
        ("sourceTriggerTime.enabled=false", {"source_trigger_time": False}),
        (
            "multicluster.enabled=true,endpointSlices.enabled=false,cloudMap.enabled=false",
            {"multicluster": True, "endpoint_slices": False, "cloud_map": False},
        ),
        ("identity.enabled=false", {"identity": False}),
        ("endpointSlices.enabled=false", {"endpoint_slices": False}),
        (
            "endpointSlices.enabled=false,dns.listen=:5353",
            {"endpoint_slices": False, "dns_listen": ":5353"},
        ),
        (
            "endpointSlices.enabled=false,xds.listen=:15010,xds.tlsSecret=xds",
            {
                "endpoint_slices": False,
                "xds_listen": ":15010",
                "xds_tls_cert": "a",
                "xds_tls_key": "b",
                "xds_tls_ca": "c",
            },
        ),
        (
            "routes.enabled=true,xds.listen=:15010,xdsPlaintext.enabled=true",
            {"routes": True, "xds_listen": ":15010"},
        ),
        (
            "watchNamespaces={a,b},appMesh.enabled=true",
            {"watch_namespace": ["a", "b"], "app_mesh": True},
        ),
    ],
)
def test_the_operator_is_granted_exactly_what_it_needs(cluster, values, flags):
    needed = {
        (each.verb, each.api.group, each.resource, each.name, namespace)
        for each, namespace in needed_permissions(Settings.read(flags), STATE_NAMESPACE)
    }
    assert set(granted(rendered(cluster, values))) == needed | ALWAYS


def test_users_can_view_and_edit_each_of_our_source_kinds(cluster):
    objects = rendered(cluster, "appMesh.enabled=false", "user-roles")
    ours = {kind.api.plural for kind in SOURCE_KINDS.values() if kind.api.is_ours}
    for role in ("rollcall-view", "rollcall-edit"):
        [rule] = objects["ClusterRole", role, ""]["rules"]
        assert set(rule["resources"]) == ours


def test_on_call_gets_the_replicas_and_the_records_each_in_their_own_namespace(cluster):
    objects = rendered(cluster, "stateNamespace=state", "user-roles")

    def rules(namespace):
        return objects["Role", "rollcall-on-call", namespace]["rules"]

    assert [rule["resources"] for rule in rules(STATE_NAMESPACE)] == [["pods/proxy", "pods/log"]]
    assert {tuple(rule["resources"]) for rule in rules("state")} == {("configmaps",)}
    assert rules("state")[0]["resourceNames"] == list(CONFIG_MAP_NAMES)
