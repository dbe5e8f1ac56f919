"""One test's own Kubernetes namespace, and the Cloud Map namespace of the same name."""

import itertools
import json

from rollcall.model.bodies import (
    CLOUD_MAP_IMPORT,
    ENDPOINT_SLICE,
    EVENT,
    NAMESPACE,
    POD,
    SERVICE,
    VIRTUAL_NODE,
    Kind,
    conditions_of,
)
from rollcall.model.slices import MANAGED_BY, MANAGER, SERVICE_NAME
from tests.harness import bodies
from tests.harness.cluster import ROOT
from tests.harness.emulator import READS
from tests.harness.waiting import eventually

DEPLOYMENT = Kind("Deployment", "apps/v1", "deployments")
_numbers = itertools.count(1)


class Space:
    def __init__(self, cluster, twin=None):
        """A twin, in another cluster, has the same names and the same Cloud Map."""
        self.name = twin.name if twin else f"space-{next(_numbers):03}"
        self.cloud_map = self.name
        self.cluster = cluster
        self.api = cluster.api
        self.emulator = (twin or cluster).emulator
        self.api.create(NAMESPACE.path(), {"metadata": {"name": self.name}})
        accounts = f"/api/v1/namespaces/{self.name}/serviceaccounts"
        self.api.create(accounts, {"metadata": {"name": "default"}}, tolerate=[409])
        if not twin:
            self.emulator.create_namespace(self.name)

    def close(self):
        # Deleting the namespace itself would cost the controller-manager seconds each time.
        for kind in (VIRTUAL_NODE, SERVICE, CLOUD_MAP_IMPORT, DEPLOYMENT):
            self.api.delete(kind.path(self.name))
        self.api.delete(POD.path(self.name), gracePeriodSeconds=0)

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("-n", self.name, *arguments, **options)

    def create(self, kind, body):
        return self.api.create(kind.path(self.name), body)

    def get(self, kind, name):
        return self.api.get(kind.path(self.name, name))

    def patch(self, kind, name, **patch):
        return self.api.patch(kind.path(self.name, name), patch)

    def delete(self, kind, name, **options):
        self.api.delete(kind.path(self.name, name), **options)

    def annotate(self, kind, name, annotations):
        self.patch(kind, name, metadata={"annotations": annotations})

    def pod(self, name, *arguments, **options):
        """Start a pod, and return its IP."""
        self.create(POD, bodies.pod(name, *arguments, **options))
        return eventually(lambda: self.get(POD, name)["status"].get("podIP"))

    def deployment(self, replicas, strategy=None, **pod):
        body = bodies.pod("", node=None, **pod)
        metadata = {"labels": bodies.WEB, "annotations": body["metadata"]["annotations"]}
        template = {"metadata": metadata, "spec": body["spec"]}
        spec = {"replicas": replicas, "selector": {"matchLabels": bodies.WEB}, "template": template}
        self.create(
            DEPLOYMENT, DEPLOYMENT.body({"name": "web"}, spec=spec | {"strategy": strategy})
        )

    def roll_out(self):
        """Replace the Deployment's pods, and wait until the old ones have gone."""
        old = self.pod_names()
        self.kubectl("rollout", "restart", "deployment/web")
        self.kubectl("rollout", "status", "deployment/web", "--timeout=90s")
        eventually(lambda: self.pod_names() & old, set())

    def pod_names(self):
        return {each["metadata"]["name"] for each in self.api.list(POD.path(self.name))}

    def apply_example(self, name):
        text = (ROOT / "examples" / name).read_text()
        self.kubectl("apply", "-f", "-", stdin=text.replace("sandbox.internal", self.cloud_map))

    def tell(self, pod, **instructions):
        self.annotate(POD, pod, {f"sandbox.rollcall.dev/{k}": v for k, v in instructions.items()})

    def kill(self, pod):
        self.delete(POD, pod, gracePeriodSeconds=0)

    def virtual_node(self, name="web", *, cloud_map=None, **options):
        target = {"namespaceName": self.cloud_map, "serviceName": name, **(cloud_map or {})}
        return self.create(VIRTUAL_NODE, bodies.virtual_node(name, target, **options))

    def backend(self, name="web", **options):
        self.create(VIRTUAL_NODE, bodies.virtual_node(name, **options))

    def service(self, annotations, name="web", **options):
        return self.create(SERVICE, bodies.service(name, annotations=annotations, **options))

    def annotate_service(self, annotations, name="web"):
        self.annotate(SERVICE, name, bodies.ours(annotations))

    def slices(self, service="web", manager=MANAGER):
        selector = f"{SERVICE_NAME}={service},{MANAGED_BY}={manager}"
        return self.api.list(ENDPOINT_SLICE.path(self.name), labelSelector=selector)

    def retarget(self, name="web", **cloud_map):
        self.patch(
            VIRTUAL_NODE, name, spec={"serviceDiscovery": {"awsCloudMap": cloud_map or None}}
        )

    def force_delete(self, name):
        self.delete(VIRTUAL_NODE, name)
        self.patch(VIRTUAL_NODE, name, metadata={"finalizers": None})

    def status(self, name="web"):
        return self.get(VIRTUAL_NODE, name).get("status", {})

    def condition(self, name="web", of=VIRTUAL_NODE, kind="Ready"):
        """The condition, unless it is about an earlier generation."""
        body = self.get(of, name)
        found = conditions_of(body).get(kind, {})
        observed = found.get("observedGeneration") or body.get("status", {}).get(
            "observedGeneration"
        )
        return found if observed == body["metadata"].get("generation") else {}

    def wait_for(self, reason, name="web", timeout=30, **which):
        """Wait until the condition has this reason, and return its message."""

        def read():
            nonlocal seen
            seen = self.condition(name, **which)
            return reason if seen.get("reason") == reason else seen

        seen = {}
        eventually(read, reason, timeout)
        return seen["message"]

    def events(self, name="web"):
        found = self.api.list(EVENT.path(self.name), fieldSelector=f"involvedObject.name={name}")
        return {e["reason"]: e for e in found if e["source"].get("component") == "rollcall"}

    def instances(self, service="web", **options):
        return self.emulator.instances(self.cloud_map, service, **options)

    def wait_for_instances(self, *ids, service="web", timeout=30):
        eventually(lambda: set(self.instances(service)), set(ids), timeout)
        return self.instances(service)

    def services(self):
        return self.emulator.services(self.cloud_map)

    def create_service(self, name="web", **request):
        namespace = self.emulator.namespace_id(self.cloud_map)
        return self.emulator.client.create_service(Name=name, NamespaceId=namespace, **request)[
            "Service"
        ]

    def register(self, instance_id, service="web", **attributes):
        """Register an instance as someone other than Rollcall."""
        attributes = {"AWS_INSTANCE_IPV4": instance_id, **attributes}
        self.emulator.finish(
            self.emulator.client.register_instance(
                ServiceId=self.services()[service]["Id"],
                InstanceId=instance_id,
                Attributes=attributes,
            )
        )
        return attributes

    def deregister(self, instance_id, service="web"):
        request = {"ServiceId": self.services()[service]["Id"], "InstanceId": instance_id}
        self.emulator.finish(self.emulator.client.deregister_instance(**request))

    def fault(self, action, service="*", **scope):
        self.emulator.fault(action, service=f"{self.cloud_map}/{service}", **scope)

    def calls(self, operation):
        return [call for call in self.emulator.journal(self.name) if call["operation"] == operation]

    def writes(self):
        """Every Cloud Map write that was attempted, as (operation, instance)."""
        calls = self.emulator.journal(self.name)
        return [
            (c["operation"], c["instance"]) for c in calls if not c["operation"].startswith(READS)
        ]

    def wait_for_listings(self, count):
        goal = len(self.calls("ListInstances")) + count
        eventually(lambda: len(self.calls("ListInstances")) >= goal)

    def records(self):
        return [json.loads(text) for text in self.cluster.record_texts() if self.name in text]
