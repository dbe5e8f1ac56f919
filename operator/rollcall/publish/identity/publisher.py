"""Joins the catalog to the LocalInstances objects."""

import time

from rollcall.catalog.store import Catalog
from rollcall.catalog.tables import Tables
from rollcall.catalog.triggers import Change
from rollcall.clients.kube import Kube
from rollcall.model.pods import Pod
from rollcall.model.problems import RollcallError
from rollcall.model.tables import Table, digest
from rollcall.publish.identity.holders import Holders, table_status
from rollcall.publish.identity.writer import TableWriter
from rollcall.publish.latency import Latency
from rollcall.runtime import metrics
from rollcall.runtime.queue import WorkQueue

_WATCH_TIMEOUT = 10.0


class IdentityPublisher:
    """Keeps each Node's LocalInstances object in step with its pods."""

    def __init__(self, catalog: Catalog, tables: Tables, kube: Kube) -> None:
        self._catalog = catalog
        self._tables = tables
        self._writer = TableWriter(kube)
        self._holders = Holders(catalog)
        self._queue = WorkQueue("identity", self._reconcile, workers=8, min_interval=1.0)
        self._latency = Latency("identity")
        self._unpublished: dict[str, Change] = {}
        self._awaited_versions: dict[str, int | None] = {}
        """The version of our last write, until the watch shows it. None if the write failed."""

    async def run(self) -> None:
        for uid in self._catalog.pods:
            self._holders.update(uid)
        metrics.CONTESTED_IPS.set(len(self._holders.contested))
        for node in {*self._catalog.nodes, *self._tables.stored.names()}:
            self._queue.add_routine(node)
        with (
            self._catalog.pod_changed.subscribed(self._on_pod),
            self._catalog.node_changed.subscribed(self._queue.add),
            self._tables.changed.subscribed(self._queue.add),
        ):
            try:
                await self._queue.run()
            finally:
                metrics.CONTESTED_IPS.set(0)

    def _on_pod(self, pod: Pod) -> None:
        contested = len(self._holders.contested)
        for node in self._holders.update(pod.uid):
            self._unpublished.setdefault(node, Change.heard_now())
            self._queue.add(node)
        if change := len(self._holders.contested) - contested:
            metrics.CONTESTED_IPS.inc(change)
            metrics.IP_CONFLICTS.inc(max(change, 0))

    async def _reconcile(self, name: str) -> bool:
        try:
            stored = await self._stored(name)
            change = self._unpublished.pop(name, Change())
            wrote = await self._converge(name, stored)
        except RollcallError:
            self._awaited_versions[name] = None
            raise
        if wrote:
            self._latency.published(change)
        return wrote

    async def _converge(self, name: str, stored: Table | None) -> bool:
        if (node := self._catalog.nodes.get(name)) is None:
            if stored:
                await self._writer.delete(name)
            return False
        instances = self._holders.instances(name)
        status = table_status(name, instances, stored.complete if stored else {}, time.time())
        revision = self._tables.highest_revision(stored) if stored else 0
        wanted = digest(status), node.uid, revision
        if stored and (stored.digest, stored.owner, stored.revision) == wanted:
            return False
        written = await self._writer.update(node, stored, {**status, "revision": revision + 1})
        self._awaited_versions[name] = written.version
        self._queue.add_after(name, _WATCH_TIMEOUT)
        return True

    async def _stored(self, name: str) -> Table | None:
        """Return a Node's table: from the watch, unless that may lag our last write."""
        watched = self._tables.stored.current(name)
        if name not in self._awaited_versions:
            return watched
        version = self._awaited_versions.pop(name)
        if watched and version and watched.version >= version:
            return watched
        if stored := await self._writer.read(name):
            self._awaited_versions[name] = stored.version
        return stored
