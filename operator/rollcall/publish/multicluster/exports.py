"""Writes the conditions of each ServiceExport, and only when they change."""

import time
from collections.abc import Iterator

from rollcall.catalog.state import ClusterState
from rollcall.catalog.status import Condition
from rollcall.clients.kube import Kube, KubeError
from rollcall.model.bodies import SERVICE_EXPORT
from rollcall.model.conditions import (
    CONFLICT,
    METADATA_EXPORTED,
    READY,
    SERVICE_EXPORT_TYPES,
    VALID,
)
from rollcall.model.exports import agreement_of, wrong_service_type
from rollcall.model.multicluster.objects import ServiceExport
from rollcall.model.multicluster.terms import MAX_METADATA_BYTES, Agreement, lost_ports
from rollcall.model.problems import Problem, some_of
from rollcall.model.services import SERVICES
from rollcall.model.sources import SourceKey
from rollcall.publish.conditions import as_written, beside_others
from rollcall.publish.multicluster.view import View
from rollcall.publish.multicluster.writer import Writer
from rollcall.runtime.queue import WorkQueue

_NO_SERVICE = Problem("NoService", "This namespace has no Service with its name.")


class ExportStatusPublisher:
    def __init__(self, state: ClusterState, view: View, kube: Kube) -> None:
        self._state = state
        self._view = view
        self._writer = Writer(kube)
        self._queue = WorkQueue("service-exports", self._reconcile, workers=4, min_interval=0.5)

    async def run(self) -> None:
        for each in self._state.multicluster.exports:
            self._queue.add_routine(each.key)
        with self._view.changed.subscribed(self._queue.add_routine):
            await self._queue.run()

    async def _reconcile(self, key: SourceKey) -> bool:
        api = await self._writer.served(SERVICE_EXPORT)
        if (export := self._state.multicluster.exports.get(key)) is None or export.deleting:
            self._writer.forget(key)
            return False
        before = export.stored.status
        reports = list(conditions_for(export, self._state, agreement_of(self._view.shards(key))))
        written = as_written(reports, export.generation, before, time.time())
        if (after := beside_others(written, SERVICE_EXPORT_TYPES, before)) == before:
            return False
        path = f"{api.path(key.namespace, key.name)}/status"
        try:
            return await self._writer.patch(key, path, export.stored.version, {"status": after})
        except KubeError as error:
            if error.status != 409:  # then the watch brings the newer object, and so this key
                raise
            return True


def conditions_for(
    export: ServiceExport, state: ClusterState, agreement: Agreement | None
) -> Iterator[Condition]:
    exports, service = state.shards.exports, export.key._replace(kind=SERVICES.name)
    entry = state.catalog.entries.get(service)
    invalid = exports.invalid_reason(service) if entry else _NO_SERVICE
    if entry and (wrong_type := wrong_service_type(entry.source)):
        invalid = Problem("InvalidServiceType", wrong_type)
    yield Condition(VALID, not invalid, *(invalid or ("Valid", "Its Service can be exported.")))
    if denied := invalid or exports.denied_reason(service):
        yield Condition(READY, False, "Failed", denied.message)
    else:
        yield Condition(READY, True, "Ready", "It is offered to peers.")
    if agreement and not invalid and agreement.conflicts:
        reasons = ",".join(agreement.conflicts)
        yield Condition(CONFLICT, True, reasons, _on_conflict(agreement))
    else:
        yield Condition(
            CONFLICT, False, "NoConflicts", "No other cluster's export differs from it."
        )
    if export.refused_keys:
        message = (
            f"{some_of(export.refused_keys)} will not be on its import. A key or a value is "
            "invalid, or has a prefix of Kubernetes' or Rollcall's, or together they are over "
            f"{MAX_METADATA_BYTES} bytes."
        )
        yield Condition(METADATA_EXPORTED, False, "KeysRefused", message)


def _on_conflict(agreement: Agreement) -> str:
    oldest, *others = agreement.proposals
    message = (
        f"The exports in {some_of(sorted(each.cluster for each in agreement.proposals))} differ. "
        f"That in {oldest.cluster} is the oldest, so the import follows it."
    )
    lost = [
        f"{port.name} {port.written} in {each.cluster}".strip()
        for each in others
        for port in lost_ports(each.ports, agreement.ports)
    ]
    return message + (f" No traffic goes to the port {some_of(lost)}." if lost else "")
