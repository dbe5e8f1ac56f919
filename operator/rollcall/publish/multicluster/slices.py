"""Keeps the EndpointSlices of each derived Service, with one source cluster to a slice."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rollcall.catalog.state import ClusterState
from rollcall.catalog.status import StatusStore
from rollcall.catalog.triggers import Change
from rollcall.clients.kube import Kube
from rollcall.model.backends import Backend
from rollcall.model.endpoints import podless_endpoint
from rollcall.model.exports import Shard, agreement_of, backends_under
from rollcall.model.multicluster.objects import derived_key
from rollcall.model.multicluster.terms import Agreement
from rollcall.model.pods import family_of
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.services import Service
from rollcall.model.slices import (
    IMPORT_MANAGER,
    SOURCE_CLUSTER,
    Content,
    Endpoint,
    Group,
    Slice,
    SlicePort,
    origin_of,
)
from rollcall.model.sources import SourceKey
from rollcall.publish.latency import Latency
from rollcall.publish.multicluster.plan import port_names
from rollcall.publish.multicluster.view import View
from rollcall.publish.slices.audit import SliceAudit
from rollcall.publish.slices.external import EndpointKey, External
from rollcall.publish.slices.plan import Write, desired_endpoints, plan
from rollcall.publish.slices.problems import refused_addresses
from rollcall.publish.slices.tracker import WATCH_TIMEOUT, SliceTracker
from rollcall.publish.slices.writes import apply, is_from_a_stale_view
from rollcall.runtime.queue import WorkQueue
from rollcall.runtime.signals import Signal

# Each plan reads the whole import, so a large one rests for longer, and cannot take up the loop.
_MIN_INTERVAL, _INTERVAL_PER_ENDPOINT = 0.05, 0.0001


class ImportSlices:
    def __init__(self, state: ClusterState, view: View, statuses: StatusStore, kube: Kube) -> None:
        self.problems: dict[SourceKey, Problem] = {}
        self.reported: Signal[SourceKey] = Signal()
        """With a name whose entry in `problems` has changed."""
        self._state = state
        self._view = view
        self._statuses = statuses
        self._kube = kube
        self._tracker = SliceTracker(state.slices, kube, IMPORT_MANAGER)
        self._queue = WorkQueue(
            "import-slices", self._reconcile, workers=16, min_interval=self._interval_after
        )
        self._latency = Latency("import-slices")
        self._news: dict[SourceKey, Change] = {}  # for each name that changed since its last plan

    async def run(self) -> None:
        for key in self._view.names():
            self._news[key] = Change()  # what a new leader finds is not drift
            self._queue.add_routine(key)
        with (
            self._view.changed.subscribed(self._on_change),
            self._state.slices.changed.subscribed(self._on_slice),
        ):
            await self._queue.run()

    def _on_change(self, key: SourceKey) -> None:
        self._news.setdefault(key, Change.heard_now())
        self._queue.add(key)

    def _on_slice(self, service: SourceKey) -> None:
        self._tracker.forget_observed(service)
        if key := self._view.name_deriving(service):
            self._queue.add(key)

    def _interval_after(self, key: SourceKey) -> float:
        slices = self._tracker.current(derived_key(key))
        return _MIN_INTERVAL + _INTERVAL_PER_ENDPOINT * sum(
            len(each.content.endpoints) for each in slices
        )

    async def _reconcile(self, key: SourceKey) -> bool:
        service, change = derived_key(key), self._news.pop(key, None)
        try:
            await self._tracker.verify(service)
            wrote = await self._converge(key, change)
        except RollcallError as error:
            self._tracker.invalidate(service)
            if change:
                self._news[key] = change
            if not is_from_a_stale_view(error):
                self._report(key, error.problem)
            raise
        if self._tracker.has_unobserved(service):
            self._queue.add_after(key, WATCH_TIMEOUT)
        return wrote

    async def _converge(self, key: SourceKey, change: Change | None) -> bool:
        shards, derived = self._view.shards(key), self._view.derived_service(key)
        if not (derived and (agreement := agreement_of(shards))):
            self._report(key, None)
            return False
        existing = defaultdict(list)
        for each in self._tracker.current(derived.key):
            existing[each.content.labels.get(SOURCE_CLUSTER, "")].append(each)
        wrote, refused = False, list[str]()
        for cluster in sorted({*existing, *(each.cluster for each in shards)}):
            if cluster in self._view.awaited_peers:
                continue  # its slices may be newer than what this replica has heard
            own = [each for each in shards if each.cluster == cluster]
            writes, addresses = plan_cluster(derived, agreement, own, existing[cluster])
            refused += addresses
            if writes:
                trigger = trigger_of(derived, own, existing[cluster], writes)
                timed = change and change._replace(trigger=trigger)
                await self._publish(derived.key, origin_of(key, cluster), writes, timed)
                wrote = True
        self._report(key, refused_addresses(refused))
        return wrote

    async def _publish(
        self, service: SourceKey, origin: str, writes: Sequence[Write], change: Change | None
    ) -> None:
        """With no `change`, these writes repair what someone else has done."""
        audit = SliceAudit(service, writes, self._state.catalog, drifted=not change, origin=origin)
        for write, entries in zip(writes, audit.entries, strict=True):
            trigger = change.trigger if change else None
            written = await apply(self._kube, service, write, trigger, entries, self._statuses)
            self._tracker.wrote(service, *written)
        self._latency.published(change or Change())

    def _report(self, key: SourceKey, problem: Problem | None) -> None:
        before = self.problems.pop(key, None)
        if problem:
            self.problems[key] = problem
        if problem != before:
            self.reported.emit(key)


def plan_cluster(
    derived: Service, agreement: Agreement, shards: Sequence[Shard], existing: Sequence[Slice]
) -> tuple[list[Write], Sequence[str]]:
    """Return the writes for one cluster's slices, and the addresses that no slice may hold."""
    if not shards:
        return [Write(each, None) for each in existing], ()
    service = replace(
        derived,
        labels={**derived.labels, SOURCE_CLUSTER: shards[0].cluster},
        traffic_distribution=agreement.terms.traffic_distribution,
    )
    backends = (each for shard in shards for each in backends_under(agreement, shard))
    desired = desired_endpoints(service, (), _endpoints(service, agreement, backends))
    return plan(service, desired, existing, IMPORT_MANAGER), desired.refused


