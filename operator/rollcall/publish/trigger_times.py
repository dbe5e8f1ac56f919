"""Puts the trigger time of the last change that Cloud Map confirmed on the source itself."""

from rollcall.catalog.board import Board
from rollcall.catalog.store import Catalog
from rollcall.clients.kube import Kube
from rollcall.model.bodies import TRIGGER_TIME, format_time
from rollcall.model.sources import APP_MESH, SourceKey
from rollcall.runtime.queue import WorkQueue

_REST = 10.0  # each patch wakes every kube-proxy, and GitOps tools


class TriggerTimePublisher:
    def __init__(self, catalog: Catalog, board: Board, kube: Kube) -> None:
        self._catalog = catalog
        self._board = board
        self._kube = kube
        self._queue = WorkQueue("trigger-times", self._reconcile, workers=4, rest=_REST)
        self._unwritten: dict[SourceKey, str | None] = {}

    async def run(self) -> None:
        with self._board.confirmed.subscribed(self._on_confirmed):
            await self._queue.run()

    def _on_confirmed(self, confirmation: tuple[SourceKey, float | None]) -> None:
        key, trigger = confirmation
        if key.kind == APP_MESH:  # its owner has not asked for one, and a webhook may refuse it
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
            await self._kube.patch(key.path, {"metadata": metadata})
        if self._unwritten[key] == value:
            del self._unwritten[key]
        return differs
