"""Writes the fixtures in this folder from the code in this checkout. See README.md."""

import contextlib
import json
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace

from rollcall.sandbox.processes import free_ports
from rollcall.sandbox.sandbox import running_sandbox
from tests.harness import bodies, format_1
from tests.harness.appmesh import Legacy, install_crds
from tests.harness.cluster import ROOT, Cluster
from tests.harness.operator import Operator
from tests.harness.space import Space
from tests.harness.waiting import eventually
from tests.release import names, state
from tests.release.running import COLLECTIONS, NAMESPACE, PEER_MESSAGE, message_of, running

DNS_NAMESPACE = "shop.internal"
# The public strings that the table of reasons in docs/status.md does not have.
OTHER_STRINGS = """
    Ready RollcallReady CloudMapSynced EndpointSlicesSynced NamesGranted SentToIstio Exported
    ExportMerged Imported Complete
    Published TooLarge Paused Registered NoSource TimedOut PodNotReady Released
    Live Draining Expired WrongCluster InvalidMessage Oversized
    InvalidRequest OverLimit SlowClient TooManyStreams Rejected Sent
    rollcall.dev/cloud-map rollcall.dev/cloud-map-registered rollcall.dev/cluster-uid
    rollcall.dev/owner rollcall.dev/settings rollcall.dev/namespaces rollcall-records
    conditions.appmesh.k8s.aws/aws-cloudmap-healthy endpoints.kubernetes.io/last-change-trigger-time
"""
LISTENERS = [{"name": "http", "portMapping": {"port": 8080, "protocol": "http"}}]


@contextlib.contextmanager
def new_space():
    with tempfile.TemporaryDirectory() as folder, running_sandbox(Path(folder), print) as sandbox:
        cluster = Cluster(sandbox)
        install_crds(cluster)
        space = Space(cluster, twin=SimpleNamespace(name=NAMESPACE, emulator=cluster.emulator))
        state.create_namespaces(cluster)
        yield space


def pod(space, name, ips, labels=bodies.WEB, **spec):
    options = {"sandbox": {"ips": ips}, "automountServiceAccountToken": False}
    return space.pod(name, labels, ports={"http": 8080}, **options, **spec)


def wait_for(space, *lines):
    eventually(lambda: set(lines) - set(names.conditions(space.cluster)), set())


def capture_peer_message():
    with new_space() as space:
        [port] = free_ports(1)
        pod(space, "web-0", "198.19.9.1", hostname="one", subdomain="west")
        space.backend("west", listeners=LISTENERS, export="true")
        space.service({"export": "true"}, "cart")
        operator = Operator(space.cluster, "operator")
        operator.start("--cluster-name=west", f"--xds-listen=127.0.0.1:{port}")
        wait_for(space, "virtualnode/west Ready=True Synced", "service/cart Exported=True Synced")
        operator.wait_a_while()
        PEER_MESSAGE.write_bytes(message_of(port))


def create_pods(space):
    gate = {"conditionType": "rollcall.dev/cloud-map-registered"}
    pod(space, "web-0", "198.19.1.1", readinessGates=[gate])
    pod(space, "web-1", "198.19.1.2,2001:db8::2", {"app": "web", "version": "v1"}, node="node-2")
    pod(space, "sick", "198.19.1.3")
    pod(space, "canary", "198.19.1.4", {"app": "canary"})


def create_app_mesh_node(space):
    """The old controller made its service, and registered web-0 but not web-1."""
    legacy = Legacy(space)
    legacy.hold_lease(600)
    space.create_service(CreatorRequestId=legacy.virtual_node()["metadata"]["uid"])
    legacy.register("198.19.1.1", "web-0")
    legacy.hold_lease(1)


