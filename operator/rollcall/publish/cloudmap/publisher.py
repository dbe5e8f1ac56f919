"""Joins the catalog to Cloud Map."""

import asyncio
import math

from rollcall.catalog.status import StatusStore
from rollcall.catalog.store import Catalog
from rollcall.catalog.triggers import Change
from rollcall.clients.cloudmap import CloudMap
from rollcall.clients.installation import Installation
from rollcall.model.cloudmap import Target
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.sources import APP_MESH, Source, SourceKey
from rollcall.publish.cloudmap.claims import Claims
from rollcall.publish.cloudmap.confirmations import Confirmations
from rollcall.publish.cloudmap.lifecycle import Lifecycle
from rollcall.publish.cloudmap.nodeloss import NodeLoss
from rollcall.publish.cloudmap.progress import measure
from rollcall.publish.cloudmap.record import service_records
from rollcall.publish.cloudmap.registries import Registries
from rollcall.publish.cloudmap.reporter import Reporter
from rollcall.publish.cloudmap.upkeep import Upkeep
from rollcall.publish.records import RecordStore
from rollcall.runtime.queue import WorkQueue
from rollcall.runtime.settings import Settings


class CloudMapPublisher:
    def __init__(
        self,
        catalog: Catalog,
        statuses: StatusStore,
        cloud_map: CloudMap,
        store: RecordStore,
        settings: Settings,
        installation: Installation,
    ) -> None:
        self._catalog = catalog
        self._statuses = statuses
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
            settings.app_mesh_only_cluster,
            self._on_source,
        )
        self._problems: dict[Target, Problem] = {}
        self._seen: dict[SourceKey, Source] = {}
        self._confirmations = Confirmations(statuses)
        reporter = Reporter(catalog, self._claims, self._registries, self._problems)
        statuses.attach(reporter.report)
        statuses.gate_status = reporter.gate_status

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
            self._claims.inherit(entry.source)
            if entry.source.key.kind == APP_MESH:  # it may have instances to adopt
                self._registries.list_again(self._claims.targets(key))
        self._on_source(key)

    def _on_source(self, key: SourceKey) -> None:
        self._claims.update(key)
        for target in self._claims.targets(key):
            self._registries.replan(target)
            self._queue.add(target)
        self._statuses.changed.emit(key)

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
            self._statuses.changed.emit(key)
            if self._claims.named(key) == target and (registry := self._registries.listed(target)):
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
            health = registry.listing.health
            self._queue.add_after(
                target, min(registry.listing.due_in, health.due_in if health else math.inf)
            )
        return False

    def _finish_moves(self, target: Target) -> None:
        for key in list(self._claims.parties(target)):
            if len(self._claims.targets(key)) > 1 and self._claims.named(key) == target:
                registry = self._registries.listed(target)
                if registry and measure(key, registry).confirmed and self._claims.hand_over(key):
                    self._on_source(key)
