"""Carries out one write to an EndpointSlice."""

from typing import Any

from rollcall.clients.kube import Kube
from rollcall.model.bodies import ENDPOINT_SLICE, SERVICE, TRIGGER_TIME, Body, format_time
from rollcall.model.slices import Content, Slice, parse_slice
from rollcall.model.sources import SourceKey
from rollcall.publish.slices.plan import Write


async def apply(
    kube: Kube, key: SourceKey, write: Write, trigger: float | None
) -> tuple[str, Slice | None]:
    """Make one write, and return the slice's UID and its new state.

    It fails with a conflict if the old slice is out of date.
    """
    old, new = write
    if old is None:
        assert new
        body = _body(key, new, trigger, generateName=f"{key.name}-")
        stored = parse_slice(await kube.create(ENDPOINT_SLICE.path(key.namespace), body))
        return stored.uid, stored
    path, version = ENDPOINT_SLICE.path(key.namespace, old.name), str(old.version)
    if new is None:
        await kube.delete(path, preconditions={"resourceVersion": version})
        return old.uid, None
    body = _body(key, new, trigger, name=old.name, resourceVersion=version, **old.carried)
    stored = parse_slice(await kube.replace(path, body))
    return stored.uid, stored


def _body(key: SourceKey, content: Content, trigger: float | None, **metadata: Any) -> Body:
    annotations = {k: v for k, v in metadata.get("annotations", {}).items() if k != TRIGGER_TIME}
    if trigger is not None:
        annotations[TRIGGER_TIME] = format_time(trigger)
    owner = {"apiVersion": SERVICE.api_version, "kind": SERVICE.name, "name": key.name}
    owner_flags = {"uid": content.owner, "controller": True, "blockOwnerDeletion": True}
    return ENDPOINT_SLICE.body(
        {
            **metadata,
            "labels": content.labels,
            "annotations": annotations,
            "ownerReferences": [{**owner, **owner_flags}],
        },
        addressType=content.group.family,
        ports=[port.to_body() for port in sorted(content.group.ports)],
        endpoints=[endpoint.to_body() for endpoint in content.endpoints],
    )
