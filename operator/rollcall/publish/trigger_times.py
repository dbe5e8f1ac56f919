"""Puts the trigger time of the last change that Cloud Map confirmed on the source itself."""

from rollcall.catalog.status import StatusStore
from rollcall.catalog.store import Catalog
from rollcall.clients.kube import Kube
from rollcall.model.bodies import TRIGGER_TIME, format_time
from rollcall.model.kinds import kind_of
from rollcall.model.sources import SourceKey
from rollcall.runtime.queue import WorkQueue

_MIN_INTERVAL = 10.0  # each patch wakes every kube-proxy, and GitOps tools


class TriggerTimePublisher:
    """Annotates each source when Cloud Map confirms a change to it."""

    def __init__(self, catalog: Catalog, statuses: StatusStore, kube: Kube) -> None:
        self._catalog = catalog
        self._statuses = statuses
        self._kube = kube
        self._queue = WorkQueue(
            "trigger-times", self._reconcile, workers=4, min_interval=_MIN_INTERVAL
        )
        self._unwritten: dict[SourceKey, str | None] = {}

    async def run(self) -> None:
        with self._statuses.confirmed.subscribed(self._on_confirmed):
            await self._queue.run()

    def _on_confirmed(self, confirmation: tuple[SourceKey, float | None]) -> None:
        key, trigger = confirmation
        if not kind_of(key).takes_trigger_time:
            return
        self._unwritten[key] = None if trigger is None else format_time(trigger)
        self._queue.add(key)

    async def _reconcile(self, key: SourceKey) -> bool:
        if key not in self._unwritten:
            return False
        value, entry = self._unwritten[key], self._catalog.entries.get(key)
        source = entry.source if entry and entry.source.deleted is None else None
        differs = source is not None and self._catalog.stored(source).trigger_time != value
        if source and differs:
            metadata = {"uid": source.uid, "annotations": {TRIGGER_TIME: value}}
            await self._kube.patch(kind_of(key).path(key), {"metadata": metadata})
        if self._unwritten[key] == value:
            del self._unwritten[key]
        return differs
