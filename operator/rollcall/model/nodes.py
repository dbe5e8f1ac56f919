"""What Rollcall keeps of a Node."""

from typing import NamedTuple

from rollcall.model.bodies import Body, Labels, changed_at, conditions_of, created_at, is_true


class Node(NamedTuple):
    uid: str
    name: str
    created: float
    ready: bool
    ready_changed: float | None
    zone: str | None
    region: str | None
    legacy_zone: str | None
    """From the label that Kubernetes 1.17 deprecated. Cloud Map falls back on it; slices do not."""


def parse_node(body: Body) -> Node:
    metadata = body["metadata"]
    labels: Labels = metadata.get("labels") or {}
    ready = conditions_of(body).get("Ready")
    return Node(
        uid=metadata["uid"],
        name=metadata["name"],
        created=created_at(body),
        ready=is_true(ready),
        ready_changed=changed_at(ready),
        zone=labels.get("topology.kubernetes.io/zone"),
        region=labels.get("topology.kubernetes.io/region")
        or labels.get("failure-domain.beta.kubernetes.io/region"),
        legacy_zone=labels.get("failure-domain.beta.kubernetes.io/zone"),
    )
