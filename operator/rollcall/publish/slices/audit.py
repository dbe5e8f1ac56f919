"""What the audit trail says of the writes to a Service's slices. No I/O."""

from collections.abc import Iterator, Sequence

from rollcall.catalog.store import Catalog
from rollcall.model.audit import (
    DRIFT_REPAIRED,
    POD_NOT_SELECTED,
    POD_READY,
    SOURCE_DELETED,
    AuditEntry,
    Effect,
    Why,
    cause_in_pod,
)
from rollcall.model.members import PodState
from rollcall.model.slices import NO_TARGET, Content, Endpoint
from rollcall.model.sources import SourceKey
from rollcall.publish.slices.plan import Write

_REARRANGED = "moved between slices"


class SliceAudit:
    """Describes one batch of writes.

    It is made before the first is sent, since the causes may have passed by the time they end.
    """

    def __init__(
        self,
        key: SourceKey,
        writes: Sequence[Write],
        catalog: Catalog,
        *,
        drifted: bool,
        origin: str = "",
    ) -> None:
        """`origin` is where all of the endpoints are from, for a Service with no backends."""
        self._origin = origin
        self._key = key
        self._catalog = catalog
        self._drifted = drifted
        olds = [_by_identity(write.old.content if write.old else None) for write in writes]
        news = [_by_identity(write.new) for write in writes]
        self._before = {identity: each for old in olds for identity, each in old.items()}
        self._after = {identity for new in news for identity in new}
        self.entries = [list(self._changes(*pair)) for pair in zip(olds, news, strict=True)]
        """For each write, in order."""

    def _changes(
        self, old: dict[object, Endpoint], new: dict[object, Endpoint]
    ) -> Iterator[AuditEntry]:
        if not old and len(new) > 1:
            why = Why(DRIFT_REPAIRED if self._drifted else "first filling", self._key)
            entry = AuditEntry("endpoint-slices", "FillSlice", "published", self._key.name, "", why)
            yield entry._replace(endpoints=len(new))
            return
        for identity, endpoint in old.items():
            if identity not in self._after:
                yield self._entry("RemoveEndpoint", "withdrawn", endpoint, self._why_out(endpoint))
        for identity, endpoint in new.items():
            before = old.get(identity) or self._before.get(identity)
            if before is None:
                effect: Effect = "published" if endpoint.ready else "updated"
                yield self._entry("AddEndpoint", effect, endpoint, self._why_in(endpoint))
            elif endpoint.ready and not before.ready:
                yield self._entry("MarkReady", "published", endpoint, POD_READY)
            elif before.ready and not endpoint.ready:
                yield self._entry("MarkUnready", "withdrawn", endpoint, self._why_unready(endpoint))
            elif identity not in old:
                yield self._entry("AddEndpoint", "updated", endpoint, _REARRANGED)

    def _entry(self, operation: str, effect: Effect, endpoint: Endpoint, cause: str) -> AuditEntry:
        _, namespace, name = endpoint.pod
        pod = f"{namespace}/{name}" if name else ""
        cause = f"{self._origin} changed" if self._origin else cause
        why = Why(DRIFT_REPAIRED if self._drifted else cause, self._key, pod)
        address = endpoint.addresses[0]
        return AuditEntry("endpoint-slices", operation, effect, self._key.name, address, why)

    def _why_in(self, endpoint: Endpoint) -> str:
        if endpoint.pod == NO_TARGET:
            return _backend_changed(endpoint)
        reselection = self._catalog.reselections.cause(endpoint.uid, self._key)
        return reselection or (POD_READY if endpoint.ready else "pod started")

    def _why_out(self, endpoint: Endpoint) -> str:
        entry, pod = self._catalog.entries.get(self._key), self._catalog.pods.get(endpoint.uid)
        if entry is None or entry.source.deleted is not None:
            return SOURCE_DELETED
        if not (entry.source.backends or entry.source.selector_invalid):
            return "backends removed"
        if endpoint.pod == NO_TARGET:
            return _backend_changed(endpoint)
        member = pod and self._catalog.resolve(pod)
        # An unready pod stays listed, so that is never why one leaves.
        if member is None or member.state in (PodState.IGNORED, PodState.TERMINATING):
            return str(cause_in_pod(member))
        if endpoint.uid in entry.members:
            return "address or ports changed"
        return self._catalog.reselections.cause(endpoint.uid, self._key) or POD_NOT_SELECTED

    def _why_unready(self, endpoint: Endpoint) -> str:
        pod = self._catalog.pods.get(endpoint.uid)
        return cause_in_pod(pod and self._catalog.resolve(pod)) or "readiness gate closed"


def _by_identity(content: Content | None) -> dict[object, Endpoint]:
    return {each.identity: each for each in content.endpoints} if content else {}


def _backend_changed(endpoint: Endpoint) -> str:
    return f"{min(endpoint.origins, default='a backend')} changed"
