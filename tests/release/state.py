"""Saving what Rollcall has stored in Kubernetes and Cloud Map, and putting it into a new sandbox.

A new sandbox gives out UIDs and ARNs of its own. They replace the saved ones wherever those occur,
and nothing else changes.
"""

import json
from pathlib import Path

from tests.harness import format_1
from tests.harness.emulator import READS
from tests.harness.waiting import eventually
from tests.release.running import COLLECTIONS, NAMESPACE, SOURCES, objects

STATE = Path(__file__).with_name("state.json")
# The services that outlast every source, with the instances that were never Rollcall's.
KEPT = {
    "shop/heir": [],
    "shop/retained": [],
    "shop/shared": ["198.19.2.1"],
    "shop/theirs": ["198.19.1.4"],
}
_SERVICE_FIELDS = "Name", "Arn", "CreatorRequestId", "DnsConfig", "HealthCheckCustomConfig"
_KUBELETS_CONDITIONS = "PodScheduled", "Initialized", "ContainersReady", "Ready"


def snapshot(cluster):
    return {
        "uids": _given_uids(cluster),
        "kubernetes": {
            kind: [_trimmed(kind, body) for body in objects(cluster, kind)] for kind in COLLECTIONS
        },
        "cloudMap": cloud_map(cluster.emulator),
    }


def cloud_map(emulator):
    """The namespaces whose names start with the Kubernetes namespace's, and all that is in them."""

    def service(summary):
        described = emulator.client.get_service(Id=summary["Id"])["Service"]
        listed = emulator.listed("list_instances", "Instances", ServiceId=summary["Id"])
        found = {key: described[key] for key in _SERVICE_FIELDS if key in described}
        found["Instances"] = {each["Id"]: each["Attributes"] for each in listed}
        if "HealthCheckCustomConfig" in described:
            found["Health"] = _health(emulator, summary["Id"])
        return found

    namespaces = emulator.listed("list_namespaces", "Namespaces")
    return [
        {key: namespace[key] for key in ("Name", "Type", "Arn", "Id")}
        | {"Services": [service(s) for _, s in sorted(emulator.services(name).items())]}
        for namespace in sorted(namespaces, key=lambda each: each["Name"])
        if (name := namespace["Name"]).startswith(NAMESPACE)
    ]


def services(namespaces):
    """The services in what `cloud_map` returns, by NAMESPACE/SERVICE."""
    return {f"{n['Name']}/{each['Name']}": each for n in namespaces for each in n["Services"]}


def writes(cluster):
    return [
        (call["operation"], call["service"], call["instance"])
        for call in cluster.emulator.journal()
        if not call["operation"].startswith(READS)
    ]


def service_names(cluster):
    namespaces = "shop", "shop.internal"
    return {f"{each}/{name}" for each in namespaces for name in cluster.emulator.services(each)}


def instances(cluster):
    found = services(cloud_map(cluster.emulator))
    return {name: sorted(each["Instances"]) for name, each in found.items()}


def records(cluster):
    """The entries of every ConfigMap, by key."""
    stored = objects(cluster, "configmap")
    return {key: text for each in stored for key, text in each.get("data", {}).items()}


def create_namespaces(cluster):
    """Create the Kubernetes namespace and the Cloud Map ones, unless they are there."""
    api, emulator = cluster.api, cluster.emulator
    metadata = {"name": NAMESPACE, "labels": {"mesh": NAMESPACE}}
    api.create("/api/v1/namespaces", {"metadata": metadata}, tolerate=[409])
    accounts = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts"
    api.create(accounts, {"metadata": {"name": "default"}}, tolerate=[409])
    if not cloud_map(emulator):
        emulator.create_namespace(NAMESPACE)
        request = {"Name": "shop.internal", "Vpc": "vpc-1"}
        emulator.finish(emulator.client.create_private_dns_namespace(**request))


def restore(cluster):
    """Put the release's state into a cluster that has no operator running. Returns that state."""
    create_namespaces(cluster)
    return _Restoration(cluster, json.loads(STATE.read_text())).run()


class _Restoration:
    def __init__(self, cluster, saved):
        self._cluster = cluster
        self._api = cluster.api
        self._saved = saved
        self._renamed = {saved["uids"][name]: uid for name, uid in _given_uids(cluster).items()}

    def run(self):
        present = {each["Name"]: each for each in cloud_map(self._cluster.emulator)}
        for namespace in self._saved["cloudMap"]:
            self._renamed[namespace["Id"]] = present[namespace["Name"]]["Id"]
        stored = [(k, body) for k in COLLECTIONS for body in self._saved["kubernetes"][k]]
        for kind, body in stored:
            self._create(kind, body)
        for namespace in self._saved["cloudMap"]:
            for service in namespace["Services"]:
                self._create_service(self._translated(namespace["Id"]), self._translated(service))
        for kind, body in stored:
            self._set_status(kind, self._translated(body))
        return self._translated(self._saved)

    def _translated(self, value):
        text = json.dumps(value)
        for old, new in self._renamed.items():
            text = text.replace(old, new)
        return json.loads(text)

    def _create(self, kind, saved):
        body = self._translated(saved)
        body.pop("status", None)
        if kind == "configmap":
            texts = body["data"].values()
            body["data"] = {format_1.entry_name(json.loads(text)): text for text in texts}
        uid = body["metadata"].pop("uid")
        self._renamed[uid] = self._api.create(COLLECTIONS[kind], body)["metadata"]["uid"]

    def _create_service(self, namespace_id, saved):
        emulator = self._cluster.emulator
        request = {key: saved[key] for key in _SERVICE_FIELDS if key in saved and key != "Arn"}
        created = emulator.client.create_service(NamespaceId=namespace_id, **request)["Service"]
        self._renamed[saved["Arn"]] = created["Arn"]
        service = {"ServiceId": created["Id"]}
        replies = [
            emulator.client.register_instance(**service, InstanceId=each, Attributes=attributes)
            for each, attributes in saved["Instances"].items()
        ]
        assert all(emulator.finish(reply)["Status"] == "SUCCESS" for reply in replies)
        if health := saved.get("Health"):
            for each, status in health.items():
                emulator.client.update_instance_custom_health_status(
                    **service, InstanceId=each, Status=status
                )
            eventually(lambda: _health(emulator, created["Id"]), health)

    def _set_status(self, kind, body):
        path = f"{COLLECTIONS[kind]}/{body['metadata']['name']}"
        if kind == "pod":
            conditions = body["status"]["conditions"]
            gates = [each for each in conditions if each["type"] not in _KUBELETS_CONDITIONS]
            if gates:
                patch = {"status": {"conditions": gates}}
                self._api.patch(f"{path}/status", patch, "strategic-merge-patch")
            eventually(lambda: _verdicts(self._api.get(path)), _verdicts(body))
        elif kind in (*SOURCES, "localinstances") and "status" in body:
            self._api.patch(f"{path}/status", {"status": body["status"]})


def _given_uids(cluster):
    """The UIDs of what every sandbox starts with."""
    nodes = (each["metadata"] for each in cluster.api.list("/api/v1/nodes"))
    return {"cluster": cluster.uid} | {node["name"]: node["uid"] for node in nodes}


def _trimmed(kind, body):
    """Without what the API server and the kubelet will write again."""
    for key in ("managedFields", "resourceVersion", "creationTimestamp", "generation"):
        body["metadata"].pop(key, None)
    if kind == "pod":
        body["status"] = {"conditions": body["status"]["conditions"]}
    return body


def _verdicts(pod):
    return {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}


def _health(emulator, service_id):
    return emulator.client.get_instances_health_status(ServiceId=service_id)["Status"]
