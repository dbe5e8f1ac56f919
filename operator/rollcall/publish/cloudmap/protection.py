"""Tells of protection where a condition cannot: in a metric, and for a source that is gone."""

import logging

from rollcall.catalog.store import Catalog
from rollcall.clients.kube import Kube
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap.statuses import SourceStatuses
from rollcall.publish.events import Events
from rollcall.runtime import metrics
from rollcall.runtime.queue import WorkQueue

log = logging.getLogger(__name__)


class ProtectionReporter:
    def __init__(self, catalog: Catalog, statuses: SourceStatuses, kube: Kube) -> None:
        self._catalog = catalog
        self._statuses = statuses
        self._events = Events(kube)
        self._queue = WorkQueue("protection", self._reconcile, workers=4)
        self._protected: set[SourceKey] = set()
        self._warned: set[SourceKey] = set()

    async def run(self) -> None:
        with self._statuses.changed.subscribed(self._on_status):
            try:
                await self._queue.run()
            finally:
                metrics.PROTECTED_INSTANCES.clear()

    def _on_status(self, key: SourceKey) -> None:
        if key in self._protected or self._statuses.protected(key):
            self._queue.add(key)

    async def _reconcile(self, key: SourceKey) -> bool:
        protected = self._statuses.protected(key)
        entry = self._catalog.entries.get(key)
        if not protected or (entry and entry.source.deleted is None):
            self._warned.discard(key)  # a live source's Warning comes with its condition
        elif key not in self._warned:
            self._warned.add(key)
            message = protected[0].condition.message
            log.warning("%s: %s", key, message)
            await self._events.post_new(key, "", "Protected", message, warning=True)
        self._export(key, sum(each.protected for each in self._statuses.protected(key)))
        return False

    def _export(self, key: SourceKey, count: int) -> None:
        if count:
            self._protected.add(key)
            metrics.PROTECTED_INSTANCES.labels(*key).set(count)
        elif key in self._protected:
            self._protected.remove(key)
            metrics.PROTECTED_INSTANCES.remove(*key)
