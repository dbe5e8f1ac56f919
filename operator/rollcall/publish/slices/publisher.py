"""Joins the catalog to the EndpointSlice API."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from rollcall.catalog.state import ClusterState
from rollcall.catalog.status import Condition, StatusStore
from rollcall.catalog.triggers import Change, TriggerTracker, ready_times
from rollcall.clients.kube import Kube
from rollcall.model.conditions import SLICES_SYNCED
from rollcall.model.exports import Merged
from rollcall.model.members import Member
from rollcall.model.pods import Pod
from rollcall.model.problems import Problem, RollcallError, some_of
from rollcall.model.services import Service
from rollcall.model.slices import Slice
from rollcall.model.sources import SourceKey
from rollcall.publish.latency import Latency
from rollcall.publish.slices import problems
from rollcall.publish.slices.audit import SliceAudit
from rollcall.publish.slices.external import (
    OfferedEndpoints,
    Origins,
    inferred_origins,
    with_kept_endpoints,
)
from rollcall.publish.slices.handover import Handover
from rollcall.publish.slices.leftovers import LeftoverFinder
from rollcall.publish.slices.plan import Changed, Write, amend, desired_endpoints, plan
from rollcall.publish.slices.tracker import WATCH_TIMEOUT, SliceTracker
from rollcall.publish.slices.writes import apply, is_from_a_stale_view
from rollcall.runtime.queue import WorkQueue


class _Plan(NamedTuple):
    writes: list[Write]
    trigger: float | None
    problem: Problem | None
    offered: OfferedEndpoints | None
    """None unless the next plan may be an amendment of this one."""


class _Settled(NamedTuple):
    """A Service's slices were right as we left them, and only these pods have changed since."""

    changed: dict[str, str]
    """Names by UID."""
    offered: OfferedEndpoints


