"""Joins the catalog to Cloud Map: takes changes in, and answers for each source's state."""

import asyncio

from rollcall.catalog.board import Board, Report
from rollcall.catalog.store import Catalog
from rollcall.catalog.triggers import Change
from rollcall.clients.cloudmap import CloudMap
from rollcall.clients.installation import Installation
from rollcall.model.cloudmap import Target
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.sources import Source, SourceKey
from rollcall.publish.cloudmap import progress
from rollcall.publish.cloudmap.claims import Claims
from rollcall.publish.cloudmap.confirmations import Confirmations
from rollcall.publish.cloudmap.lifecycle import Lifecycle
from rollcall.publish.cloudmap.nodeloss import NodeLoss
from rollcall.publish.cloudmap.record import service_records
from rollcall.publish.cloudmap.registries import Registries
from rollcall.publish.cloudmap.registry import Registry
from rollcall.publish.cloudmap.upkeep import Upkeep
from rollcall.publish.records import RecordStore
from rollcall.runtime.queue import WorkQueue
from rollcall.runtime.settings import Settings


class CloudMapPublisher:
    def __init__(
        self,
        catalog: Catalog,
        board: Board,
        cloud_map: CloudMap,
        store: RecordStore,
        settings: Settings,
        installation: Installation,
    ) -> None:
        self._catalog = catalog
        self._board = board
        self._settings = settings
        self._claims = Claims(catalog, settings.cloud_map_allow)
        self._node_loss = NodeLoss(catalog, settings.node_loss_threshold, settings.node_loss_delay)
        self._queue = WorkQueue("cloud-map-services", self._reconcile)
        self._registries = Registries(
            cloud_map, self._claims, self._node_loss, settings, installation, self._on_progress
        )
        self._upkeep = Upkeep(
            self._claims,
            self._registries,
            Lifecycle(cloud_map, catalog, settings, installation.cluster_uid),
            service_records(store, installation.cluster_uid, cloud_map.region),
            cloud_map.region,
            self._on_source,
        )
        self._problems: dict[Target, Problem] = {}
        self._seen: dict[SourceKey, Source] = {}
        self._confirmations = Confirmations(board)
        board.attach(self._report)

    async def run(self) -> None:
        self._node_loss.reassess()
        for target in self._upkeep.records.known:
            self._queue.add_routine(target)
        for key in self._catalog.entries:
            self._take_in(key, Change())
        with (
            self._catalog.entry_changed.subscribed(self._on_entry),
            self._catalog.pod_changed.subscribed(self._node_loss.forget),
            self._catalog.node_changed.subscribed(self._on_node),
        ):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._registries.run())
                tasks.create_task(self._queue.run())

    def _on_entry(self, key: SourceKey) -> None:
        self._take_in(key, Change.heard_now())

    def _take_in(self, key: SourceKey, change: Change) -> None:
        if self._claims.named(key):
            self._confirmations.expect(key, change)
        else:
            self._confirmations.forget(key)
        entry = self._catalog.entries.get(key)
        if entry and entry.source is self._seen.get(key):  # only its members have changed
            for target in self._claims.targets(key):
                self._registries.replan(target)
            return
        self._seen.pop(key, None)
        if entry:
            self._seen[key] = entry.source
        self._on_source(key)

    def _on_source(self, key: SourceKey) -> None:
        self._claims.update(key)
        for target in self._claims.targets(key):
            self._registries.replan(target)
            self._queue.add(target)
        self._board.changed.emit(key)

    def _on_node(self, name: str) -> None:
        for pod in self._catalog.pods_on(name):
            self._node_loss.forget(pod)
        if self._node_loss.reassess():
            self._registries.replan_all()

    def _on_progress(self, target: Target) -> None:
        # A failing target keeps to its back-off, however often its pods change.
        if target not in self._problems:
            self._queue.add(target)
        for key in self._claims.parties(target):
            self._board.changed.emit(key)
            if self._claims.named(key) == target and (registry := self._listed(target)):
                self._confirmations.check(self._catalog.entries[key], registry)

    async def _reconcile(self, target: Target) -> bool:
        before = self._problems.get(target)
        try:
            registry = await self._upkeep.attend(target)
        except RollcallError as error:
            self._problems[target] = error.problem
            raise
        else:
            self._problems.pop(target, None)
        finally:
            if self._problems.get(target) != before:
                self._on_progress(target)
        if registry:
            self._finish_moves(target)
            self._queue.add_after(target, registry.listing.due_in)
        return False

    def _finish_moves(self, target: Target) -> None:
        for key in list(self._claims.parties(target)):
            if len(self._claims.targets(key)) > 1 and self._claims.named(key) == target:
                measured = self._measure(key, target)
                if measured and measured.confirmed and self._claims.hand_over(key):
                    self._on_source(key)

    def _listed(self, target: Target) -> Registry | None:
        registry = self._registries.get(target)
        return registry if registry and registry.listing.taken and not registry.gone else None

    def _measure(self, key: SourceKey, target: Target) -> progress.Progress | None:
        return progress.measure(key, registry) if (registry := self._listed(target)) else None

    def _report(self, key: SourceKey) -> Report | None:
        source = self._catalog.entries[key].source
        if target := self._claims.named(key):
            return self._report_on(key, target)
        involved = bool(self._claims.targets(key))
        obstacle = self._claims.obstacle(source) if source.deleted is None else None
        if obstacle and (involved or source.cloud_map):
            return progress.failed(obstacle)._replace(holds_source=involved)
        return progress.failed(leftovers) if (leftovers := self._leftovers(key)) else None

    def _report_on(self, key: SourceKey, target: Target) -> Report:
        registry, measured = self._registries.get(target), self._measure(key, target)
        problem = self._problems.get(target)
        if not (registry and measured):
            return progress.failed(problem) if problem else progress.undecided()
        fields = {
            "serviceArn": registry.service.arn,
            "registeredInstances": len(measured.registered),
        }
        problem = (
            problem
            or progress.shortfall(measured, target, nodes_lost=self._node_loss.widespread)
            or self._leftovers(key)
        )
        if problem:
            return progress.failed(problem, {"cloudMap": fields})
        return progress.synced(measured, target, {"cloudMap": fields})

    def _leftovers(self, key: SourceKey) -> Problem | None:
        """What keeps the source in a service that it no longer names."""
        for target in sorted(self._claims.targets(key) - {self._claims.named(key)}):
            measured = self._measure(key, target)
            failure = self._problems.get(target) or (measured and measured.problem)
            return failure or progress.removing(target)
        return None