def _endpoints(service: Service, agreement: Agreement, backends: Iterable[Backend]) -> External:
    names = port_names(agreement.ports)
    found: dict[EndpointKey, Endpoint] = {}
    for backend in (each for each in backends if each.ports or not names):
        ports = frozenset(
            SlicePort(names[port], number, port.port.protocol, port.app_protocol)
            for port, number in backend.ports.items()
        )
        node = backend.node or None  # a peer's has none, so Local never chooses it
        for ip in (each for each in backend.ips if family_of(each) in service.families):
            endpoint = podless_endpoint(service, ip, backend.zone)
            key = Group(family_of(ip), ports), (ip,)
            found[key] = endpoint._replace(hostname=backend.hostname, node=node)
    return found


def trigger_of(
    derived: Service, shards: Sequence[Shard], existing: Sequence[Slice], writes: Sequence[Write]
) -> float | None:
    """Return the trigger time for the writes to one cluster's slices, if they have one.

    Its first slices are timed from when both its ServiceExport and the Service existed. After
    that, an export's time is that of its last pod, and so says nothing of an edit to the terms.
    """
    before = _addresses(each.old.content for each in writes if each.old)
    if not existing:
        exported = (each.export.terms.created for each in shards if each.export.terms)
        trigger = max((max(each, derived.created) for each in exported), default=None)
    elif before != _addresses(each.new for each in writes if each.new):
        trigger = min(filter(None, (each.export.trigger for each in shards)), default=None)
    else:
        return None
    return trigger and min(max(trigger, 0), time.time())  # a peer's clock is not to be trusted


def _addresses(contents: Iterable[Content]) -> set[tuple[str, ...]]:
    return {each.addresses for content in contents for each in content.endpoints}
