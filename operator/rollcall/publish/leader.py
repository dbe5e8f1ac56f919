"""The publishers of one term. Each term builds its own, since the last one's beliefs may be old."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from rollcall.catalog.names import Names
from rollcall.catalog.routes import Router
from rollcall.catalog.state import ClusterState
from rollcall.catalog.status import StatusStore
from rollcall.catalog.store import Catalog
from rollcall.clients import crds
from rollcall.clients.aws import Aws
from rollcall.clients.cloudmap import CloudMap
from rollcall.clients.dryrun import DryRunCloudMap
from rollcall.clients.installation import Installation
from rollcall.clients.kube import Kube
from rollcall.model.problems import RollcallError, count_of
from rollcall.publish.audit import AuditTrail
from rollcall.publish.cloudmap.config import ControllerConfig
from rollcall.publish.cloudmap.controller import CloudMapController
from rollcall.publish.cloudmap.executor import Executor
from rollcall.publish.cloudmap.protection import ProtectionReporter
from rollcall.publish.cloudmap.record import service_records
from rollcall.publish.dry_run import DryRunReporter
from rollcall.publish.gates import GatePublisher
from rollcall.publish.identity.publisher import IdentityPublisher
from rollcall.publish.last_valid import LastValidKeeper
from rollcall.publish.multicluster.publisher import MulticlusterPublisher
from rollcall.publish.records.store import RecordGuard, RecordStore
from rollcall.publish.reports import reporters
from rollcall.publish.requests import RequestServer
from rollcall.publish.routes import RouteStatusPublisher
from rollcall.publish.slices.publisher import SlicePublisher
from rollcall.publish.status import StatusPublisher
from rollcall.publish.trigger_times import TriggerTimePublisher
from rollcall.runtime.pacing import backoff
from rollcall.runtime.settings import Settings

log = logging.getLogger(__name__)


class _Publisher(Protocol):
    async def run(self) -> None: ...


@dataclass
class Leader:
    settings: Settings
    installation: Installation
    region: str | None
    state: ClusterState
    names: Names | None
    router: Router | None = None
    is_publishing: bool = False

    @property
    def catalog(self) -> Catalog:
        return self.state.catalog

    async def publish(self, kube: Kube, before_aws_call: Callable[[], None]) -> None:
        """Runs until it is cancelled. The catalog must be current."""
        store = await self._load_records(kube)
        log.info("Publishing for %s.", count_of(len(self.catalog.pods), "pod"))
        aws = Aws(self.region or "", self.settings.rates, before_aws_call)
        with contextlib.closing(aws), self._publishing():
            cloud_map = DryRunCloudMap(aws) if self.settings.dry_run else CloudMap(aws)
            statuses = StatusStore()
            outputs = list(self._outputs(statuses, kube, cloud_map, store))
            with self._reporting(statuses):
                async with asyncio.TaskGroup() as tasks:
                    for publisher in (*outputs, *self._reporters(statuses, kube, store)):
                        tasks.create_task(publisher.run())

    @contextlib.contextmanager
    def _publishing(self) -> Iterator[None]:
        self.is_publishing = True
        try:
            yield
        finally:
            self.is_publishing = False

    @contextlib.contextmanager
    def _reporting(self, statuses: StatusStore) -> Iterator[None]:
        for reporter in reporters(self.settings, self.state, self.names):
            statuses.attach(reporter)
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.state.shards.reported.subscribed(statuses.changed.emit))
            if self.names:
                stack.enter_context(self.names.changed.subscribed(statuses.changed.emit))
            yield

    def _outputs(
        self, statuses: StatusStore, kube: Kube, cloud_map: CloudMap, store: RecordStore
    ) -> Iterator[_Publisher]:
        catalog, settings = self.catalog, self.settings
        yield LastValidKeeper(catalog, store, self.installation.cluster_uid)
        if settings.cloud_map:
            yield from self._for_cloud_map(statuses, kube, cloud_map, store)
        if settings.endpoint_slices:
            yield SlicePublisher(self.state, statuses, kube)
        if settings.multicluster:
            yield MulticlusterPublisher(self.state, statuses, kube)
        if settings.identity:
            yield IdentityPublisher(catalog, self.state.tables, kube)

    def _for_cloud_map(
        self, statuses: StatusStore, kube: Kube, cloud_map: CloudMap, store: RecordStore
    ) -> Iterator[_Publisher]:
        catalog, settings, installation = self.catalog, self.settings, self.installation
        records = service_records(store, installation.cluster_uid, cloud_map.region)
        config = ControllerConfig(settings, installation, catalog.scope)
        executor = Executor(cloud_map, records, partial(crds.is_being_deleted, kube))
        controller = CloudMapController(catalog, config, executor, records.known.values(), statuses)
        yield controller
        if not settings.dry_run:
            yield GatePublisher(catalog, controller.statuses, kube, settings.gate_timeout)
            yield ProtectionReporter(catalog, controller.statuses, kube)
            handlers = {"release": controller.release, "resync": controller.resync}
            yield RequestServer(kube, installation.state_namespace, handlers)

    def _reporters(
        self, statuses: StatusStore, kube: Kube, store: RecordStore
    ) -> Iterator[_Publisher]:
        """Those that tell of what the outputs have done, or in a dry run would have."""
        catalog, settings = self.catalog, self.settings
        if settings.dry_run:
            yield DryRunReporter(catalog, statuses)
            return
        yield AuditTrail(catalog, statuses, kube)
        yield RecordGuard(store, settings.cloud_map_resync)
        yield StatusPublisher(self.state, statuses, kube, settings.finalizer_timeout)
        if self.router and settings.routes:
            yield RouteStatusPublisher(self.router, kube)
        if settings.source_trigger_time:
            yield TriggerTimePublisher(catalog, statuses, kube)

    async def _load_records(self, kube: Kube) -> RecordStore:
        failures = 0
        while True:
            try:
                return await RecordStore.load(kube, self.installation.state_namespace)
            except RollcallError as error:
                failures += 1
                log.warning("Publishing nothing until the records can be read. %s", error)
                await asyncio.sleep(backoff(failures))
