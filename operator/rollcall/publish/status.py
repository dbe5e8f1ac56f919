"""Writes each source's status and finalizer from the status store, and only when they change."""

import asyncio
import time

from rollcall.catalog.state import ClusterState
from rollcall.catalog.status import StatusStore
from rollcall.catalog.store import Entry
from rollcall.clients.kube import Kube, KubeError
from rollcall.model.bodies import Body, at_version
from rollcall.model.kinds import kind_of
from rollcall.model.sources import Source, SourceKey, Stored, parse_stored
from rollcall.publish import conditions
from rollcall.publish.availability import EndpointCounts, availability, count_endpoints
from rollcall.publish.events import Events
from rollcall.runtime import metrics
from rollcall.runtime.pacing import backoff, now
from rollcall.runtime.queue import WorkQueue

_FIRST_STATUS_DELAY = 0.7
_WRITE_DELAY = 0.02  # the writes that move traffic go first


class StatusPublisher:
    """Keeps each source's finalizers and status, and posts an Event on each transition."""

    def __init__(
        self, state: ClusterState, statuses: StatusStore, kube: Kube, finalizer_timeout: float
    ) -> None:
        self._state = state
        self._catalog = state.catalog
        self._statuses = statuses
        self._kube = kube
        self._events = Events(kube)
        self._finalizer_timeout = finalizer_timeout
        self._queue = WorkQueue("status", self._reconcile, workers=8, min_interval=1.0)
        self._deferred: set[SourceKey] = set()
        self._first_seen: dict[SourceKey, float] = {}
        self._conflicts: dict[SourceKey, int] = {}  # how many in a row
        self._counted: dict[SourceKey, tuple[str, str]] = {}
        self._written: dict[SourceKey, Stored] = {}  # until the watch has caught up with it

    async def run(self) -> None:
        for key in self._catalog.entries:
            self._queue.add_routine(key)
        with (
            self._catalog.entry_changed.subscribed(self._add_soon),
            self._catalog.stored_changed.subscribed(self._queue.add),
            self._statuses.changed.subscribed(self._add_soon),
            self._state.shards.changed.subscribed(self._on_shard),
        ):
            try:
                await self._queue.run()
            finally:
                metrics.SOURCES.clear()
                metrics.SOURCE_ENDPOINTS.clear()

    def _on_shard(self, backend: SourceKey) -> None:
        for key in self._catalog.services_using(backend):
            self._add_soon(key)

    def _add_soon(self, key: SourceKey) -> None:
        if not self._deferred:
            asyncio.get_running_loop().call_later(_WRITE_DELAY, self._add_deferred)
        self._deferred.add(key)

    def _add_deferred(self) -> None:
        while self._deferred:
            self._queue.add(self._deferred.pop())

    async def _reconcile(self, key: SourceKey) -> bool:
        if (entry := self._catalog.entries.get(key)) and entry.source.paused:
            _export_endpoints(key, None)
            return False
        if not self._statuses.is_current(key):
            return False
        conflicts = self._conflicts.pop(key, 0)
        try:
            if entry and (finalizer := kind_of(key).finalizer):
                await self._sync_finalizers(entry.source, finalizer)
            return await self._sync_status(key)
        except KubeError as error:
            if error.status != 409:
                raise
            # The watch usually has the newer object by the first retry. If it is stalled, each
            # retry conflicts too.
            self._conflicts[key] = conflicts + 1
            self._queue.add_after(key, backoff(conflicts + 1, first=0.2, limit=15.0))
            # A repeat counts as a write, so that pod churn cannot outrun the queue's interval.
            return conflicts > 0

    async def _sync_finalizers(self, source: Source, ours: str) -> None:
        """Hold the source while an output has something to remove, and release it after that."""
        stored = self._stored(source)
        waiting = [report for report in self._statuses.read(source.key) if report.needs_finalizer]
        timed_out = bool(waiting) and ours in stored.finalizers and self._has_timed_out(source)
        finalizers = _finalizers_for(source, stored, ours, needed=bool(waiting) and not timed_out)
        if tuple(finalizers) == stored.finalizers:
            return
        written = await self._write_finalizers(source, stored, finalizers)
        if written and timed_out:
            message = f"Deleted before its cleanup ended, which goes on. {waiting[0].message}"
            await self._events.post(source, "FinalizerTimedOut", message, warning=True)

    async def _write_finalizers(
        self, source: Source, stored: Stored, finalizers: list[str]
    ) -> bool:
        try:
            await self._patch(source, stored, metadata={"finalizers": finalizers})
        except KubeError as error:
            if error.unavailable or error.status == 409:
                raise
            # Such as by a webhook with nobody behind it. That must not hold the status up too.
            await self._events.post(source, "FinalizerRefused", str(error), warning=True)
            self._queue.add_after(source.key, 15)
            return False
        return True

    def _has_timed_out(self, source: Source) -> bool:
        if source.deleted is None:
            return False
        remaining = source.deleted + self._finalizer_timeout - time.time()
        if remaining > 0:
            self._queue.add_after(source.key, remaining)
        return remaining <= 0

    async def _sync_status(self, key: SourceKey) -> bool:
        if (entry := self._catalog.entries.get(key)) is None:
            self._written.pop(key, None)
            self._first_seen.pop(key, None)
            self._count(key, None)
            _export_endpoints(key, None)
            return False
        source, stored = entry.source, self._stored(entry.source)
        if source.deleted is not None and kind_of(key).finalizer not in stored.finalizers:
            return False
        if not self._statuses.is_current(key):  # it has changed while its finalizer was written
            return False
        status, endpoints = self._status_of(entry, stored.status)
        self._count(key, conditions.summary_of(source, status))
        _export_endpoints(key, endpoints)
        if status == stored.status or self._may_wait(source, stored.status, status):
            return False
        self._first_seen.pop(key, None)
        cleared = dict.fromkeys(stored.status.keys() - status.keys())
        await self._patch(source, stored, "/status", status={**status, **cleared})
        if news := conditions.transition(source, stored.status, status):
            warning = news["reason"] not in conditions.PASSING_REASONS
            await self._events.post(source, news["reason"], news["message"], warning=warning)
        if lost := conditions.loss_of_availability(stored.status, status):
            await self._events.post(source, lost["reason"], lost["message"], warning=True)
        return True

    def _status_of(self, entry: Entry, before: Body) -> tuple[Body, EndpointCounts | None]:
        """Return a source's status, and its endpoints if it is one that Rollcall reports on."""
        source, at = entry.source, time.time()
        reports = self._statuses.read(source.key)
        status = conditions.status_of(entry, reports, before, at)
        endpoints = None
        if source.uses_rollcall and conditions.summary_of(source, status):
            endpoints = count_endpoints(source, self._state)
        if status == before and any(report.synced is None for report in reports):
            return before, endpoints  # a write would repeat conditions that are yet to be checked
        available = availability(endpoints) if endpoints else None
        return conditions.with_availability(source, status, available, before, at), endpoints

    def _may_wait(self, source: Source, before: Body, after: Body) -> bool:
        """Whether to put off writing "Syncing" for a spec that has no status yet.

        It often succeeds in a moment, and the good news would then have to wait for the queue's
        interval.
        """
        old, new = conditions.summary_of(source, before), conditions.summary_of(source, after)
        if old and before.get("observedGeneration", 0) == source.generation:
            return False
        if not new or new["status"] == "True" or new["reason"] not in conditions.PASSING_REASONS:
            return False
        remaining = self._first_seen.setdefault(source.key, now()) + _FIRST_STATUS_DELAY - now()
        if remaining > 0:
            self._queue.add_after(source.key, remaining)
        return remaining > 0

    def _count(self, key: SourceKey, summary: Body | None) -> None:
        if before := self._counted.pop(key, None):
            metrics.SOURCES.labels(*before).dec()
        if summary:
            self._counted[key] = summary["status"], summary["reason"]
            metrics.SOURCES.labels(*self._counted[key]).inc()

    async def _patch(self, source: Source, stored: Stored, part: str = "", **fields: Body) -> None:
        path = kind_of(source.key).path(source.key) + part
        if body := await self._kube.patch(path, at_version(fields, stored.version)):
            self._written[source.key] = parse_stored(body)

    def _stored(self, source: Source) -> Stored:
        watched, written = self._catalog.stored(source), self._written.get(source.key)
        if written and written.version > watched.version:
            return written
        self._written.pop(source.key, None)
        return watched


def _export_endpoints(key: SourceKey, counts: EndpointCounts | None) -> None:
    """Set a source's series. It has none while a zero might only mean "not heard of yet"."""
    if counts and counts.is_conclusive:
        metrics.SOURCE_ENDPOINTS.labels(*key, "ready").set(counts.ready)
        metrics.SOURCE_ENDPOINTS.labels(*key, "unready").set(counts.unready)
    else:
        metrics.SOURCE_ENDPOINTS.remove(*key, "ready")
        metrics.SOURCE_ENDPOINTS.remove(*key, "unready")


def _finalizers_for(source: Source, stored: Stored, ours: str, *, needed: bool) -> list[str]:
    """Return the finalizers that a source should have, given whether an output needs ours."""
    predecessor = kind_of(source.key).predecessor
    finalizers = list(stored.finalizers)
    if source.deleted is None:
        if needed:
            return finalizers if ours in finalizers else [*finalizers, ours]
        if predecessor:  # it may come back, and would expect to find its finalizer
            return finalizers
    released = set() if needed else {ours}
    if predecessor:
        released |= predecessor.other_finalizers
    return [name for name in finalizers if name not in released]
