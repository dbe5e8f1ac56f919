"""Sending one write to an EndpointSlice, and telling the audit trail how it went."""

from collections.abc import Iterable
from typing import Any

from rollcall.catalog.status import StatusStore
from rollcall.clients.kube import Kube, KubeError
from rollcall.model.audit import AuditEntry, Outcome
from rollcall.model.bodies import ENDPOINT_SLICE, SERVICE, TRIGGER_TIME, Body, format_time
from rollcall.model.problems import RollcallError
from rollcall.model.slices import ORIGINS, Content, Slice, origins_annotation, parse_slice
from rollcall.model.sources import SourceKey
from rollcall.publish.slices.plan import Write


async def apply(
    kube: Kube,
    key: SourceKey,
    write: Write,
    trigger: float | None,
    entries: Iterable[AuditEntry],
    statuses: StatusStore,
) -> tuple[str, Slice | None]:
    """Make one write, and return the slice's UID and its new state.

    It fails with a conflict if the old slice is out of date.
    """
    try:
        written = await _send(kube, key, write, trigger)
    except RollcallError as error:
        refused = isinstance(error, KubeError) and not error.unavailable
        outcome: Outcome = "failed" if refused else "unknown"
        for entry in entries:
            statuses.written.emit(entry._replace(outcome=outcome, error=str(error)))
        raise
    for entry in entries:
        statuses.written.emit(entry)
    return written


def is_from_a_stale_view(error: RollcallError) -> bool:
    """Whether a write failed only because our view was behind. Its retry will look afresh."""
    return isinstance(error, KubeError) and error.status in (404, 409)


async def _send(
    kube: Kube, key: SourceKey, write: Write, trigger: float | None
) -> tuple[str, Slice | None]:
    old, new = write
    if old is None:
        assert new
        body = _slice_body(key, new, trigger, generateName=f"{key.name}-")
        stored = parse_slice(await kube.create(ENDPOINT_SLICE.path(key.namespace), body))
        return stored.uid, stored
    path, version = ENDPOINT_SLICE.path(key.namespace, old.name), str(old.version)
    if new is None:
        await kube.delete(path, preconditions={"resourceVersion": version})
        return old.uid, None
    body = _slice_body(key, new, trigger, name=old.name, resourceVersion=version, **old.carried)
    stored = parse_slice(await kube.replace(path, body))
    return stored.uid, stored


def _slice_body(key: SourceKey, content: Content, trigger: float | None, **metadata: Any) -> Body:
    carried = metadata.get("annotations", {})
    annotations = {k: v for k, v in carried.items() if k not in (TRIGGER_TIME, ORIGINS)}
    annotations |= origins_annotation(content.endpoints)
    if trigger is not None:
        annotations[TRIGGER_TIME] = format_time(trigger)
    owner = SERVICE.reference(key.name, content.owner, controller=True, blockOwnerDeletion=True)
    return ENDPOINT_SLICE.body(
        {
            **metadata,
            "labels": content.labels,
            "annotations": annotations,
            "ownerReferences": [owner],
        },
        addressType=content.group.family,
        ports=[port.to_body() for port in sorted(content.group.ports)],
        endpoints=[endpoint.to_body() for endpoint in content.endpoints],
    )
