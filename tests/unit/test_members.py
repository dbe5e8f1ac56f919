import json

import msgspec
import pytest

from rollcall.model.members import PodState, resolve
from rollcall.model.pods import POD_FIELDS, PortRef, canonical_ip, parse_pod
from tests.harness import bodies
from tests.harness.records import condition, node, pod, served

OURS = "rollcall.dev/cloud-map-registered"
APP_MESH = "conditions.appmesh.k8s.aws/aws-cloudmap-healthy"
CONTAINERS_READY = condition("ContainersReady", True)


def gated(*gates, **outcomes):
    waiting = condition("Ready", False, reason="ReadinessGatesNotReady")
    conditions = [CONTAINERS_READY, waiting, *(condition(*each) for each in outcomes.items())]
    return pod(conditions=conditions, readinessGates=[{"conditionType": gate} for gate in gates])


@pytest.mark.parametrize(
    ("subject", "host", "state"),
    [
        (pod(), node(), PodState.REGISTRABLE),
        (pod(), None, PodState.REGISTRABLE),
        (pod(ips=()), node(), PodState.IGNORED),
        (pod(phase="Failed"), node(), PodState.IGNORED),
        (pod(phase="Succeeded", terminating=True), node(), PodState.IGNORED),
        (pod(terminating=True), node(), PodState.TERMINATING),
        (pod(ready=False), node(), PodState.UNREADY),
        (pod(conditions=[]), node(), PodState.UNREADY),
        (pod(conditions=[CONTAINERS_READY, condition("Ready", False)]), node(), PodState.NODE_LOST),
        (gated(OURS), node(), PodState.REGISTRABLE),
        (gated(APP_MESH), node(), PodState.REGISTRABLE),
        (gated(OURS), node(ready=False), PodState.NODE_LOST),
        (gated(OURS), None, PodState.NODE_LOST),
        (gated(OURS, "other"), node(), PodState.UNREADY),
        (gated(OURS, "other", other=False), node(), PodState.UNREADY),
        (gated(OURS, "other", other=True), node(), PodState.REGISTRABLE),
    ],
)
def test_state(subject, host, state):
    assert resolve(subject, host).state is state


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("10.0.0.1", "10.0.0.1"),
        ("010.000.0.1", "10.0.0.1"),
        ("2001:DB8:0:0::01", "2001:db8::1"),
        ("::ffff:10.0.0.1", "10.0.0.1"),
    ],
)
def test_an_address_has_one_spelling(written, canonical):
    assert canonical_ip(written) == canonical


def test_a_named_port_needs_its_protocol_and_may_be_a_sidecars():
    def container(number, **options):
        return {"ports": [{"name": f"p{number}", "containerPort": number}], **options}

    subject = pod(
        ports={"p1": 9},
        initContainers=[container(n, restartPolicy="Always") for n in (1, 2)] + [container(3)],
    )

    assert [subject.port(PortRef(name)) for name in ("p1", "p2", "p3")] == [9, 2, None]
    assert subject.port(PortRef("p1", "UDP")) is None


def test_the_public_names_of_the_states():
    labels = [state.label for state in PodState]
    assert labels == ["ignored", "terminating", "unready", "stranded", "registrable"]


def test_a_listing_keeps_every_field_that_is_read_of_a_pod():
    class Complete(dict):
        """Gains each field that it is asked for."""

        def __missing__(self, key):
            return self.setdefault(key, None)

        def get(self, key, default=None):
            return self[key] or default

    def fields(value, path=""):
        if isinstance(value, list):
            return {field for each in value for field in fields(each, path)}
        children = value.items() if isinstance(value, dict) else ()
        return {path}.union(*(fields(each, f"{path}.{key}") for key, each in children))

    sidecar = {"restartPolicy": "Always", "ports": [{"name": "http", "containerPort": 80}]}
    given = served(bodies.pod("web", initContainers=[sidecar])) | {"status": {"phase": "Running"}}
    body = json.loads(json.dumps(given), object_hook=Complete)
    parse_pod(body)

    kept = msgspec.json.decode(json.dumps(body), type=POD_FIELDS)
    unread = {".apiVersion", ".kind", ".metadata.resourceVersion"}
    assert fields(body) - fields(kept) == unread | {
        ".spec.containers.name",
        ".spec.containers.image",
    }
