import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from rollcall import cli
from rollcall.model.bodies import SERVICE, VIRTUAL_SERVICE
from rollcall.model.manifests import write_manifests
from rollcall.model.problems import RollcallError

MANIFEST = """
apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {mesh: main}}
---
apiVersion: appmesh.k8s.aws/v1beta2
kind: Mesh
metadata: {name: main}
spec: {namespaceSelector: {matchLabels: {mesh: main}}}
---
# nothing here
---
apiVersion: appmesh.k8s.aws/v1beta2
kind: VirtualNode
metadata: {name: web, namespace: shop, uid: dropped, finalizers: [dropped], labels: {team: a}}
spec:
  podSelector: {matchLabels: {app: web}}
  listeners: [{portMapping: {port: 8080, protocol: http}, tls: {mode: STRICT}}]
  backends: [{virtualService: {}}]
  serviceDiscovery:
    awsCloudMap:
      namespaceName: shop.internal
      serviceName: web
      attributes: [{key: canary, value: "n"}, {key: build, value: "1e3"}, {key: AWS_X, value: x}]
---
apiVersion: appmesh.k8s.aws/v1beta2
kind: VirtualNode
metadata: {name: db, namespace: shop}
spec: {serviceDiscovery: {dns: {hostname: db.example.com}}}
---
apiVersion: appmesh.k8s.aws/v1beta2
kind: VirtualRouter
metadata: {name: router, namespace: shop}
"""
OBJECTS = [each for each in yaml.safe_load_all(MANIFEST) if each]


def migrate(content, *options):
    result = CliRunner().invoke(
        cli.app, ["migrate", "-f", "-", *options], input=content, catch_exceptions=False
    )
    return result.stdout, result.stderr


def attributes(output):
    found = next(yaml.safe_load_all(output))["spec"]["serviceDiscovery"]["awsCloudMap"]
    return {each["key"]: each["value"] for each in found["attributes"]}


def test_it_keeps_what_callers_filter_on_and_lists_what_is_lost():
    output, notes = migrate(MANIFEST)

    web, db = yaml.safe_load_all(output)
    assert web["metadata"] == {"name": "web", "namespace": "shop", "labels": {"team": "a"}}
    assert web["spec"]["listeners"] == [{"portMapping": {"port": 8080, "protocol": "http"}}]
    assert web["spec"]["serviceDiscovery"]["awsCloudMap"]["podLabels"] == ["*"]
    assert attributes(output) == {
        "canary": "n",
        "build": "1e3",
        "appmesh.k8s.aws/mesh": "main",
        "appmesh.k8s.aws/virtualNode": "web_shop",
    }
    assert '"n"' in output
    assert '"1e3"' in output
    assert db["spec"] == {}
    for lost in (
        "spec.backends",
        "listeners[0].tls",
        "AWS_X",
        "serviceDiscovery.dns",
        "VirtualRouter shop/router",
    ):
        assert lost in notes


@pytest.mark.parametrize(
    "content",
    [
        MANIFEST.replace("\n", "\r\n").encode("utf-8-sig"),
        MANIFEST.encode("utf-16"),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": OBJECTS}, indent="\t"),
        json.dumps(OBJECTS),
        "\n".join(map(json.dumps, OBJECTS)),
        write_manifests([{"apiVersion": "v1", "kind": "List", "items": OBJECTS}]),
    ],
)
def test_every_way_of_saving_it_gives_the_same(content):
    assert migrate(content)[0] == migrate(MANIFEST)[0]


def test_a_mesh_that_is_not_there_is_never_passed_over_in_silence():
    alone = json.dumps(OBJECTS[2])
    assert "LEFT OUT" in migrate(alone)[1]
    assert attributes(migrate(alone, "--mesh=main")[0]) == attributes(migrate(MANIFEST)[0])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a: ]", "line 1"),
        ("just text", "not an object"),
        (b"\xff\x00", "utf-8"),
        ("", "no App Mesh VirtualNode"),
        (
            MANIFEST.replace("v1beta2\nkind: VirtualNode", "v1beta1\nkind: VirtualNode"),
            "only appmesh",
        ),
        (
            MANIFEST.replace("      serviceName: web\n", ""),
            "shop/web: the field 'serviceName' is missing",
        ),
        (MANIFEST.replace('"n"', "true"), "may need quotes"),
        (MANIFEST.replace("8080", "http"), "not a port"),
        (MANIFEST + "---" + MANIFEST.replace("8080", "80"), "given twice"),
    ],
)
def test_bad_input_is_named(content, cause):
    with pytest.raises(RollcallError, match=cause):
        migrate(content)


def test_a_link_that_leads_nowhere_is_named(tmp_path):
    (link := tmp_path / "nodes.yaml").symlink_to("gone.yaml")
    for name in (link, tmp_path / "*.yaml"):
        result = CliRunner().invoke(cli.app, ["migrate", "-f", str(name)])
        assert "nodes.yaml: No such file" in str(result.exception)


def test_a_missing_file_is_named():
    result = CliRunner().invoke(cli.app, ["migrate", "-f", str(Path("no/such.yaml"))])
    assert "no/such.yaml: No such file" in str(result.exception)


NODE = {**OBJECTS[2], "metadata": {"name": "web"}}


