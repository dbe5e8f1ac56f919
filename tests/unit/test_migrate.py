import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from rollcall import cli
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
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": OBJECTS}),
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
        ("a: [", "line 1"),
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


def test_a_missing_file_is_named():
    result = CliRunner().invoke(cli.app, ["migrate", "-f", str(Path("no/such.yaml"))])
    assert "no/such.yaml: No such file" in str(result.exception)