def create_virtual_nodes(space):
    arn = state.cloud_map(space.emulator)[0]["Arn"]
    options = {"attributes": [{"key": "color", "value": "green"}], "podLabels": ["*"]}
    space.virtual_node(
        cloud_map={"serviceName": "plain", **options},
        listeners=LISTENERS,
        hostnames=[f"www.{DNS_NAMESPACE}"],
        export="true",
    )
    dns = {"healthCheck": "Custom", "dns": {"ttl": 30, "recordTypes": ["SRV"]}}
    space.virtual_node("checked", cloud_map={"namespaceName": DNS_NAMESPACE, **dns})
    space.virtual_node("retained", cloud_map={"deletionPolicy": "Retain"})
    space.virtual_node("by-arn", cloud_map={"namespaceName": arn})
    space.virtual_node("both-by-name", cloud_map={"serviceName": "both"})
    both = {"namespaceName": arn, "serviceName": "both"}
    space.virtual_node("both-by-arn", cloud_map=both, labels={"app": "canary"})
    space.virtual_node("departed", cloud_map={"serviceName": "heir", "deletionPolicy": "Retain"})
    space.virtual_node("heir")
    space.virtual_node("shared")
    space.create_service("theirs")
    space.register("198.19.1.4", "theirs", AWS_INSTANCE_PORT="8080")
    space.virtual_node("theirs", cloud_map={"createService": False}, labels={"app": "canary"})
    space.virtual_node("lost", cloud_map={"namespaceName": "missing"}, labels={"app": "none"})


def create_services(space):
    every_annotation = {
        "cloud-map": f"{DNS_NAMESPACE}/api",
        "cloud-map-port": "http",
        "cloud-map-attributes": "color=red, tier=api",
        "cloud-map-pod-labels": "version",
        "cloud-map-health-check": "None",
        "cloud-map-ttl": "7",
        "cloud-map-record-types": "A",
        "cloud-map-create-service": "true",
        "cloud-map-deletion-policy": "Delete",
        "export": "true",
    }
    space.service(every_annotation, "api")
    space.service({"cloud-map": NAMESPACE}, "typo")
    spec = {"namespaceName": NAMESPACE, "serviceName": "theirs"}
    imported = {"apiVersion": "rollcall.dev/v1", "kind": "CloudMapImport", "spec": spec}
    space.api.create(COLLECTIONS["cloudmapimport"], imported | {"metadata": {"name": "theirs"}})
    dual_stack = {"ipFamilyPolicy": "RequireDualStack", "trafficDistribution": "PreferClose"}
    space.service({"backends": "virtualnode/web"}, "front", selector=None, **dual_stack)
    space.service({"backends": "cloudmapimport/theirs, clusterset/west"}, "far", selector=None)


def make_history(space):
    """Leave behind what only the records and Cloud Map's health can tell."""
    sources = "web", "checked", "retained", "by-arn", "both-by-name", "both-by-arn", "departed"
    for name in (*sources, "heir", "shared"):
        space.wait_for("Synced", name)
    wait_for(space, *(f"service/{n} RollcallReady=True Synced" for n in ("api", "typo", "far")))
    space.register("198.19.2.1", "shared", task="ecs")
    space.kubectl("delete", "rvn", "departed", "--timeout=30s")
    space.annotate_service({"cloud-map-ttl": "5s"}, "typo")
    space.tell("sick", unready="true")
    wait_for(
        space,
        "service/typo RollcallReady=False InvalidAnnotation",
        "appmesh-virtualnode/web Ready=True Synced",
    )


def public_strings():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/status.md").read_text(), re.MULTILINE)
    return {*re.findall(r"`(\w+)`", " ".join(rows)), *OTHER_STRINGS.split()}


def main():
    offered = names.offered()
    assert public_strings() <= offered["conditions, reasons and marks"]
    offered["conditions, reasons and marks"] = public_strings()
    capture_peer_message()
    with new_space() as space:
        cluster = space.cluster
        create_pods(space)
        with running(cluster):
            create_app_mesh_node(space)
            create_virtual_nodes(space)
            create_services(space)
            make_history(space)
        with running(cluster) as started:
            started.wait_until_settled(state.services(state.cloud_map(cluster.emulator)))
            served = names.served(started)
        for key, text in state.records(cluster).items():
            assert key == format_1.entry_name(json.loads(text))
        saved = state.snapshot(cluster)
    for lease in saved["kubernetes"]["lease"]:
        assert not lease["spec"].get("holderIdentity")
    state.STATE.write_text(json.dumps(saved, indent=1) + "\n")
    parts = {"offered": offered, "served": served}
    pinned = {part: {k: sorted(v) for k, v in found.items()} for part, found in parts.items()}
    names.PINNED.write_text(json.dumps(pinned, indent=1) + "\n")


if __name__ == "__main__":
    main()
