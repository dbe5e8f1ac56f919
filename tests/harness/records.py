"""Bodies as the API server would return them, for tests that have no API server."""

from rollcall.model.bodies import format_time
from rollcall.model.members import resolve
from rollcall.model.nodes import parse_node
from rollcall.model.pods import parse_pod
from rollcall.model.services import parse_service
from rollcall.model.sources import parse_stored
from rollcall.model.virtualnodes import parse_virtual_node
from tests.harness import bodies


def served(body, *, uid=None, namespace="shop", created=0, **metadata):
    given = {"uid": uid or body["metadata"]["name"], "namespace": namespace, "resourceVersion": "1"}
    given["creationTimestamp"] = format_time(created)
    return body | {"metadata": body["metadata"] | given | metadata}


def condition(kind, holds, *, at=0, reason=None):
    found = {"type": kind, "status": str(holds), "lastTransitionTime": format_time(at)}
    return found | ({"reason": reason} if reason else {})


def pod(name="web-0", labels=bodies.WEB, *, ips=("10.0.0.1",), ready=True, at=0, **options):
    conditions = [condition(kind, ready, at=at) for kind in ("Ready", "ContainersReady")]
    status = {
        "phase": options.pop("phase", "Running"),
        "podIPs": [{"ip": ip} for ip in ips],
        "conditions": options.pop("conditions", conditions),
    }
    metadata = {key: options.pop(key) for key in ("uid", "namespace", "created") if key in options}
    if options.pop("terminating", False):
        metadata["deletionTimestamp"] = format_time(0)
    return parse_pod(served(bodies.pod(name, labels, **options), **metadata) | {"status": status})


def node(name="node-1", *, ready=True, zone="zone-a", labels=None, **metadata):
    body = {"metadata": {"name": name, "labels": labels or {"topology.kubernetes.io/zone": zone}}}
    return parse_node(
        served(body, **metadata) | {"status": {"conditions": [condition("Ready", ready)]}}
    )


def member(*arguments, **options):
    return resolve(pod(*arguments, **options), node())


def service(name="web", *, annotations=None, **options):
    """A source, and what is stored on it. `annotations` lack their prefix."""
    metadata = {key: options.pop(key) for key in ("uid", "namespace", "created") if key in options}
    body = served(
        bodies.service(name, annotations=annotations, ipFamilies=["IPv4"], **options), **metadata
    )
    return parse_service(body), parse_stored(body)


def virtual_node(name="web", cloud_map=None, **options):
    """A source, and what is stored on it."""
    metadata = {key: options.pop(key) for key in ("uid", "namespace", "created") if key in options}
    target = {"namespaceName": "shop.internal", "serviceName": "web", **(cloud_map or {})}
    body = served(bodies.virtual_node(name, target, **options), generation=1, **metadata)
    return parse_virtual_node(body), parse_stored(body)