def test_a_node_with_no_namespace_gets_none_unless_one_is_given():
    outputs = (migrate(json.dumps(NODE), *options)[0] for options in ([], ["-n", "shop"]))
    assert [yaml.safe_load(each)["metadata"].get("namespace") for each in outputs] == [None, "shop"]


def test_metadata_is_kept_but_for_what_would_get_the_new_object_pruned():
    labels = {"team": "a", "app.kubernetes.io/managed-by": "kustomize"}
    annotations = {"argocd.argoproj.io/sync-wave": "-1", "rollcall.dev/protect": "true"}
    tracking = ["app.kubernetes.io/instance", "kustomize.toolkit.fluxcd.io/name"]
    noted = ["argocd.argoproj.io/tracking-id", "meta.helm.sh/release-name"]
    applied = {"kubectl.kubernetes.io/last-applied-configuration": "{}"}
    metadata = {"name": "web", "labels": labels | dict.fromkeys(tracking, "x")}
    metadata["annotations"] = annotations | applied | dict.fromkeys(noted, "x")

    output, notes = migrate(json.dumps(NODE | {"metadata": metadata}))

    kept = {"name": "web", "labels": labels, "annotations": annotations}
    assert yaml.safe_load(output)["metadata"] == kept
    assert f"dropped {', '.join(tracking + noted)}." in notes


@pytest.mark.parametrize(
    ("arguments", "names", "skipped"),
    [
        (["."], ["top"], ["policy.json: it is not a Kubernetes object", "deep: give -R"]),
        ([".", "-R"], ["inner", "top"], ["policy.json: it is not a Kubernetes object"]),
        (["*/*.yml"], ["inner"], []),
        (["top.yaml,deep"], ["top", "inner"], []),
    ],
)
def test_it_reads_what_kubectl_s_f_would(tmp_path, monkeypatch, arguments, names, skipped):
    monkeypatch.chdir(tmp_path)
    Path("deep").mkdir()
    for path in map(Path, ("top.yaml", "deep/inner.yml")):
        path.write_text(json.dumps(NODE | {"metadata": {"name": path.stem}}))
    Path("policy.json").write_text('{"Version": "2012-10-17"}')
    Path("README.md").write_text("Not read: [")

    result = CliRunner().invoke(cli.app, ["migrate", "-f", *arguments], catch_exceptions=False)

    assert [each["metadata"]["name"] for each in yaml.safe_load_all(result.stdout)] == names
    assert result.stderr.count("Skipped") == len(skipped)
    assert all(each in result.stderr for each in skipped)


def test_aliases_that_stand_for_billions_of_values_are_refused():
    levels = (f"l{n + 1}: &l{n + 1} [{f'*l{n},' * 10}]" for n in range(10))
    with pytest.raises(RollcallError, match="aliases repeat more than"):
        migrate("\n".join(["l0: &l0 x", *levels]))


@pytest.mark.parametrize(
    ("hostname", "target", "service", "expected"),
    [
        (None, {}, {"ports": [{"port": 8080}]}, ["service api rollcall.dev/backends=appmesh-"]),
        ("api.shop.svc.cluster.local", {}, None, ["not among these", "backends=virtualnode/web"]),
        (None, {}, {"ports": [{"port": 80}]}, ["Give it the targetPort 8080 first."]),
        (None, {"namespace": "lab"}, {}, ["lab/web is in another namespace", "No node can be"]),
        (None, {"name": "db"}, {}, ["shop/db selects no pods", "No node can be"]),
        (None, {}, {"selector": {"app": "web"}}, []),
        ("api.example.com", {}, {}, []),
    ],
)
def test_a_placeholder_service_gets_its_annotation(hostname, target, service, expected):
    metadata = {"name": "api", "namespace": "shop"}
    provider = {"virtualNode": {"virtualNodeRef": {"name": "web", **target}}}
    objects = [VIRTUAL_SERVICE.body(metadata, spec={"awsName": hostname, "provider": provider})]
    objects += [] if service is None else [SERVICE.body(metadata, spec=service)]

    _, notes = migrate(json.dumps(OBJECTS + objects))

    assert ("leads nowhere" in notes) == bool(expected)
    assert all(each in notes for each in expected), notes


@pytest.mark.parametrize(
    ("backends", "expected"),
    [
        ("appmesh-virtualnode/web", "virtualnode/web"),
        ("virtualnode/a, AppMesh-VirtualNode / web", "virtualnode/a,virtualnode/web"),
        ("appmesh-virtualnode/web,appmesh-virtualnode/b", "virtualnode/web,appmesh-virtualnode/b"),
        ("virtualnode/web", None),
    ],
)
def test_a_service_is_pointed_at_the_converted_forms_of_its_backends(backends, expected):
    annotations = {"rollcall.dev/backends": backends}
    service = SERVICE.body({"name": "api", "namespace": "shop", "annotations": annotations})

    _, notes = migrate(json.dumps([*OBJECTS, service]))

    commands = [line.partition(": ")[2] for line in notes.splitlines() if "kubectl" in line]
    annotate = "kubectl -n shop annotate --overwrite service api rollcall.dev/backends="
    assert commands == ([annotate + expected] if expected else [])
