"""In a dry run, which writes no status, logs each condition that a user would have to act on."""

import logging

from rollcall.catalog.status import StatusStore
from rollcall.catalog.store import Catalog
from rollcall.model.sources import SourceKey
from rollcall.publish.conditions import PASSING_REASONS
from rollcall.runtime.queue import WorkQueue

log = logging.getLogger(__name__)


class DryRunReporter:
    def __init__(self, catalog: Catalog, statuses: StatusStore) -> None:
        self._catalog = catalog
        self._statuses = statuses
        self._queue = WorkQueue("status", self._reconcile, workers=1, min_interval=1.0)
        self._logged: dict[SourceKey, set[tuple[str, str]]] = {}

    async def run(self) -> None:
        for key in self._catalog.entries:
            self._queue.add_routine(key)
        with (
            self._catalog.redefined.subscribed(self._queue.add),
            self._statuses.changed.subscribed(self._queue.add),
        ):
            await self._queue.run()

    async def _reconcile(self, key: SourceKey) -> bool:
        if (entry := self._catalog.entries.get(key)) is None:
            self._logged.pop(key, None)
            return False
        if not self._statuses.is_current(key):
            return False
        found = [*self._statuses.read(key), entry.source.spec_warning, entry.source.problem]
        problems = {(e.reason, e.message) for e in found if e and e.reason not in PASSING_REASONS}
        news = problems - self._logged.setdefault(key, set())
        for reason, message in sorted(news):
            log.warning("Dry run: %s would report %s. %s", key, reason, message)
        self._logged[key] = problems
        return bool(news)
