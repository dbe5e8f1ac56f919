"""App Mesh's objects, and what its controller would have left behind."""

import json
import time

from rollcall.model.bodies import (
    APP_MESH_NODE,
    LEASE,
    MESH,
    NAMESPACE,
    VIRTUAL_ROUTER,
    VIRTUAL_SERVICE,
    format_time,
)
from tests.harness import bodies

CLOUD_MAP_FINALIZER = "finalizers.appmesh.k8s.aws/aws-cloudmap-resources"
FINALIZERS = [CLOUD_MAP_FINALIZER, "finalizers.appmesh.k8s.aws/aws-appmesh-resources"]
CONTROLLER_LEASE = "appmesh-controller-leader-election"


def install_crds(cluster):
    """Stand-ins for AWS's. A status keeps the same fields as in theirs, and no others."""
    text = {"type": "string"}
    condition = dict.fromkeys(["type", "status", "reason", "message", "lastTransitionTime"], text)
    conditions = {"type": "array", "items": {"type": "object", "properties": condition}}
    status = {
        "conditions": conditions,
        "observedGeneration": {"type": "integer"},
        "virtualNodeARN": text,
    }
    fields = {
        "spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
        "status": {"type": "object", "properties": status},
    }
    version = {"name": "v1beta2", "served": True, "storage": True, "subresources": {"status": {}}}
    version["schema"] = {"openAPIV3Schema": {"type": "object", "properties": fields}}
    for kind in (APP_MESH_NODE, MESH, VIRTUAL_SERVICE, VIRTUAL_ROUTER):
        names = {"kind": kind.name, "plural": kind.plural}
        crd = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{kind.plural}.appmesh.k8s.aws"},
            "spec": {
                "group": "appmesh.k8s.aws",
                "scope": "Cluster" if kind is MESH else "Namespaced",
                "names": names,
                "versions": [version],
            },
        }
        cluster.kubectl("apply", "-f", "-", stdin=json.dumps(crd))
    cluster.install("--set=appMesh.enabled=true")


class Legacy:
    """One Mesh, named after the space whose namespace it selects."""

    def __init__(self, space):
        self.space = space
        space.api.patch(
            NAMESPACE.path(name=space.name), {"metadata": {"labels": {"mesh": space.name}}}
        )
        self.create_mesh()

    def close(self):
        for each in self.space.api.list(APP_MESH_NODE.path(self.space.name)):
            self.force_delete(each["metadata"]["name"])
        for kind in (VIRTUAL_SERVICE, VIRTUAL_ROUTER):
            for each in self.space.api.list(kind.path(self.space.name)):
                self.space.patch(kind, each["metadata"]["name"], metadata={"finalizers": None})
            self.space.api.delete(kind.path(self.space.name))
        self.delete_mesh()
        self.space.delete(LEASE, CONTROLLER_LEASE)

    def create_mesh(self):
        spec = {
            "awsName": "the-mesh",
            "namespaceSelector": {"matchLabels": {"mesh": self.space.name}},
        }
        self.space.api.create(MESH.path(), MESH.body({"name": self.space.name}, spec=spec))

    def delete_mesh(self):
        self.space.api.delete(MESH.path(name=self.space.name))

    def virtual_node(self, name="web", finalizers=FINALIZERS, **spec):
        target = {"namespaceName": self.space.name, "serviceName": "web"}
        target["attributes"] = [{"key": "color", "value": "blue"}]
        spec = bodies.virtual_node(name, target)["spec"] | spec
        return self.space.create(
            APP_MESH_NODE, APP_MESH_NODE.body({"name": name, "finalizers": finalizers}, spec=spec)
        )

    def force_delete(self, name="web"):
        self.space.delete(APP_MESH_NODE, name)
        patch = {"metadata": {"finalizers": None}}
        self.space.api.patch(APP_MESH_NODE.path(self.space.name, name), patch, tolerate=[404])

    def register(self, ip, pod, labels=bodies.WEB):
        """As the controller would have, for a pod on node-1."""
        attributes = {
            "color": "blue",
            "AWS_INSTANCE_PORT": "8080",
            "k8s.io/pod": pod,
            "k8s.io/namespace": self.space.name,
            "appmesh.k8s.aws/mesh": "the-mesh",
            "appmesh.k8s.aws/virtualNode": f"web_{self.space.name}",
            "REGION": "us-east-1",
            "AVAILABILITY_ZONE": "us-east-1a",
            "AWS_INIT_HEALTH_STATUS": "HEALTHY",
        }
        return self.space.register(ip, **labels, **attributes)

    def registered_pod(self, name, labels=bodies.WEB, **options):
        ip = self.space.pod(name, labels, **options)
        self.register(ip, name, labels)
        return ip

    def hold_lease(self, seconds):
        spec = {"holderIdentity": "controller", "leaseDurationSeconds": seconds}
        spec["renewTime"] = format_time(time.time(), "microseconds")
        if self.space.get(LEASE, CONTROLLER_LEASE):
            self.space.patch(LEASE, CONTROLLER_LEASE, spec=spec)
        else:
            self.space.create(LEASE, LEASE.body({"name": CONTROLLER_LEASE}, spec=spec))

    def wait_for(self, reason):
        return self.space.wait_for(reason, of=APP_MESH_NODE)
