"""Records each Service's last valid annotations, so that a typo is survived across a restart.

The leader writes the records. The other replicas read them, so that all give the same answers.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple, NoReturn, Self

from rollcall.catalog.sources import LastValid
from rollcall.catalog.store import Catalog
from rollcall.clients.installation import Installation
from rollcall.clients.kube import Kube
from rollcall.model.bodies import Body
from rollcall.model.problems import RollcallError
from rollcall.model.services import Service
from rollcall.model.sources import SourceKey
from rollcall.publish.records.formats import Records, shard_of
from rollcall.publish.records.room import NoRoomError
from rollcall.publish.records.store import RecordStore
from rollcall.runtime.pacing import backoff
from rollcall.runtime.queue import WorkQueue

log = logging.getLogger(__name__)

_KIND = "annotations"
_TIME_TO_RECORD = 2.0
_READ_AGAIN = 30.0


class _Record(NamedTuple):
    key: SourceKey
    last_valid: LastValid
    in_use: bool
    """The Service's present annotations have a mistake, so these stand in for them."""

    @property
    def namespaces(self) -> Collection[str]:
        return [self.key.namespace]

    @property
    def needed_after_rollback(self) -> bool:
        return self.in_use

    def to_json(self) -> Body:
        uid, annotations = self.last_valid
        in_use = {"inUse": True} if self.in_use else {}
        return {"source": str(self.key), "uid": uid, "annotations": annotations, **in_use}

    def migrating(self, newer_format: "_Record | None") -> Self:
        """Format 1 outlives a migration only as a copy, or by being written after a rollback."""
        return self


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
        for key in sorted({*self._records.known, *self._catalog.entries}):
            self._on_source(key)
        with self._catalog.redefined.subscribed(self._on_source):
            await self._queue.run()

    def _on_source(self, key: SourceKey) -> None:
        record = _in_force(self._catalog, key)
        if self._catalog.scope.covers(key) and not self._records.holds(key, record):
            self._queue.add(key)

    async def _reconcile(self, key: SourceKey) -> bool:
        record = _in_force(self._catalog, key)
        try:
            await (self._records.save(key, record) if record else self._records.remove(key))
        except NoRoomError:
            # With no record a typo leaves things as they are. An old one would undo later edits.
            outdated = self._records.known.get(key)
            if record and outdated and outdated.last_valid != record.last_valid:
                await self._records.remove(key)
            raise
        return False


class LastValidReader:
    """Has a standby go by the record of each Service whose annotations have a mistake.

    It may have started since the mistake was made, or have missed the edit before it.
    """

    def __init__(
        self,
        catalog: Catalog,
        kube: Kube,
        installation: Installation,
        is_leading: Callable[[], bool],
    ) -> None:
        self.has_read = asyncio.Event()
        self._catalog = catalog
        self._kube = kube
        self._installation = installation
        self._is_leading = is_leading
        self._mistaken: set[SourceKey] = set()
        self._changed = asyncio.Event()
        catalog.redefined.subscribe(self._on_source)

    async def run(self, synced: Callable[[], Awaitable[None]]) -> NoReturn:
        await synced()
        failures = 0
        while True:
            self._changed.clear()
            try:
                await self._read()
                failures = 0
            except RollcallError as error:
                failures += 1
                log.warning("Cannot read the last valid annotations. %s", error)
            self.has_read.set()
            pause = backoff(failures) if failures else _READ_AGAIN
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), pause)
            await asyncio.sleep(_TIME_TO_RECORD)

    def _on_source(self, key: SourceKey) -> None:
        source = self._catalog.source(key)
        if isinstance(source, Service) and source.spec_warning:
            self._mistaken.add(key)
            self._changed.set()
        else:
            self._mistaken.discard(key)

    async def _read(self) -> None:
        if not self._mistaken or self._is_leading():
            return
        keys, scope = set(self._mistaken), _scope(self._installation.cluster_uid)
        shards = {shard_of(_KIND, scope, key) for key in keys}
        store = await RecordStore.load(self._kube, self._installation.state_namespace, shards)
        if not self._is_leading():  # a leader can know more than it has recorded yet
            recall(self._catalog, Records(store, _KIND, scope, _parse, only=keys))


def annotation_records(store: RecordStore, cluster_uid: str) -> Records[SourceKey, _Record]:
    return Records(store, _KIND, _scope(cluster_uid), _parse)


def recall(catalog: Catalog, records: Records[SourceKey, _Record]) -> None:
    for key, record in records.known.items():
        catalog.recall(key, record.last_valid)


def _in_force(catalog: Catalog, key: SourceKey) -> _Record | None:
    source = catalog.source(key)
    if isinstance(source, Service) and source.accepted:
        in_use = source.spec_warning is not None
        return _Record(key, LastValid(source.uid, source.accepted), in_use)
    return None


def _scope(cluster_uid: str) -> Body:
    return {"clusterUID": cluster_uid}


def _parse(raw: Body) -> tuple[SourceKey, _Record]:
    key = SourceKey.parse(raw["source"])
    annotations = {name: str(text) for name, text in raw["annotations"].items()}
    return key, _Record(key, LastValid(raw.get("uid", ""), annotations), "inUse" in raw)
