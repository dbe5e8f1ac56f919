"""Records each Service's last valid annotations, so that a typo is survived across a restart."""

from typing import NamedTuple

from rollcall.catalog.sources import LastValid
from rollcall.catalog.store import Catalog
from rollcall.model.bodies import Body
from rollcall.model.services import Service
from rollcall.model.sources import SourceKey
from rollcall.publish.records import Records, RecordStore
from rollcall.runtime.queue import WorkQueue


class _Record(NamedTuple):
    key: SourceKey
    last_valid: LastValid

    def to_json(self) -> Body:
        uid, annotations = self.last_valid
        return {"source": str(self.key), "uid": uid, "annotations": annotations}


class LastValidKeeper:
    """Keeps those records up to date.

    Creating one tells the catalog what was recorded, so do that before any output starts.
    """

    def __init__(self, catalog: Catalog, store: RecordStore, cluster_uid: str) -> None:
        self._catalog = catalog
        self._records = annotation_records(store, cluster_uid)
        self._queue = WorkQueue("annotation-records", self._reconcile)
        recall(catalog, self._records)

    async def run(self) -> None:
        for key in {*self._records.known, *self._catalog.entries}:
            self._on_entry(key)
        with self._catalog.entry_changed.subscribed(self._on_entry):
            await self._queue.run()

    def _on_entry(self, key: SourceKey) -> None:
        if self._catalog.scope.covers(key) and not self._records.holds(key, self._in_force(key)):
            self._queue.add(key)

    def _in_force(self, key: SourceKey) -> _Record | None:
        entry = self._catalog.entries.get(key)
        if entry and isinstance(entry.source, Service) and entry.source.accepted:
            return _Record(key, LastValid(entry.source.uid, entry.source.accepted))
        return None

    async def _reconcile(self, key: SourceKey) -> bool:
        while not self._records.holds(key, record := self._in_force(key)):
            await (self._records.save(key, record) if record else self._records.remove(key))
        return False


def annotation_records(store: RecordStore, cluster_uid: str) -> Records[SourceKey, _Record]:
    return Records(store, "annotations", {"clusterUID": cluster_uid}, _parse)


def recall(catalog: Catalog, records: Records[SourceKey, _Record]) -> None:
    for key, record in records.known.items():
        catalog.recall(key, record.last_valid)


def _parse(raw: Body) -> tuple[SourceKey, _Record]:
    key = SourceKey.parse(raw["source"])
    annotations = {name: str(text) for name, text in raw["annotations"].items()}
    return key, _Record(key, LastValid(raw.get("uid", ""), annotations))