class SlicePublisher:
    """Keeps the EndpointSlices of each Service that names backends."""

    def __init__(self, state: ClusterState, statuses: StatusStore, kube: Kube) -> None:
        self._catalog = state.catalog
        self._watched = state.slices
        self._shards = state.shards
        self._statuses = statuses
        self._kube = kube
        self._tracker = SliceTracker(state.slices, kube)
        self._queue = WorkQueue("endpoint-slices", self._reconcile, workers=16, min_interval=0.05)
        self._triggers = TriggerTracker()
        self._latency = Latency("endpoint-slices")
        self._unpublished: dict[SourceKey, Change] = {}
        self._outcomes: dict[SourceKey, tuple[Service, Problem | None]] = {}
        self._settled: dict[SourceKey, _Settled] = {}
        self._left_at: dict[SourceKey, dict[str, int]] = {}  # versions, by the slices' UIDs
        self._leftovers = LeftoverFinder(kube, statuses.changed.emit)
        self._inferred: dict[SourceKey, Origins] = {}
        self._handover = Handover(state)
        statuses.attach(self._report)

    async def run(self) -> None:
        for key in self._watched.services().union(
            filter(self._service_with_backends, self._catalog.entries)
        ):
            self._queue.add_routine(key)
            self._look_for_leftovers(key)
        with (
            self._catalog.entry_changed.subscribed(self._on_entry),
            self._catalog.member_changed.subscribed(self._on_member),
            self._catalog.redefined.subscribed(self._unsettle),
            self._catalog.redefined.subscribed(self._look_for_leftovers),
            self._watched.changed.subscribed(self._on_slice),
            self._shards.changed.subscribed(self._on_shard),
            self._shards.cluster_set.peers_synced.subscribed(self._on_peers_synced),
            self._handover.caught_up.subscribed(self._queue.add),
            self._handover.subscribed(),
        ):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._leftovers.run())
                await self._queue.run()

    def _look_for_leftovers(self, key: SourceKey) -> None:
        service = self._service_with_backends(key)
        if service and service.backends and not service.selector:
            self._leftovers.follow(key)
        else:
            self._leftovers.forget(key)

    def _on_entry(self, key: SourceKey) -> None:
        if self._service_with_backends(key) or key in self._outcomes:
            self._unpublished.setdefault(key, Change.heard_now())
            self._queue.add(key)

    def _on_member(self, change: tuple[SourceKey, Pod]) -> None:
        key, pod = change
        if settled := self._settled.get(key):
            settled.changed[pod.uid] = pod.name

    def _unsettle(self, key: SourceKey) -> None:
        self._settled.pop(key, None)

    def _on_shard(self, backend: SourceKey) -> None:
        for key in self._catalog.services_using(backend):
            self._on_entry(key)

    def _on_peers_synced(self, _: None) -> None:
        for key in filter(self._service_with_backends, self._catalog.entries):
            self._queue.add(key)

    def _on_slice(self, key: SourceKey) -> None:
        self._tracker.forget_observed(key)
        self._queue.add(key)

    def _service_with_backends(self, key: SourceKey) -> Service | None:
        """Return the Service with this key, if it has backends or may have."""
        source = self._catalog.source(key)
        if isinstance(source, Service) and (source.backends or source.selector_invalid):
            return source
        return None

    async def _reconcile(self, key: SourceKey) -> bool:
        try:
            await self._tracker.verify(key)
            wrote = await self._converge(key)
        except RollcallError as error:
            self._tracker.invalidate(key)
            self._unsettle(key)
            self._left_at.pop(key, None)  # the write may have landed
            if not is_from_a_stale_view(error):
                self._record_outcome(key, self._service_with_backends(key), error.problem)
            raise
        if self._tracker.has_unobserved(key):
            self._queue.add_after(key, WATCH_TIMEOUT)
        return wrote

    async def _converge(self, key: SourceKey) -> bool:
        service, existing = self._service_with_backends(key), self._tracker.current(key)
        has_news = key in self._unpublished
        change, settled = self._unpublished.pop(key, Change()), self._settled.pop(key, None)
        versions = {each.uid: each.version for each in existing}
        edited = self._left_at.pop(key, versions) != versions
        if service is None or not (service.backends or existing):
            self._triggers.forget(key)
            self._inferred.pop(key, None)
            self._record_outcome(key, None, None)
            removals = [Write(each, None) for each in existing]
            return await self._publish(key, removals, change, drifted=False)
        external = [backend for backend in service.backends if backend.is_external]
        self._left_at[key] = versions
        amended = None
        if settled and not edited:
            amended = self._amend(service, external, settled, existing)
        writes, trigger, problem, offered = amended or self._plan(service, external, existing)
        if offered is not None:
            self._settled[key] = _Settled({}, offered)
        change = change.merge(Change(trigger))
        wrote = await self._publish(key, writes, change, drifted=edited and not has_news)
        self._record_outcome(key, service, problem)
        return wrote

    def _plan(
        self, service: Service, external: Sequence[SourceKey], existing: Sequence[Slice]
    ) -> _Plan:
        members = self._members(service, existing)
        merged = list(filter(None, map(self._shards.merged, external)))
        trigger = self._triggers.observe(service.key, service.created, ready_times(members))
        unknown = {each: why for each in external if (why := self._shards.unknown_reason(each))}
        offered = OfferedEndpoints(
            service, [self._handover.trusted(service.key, m) for m in merged]
        )
        known = offered.everywhere()
        inferred = inferred_origins(service, existing, known, self._inferred.pop(service.key, {}))
        if inferred:
            self._inferred[service.key] = inferred
        origins = {origin for each in unknown for origin in self._shards.unknown_origins(each)}
        origins.update(*(self._handover.awaited(service.key, each) for each in external))
        desired = desired_endpoints(
            service, members, with_kept_endpoints(service, existing, known, origins, inferred)
        )
        problem = problems.refused_addresses(desired.refused) or self._backend_problem(
            service, external, merged, unknown
        )
        if unknown:
            problem = problems.backend_unknown(unknown, problem)
        unusual = service.selector_invalid or service.selector or service.deleted
        amendable = not (unusual or unknown or origins or inferred or desired.refused)
        return _Plan(
            plan(service, desired, existing), trigger, problem, offered if amendable else None
        )

    def _amend(
        self,
        service: Service,
        external: Sequence[SourceKey],
        settled: _Settled,
        existing: Sequence[Slice],
    ) -> _Plan | None:
        """Plan for what has changed alone, so that the cost does not grow with the Service."""
        pods, offered = settled
        merged = list(filter(None, map(self._shards.merged, external)))
        addresses = offered.catch_up(merged)
        if addresses is None or any(map(self._shards.unknown_reason, external)):
            return None
        members = list(filter(None, map(self._catalog.entries[service.key].members.get, pods)))
        changed = Changed(pods.keys(), addresses)
        writes = amend(service, changed, members, existing, offered) if any(changed) else []
        if writes is None:
            return None
        trigger = self._triggers.observe_some(service.key, pods.values(), ready_times(members))
        return _Plan(writes, trigger, self._backend_problem(service, external, merged, ()), offered)

    def _backend_problem(
        self,
        service: Service,
        external: Sequence[SourceKey],
        merged: Sequence[Merged],
        unknown: Collection[SourceKey],
    ) -> Problem | None:
        refused = next(filter(None, map(self._shards.refused_reason, external)), None)
        return refused or problems.backend_missing(self._catalog, service, merged, unknown)

    def _members(self, service: Service, existing: Iterable[Slice]) -> list[Member]:
        members = self._catalog.entries[service.key].members
        if service.selector:  # added after the backends were; its own pods are not ours to list
            backends = set(service.backends)
            members = {
                u: m for u, m in members.items() if backends & self._catalog.selected_by(m.pod)
            }
        if service.selector_invalid:  # what is listed stays, for as long as its pod does
            listed = {endpoint.uid for each in existing for endpoint in each.content.endpoints}
            present = self._catalog.members_in(service.key.namespace, service.key.kind)
            members = members | {m.pod.uid: m for m in present if m.pod.uid in listed}
        return list(members.values())

    async def _publish(
        self, key: SourceKey, writes: Sequence[Write], change: Change, *, drifted: bool
    ) -> bool:
        audit = SliceAudit(key, writes, self._catalog, drifted=drifted)
        for write, entries in zip(writes, audit.entries, strict=True):
            try:
                written = await apply(
                    self._kube, key, write, change.trigger, entries, self._statuses
                )
            except RollcallError:
                # The tracker has moved on, and would give the retry no time at all.
                self._unpublished[key] = change.merge(self._unpublished.get(key, Change()))
                raise
            self._wrote(key, *written)
        if writes:
            self._latency.published(change)
        return bool(writes)

    def _wrote(self, key: SourceKey, uid: str, result: Slice | None) -> None:
        self._tracker.wrote(key, uid, result)
        if (versions := self._left_at.get(key)) is not None:
            versions.pop(uid, None)
            if result:
                versions[uid] = result.version

    def _record_outcome(
        self, key: SourceKey, service: Service | None, problem: Problem | None
    ) -> None:
        before = self._outcomes.pop(key, None)
        if service:
            self._outcomes[key] = service, problem
        if self._outcomes.get(key) != before:
            self._statuses.changed.emit(key)

    def _report(self, key: SourceKey) -> Condition | None:
        """Return a Service's EndpointSlicesSynced condition.

        It says nothing of pods, because each write to a Service wakes every kube-proxy.
        """
        service = self._service_with_backends(key)
        if service is None or not service.backends:
            return None
        planned_for, problem = self._outcomes.get(key, (None, None))
        unsearched = not (problem or service.selector or key in self._leftovers.problems)
        if planned_for != service or unsearched or (problem and problem.reason == "Pending"):
            return Condition(SLICES_SYNCED, None, "Pending", "Writing its EndpointSlices.")
        if problem := problem or self._leftovers.problems.get(key):
            return Condition(SLICES_SYNCED, False, *problem)
        names = some_of([backend.name for backend in service.backends])
        return Condition(SLICES_SYNCED, True, "Synced", f"Its EndpointSlices follow {names}.")
