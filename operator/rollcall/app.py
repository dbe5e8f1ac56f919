"""Builds the parts and supervises them. The one place that knows them all."""

import asyncio
import contextlib
import gc
import json
import logging
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from rollcall import __version__
from rollcall.catalog.board import Board
from rollcall.catalog.slices import Slices
from rollcall.catalog.store import Catalog
from rollcall.catalog.tables import Tables
from rollcall.clients.aws import Aws, find_region
from rollcall.clients.cloudmap import CloudMap
from rollcall.clients.elector import Elector, Term
from rollcall.clients.installation import Installation, check_listable, discover
from rollcall.clients.kube import Kube
from rollcall.model.leases import FLAGS_ANNOTATION
from rollcall.model.problems import RollcallError
from rollcall.publish.cloudmap.progress import report_disabled as report_cloud_map_disabled
from rollcall.publish.cloudmap.publisher import CloudMapPublisher
from rollcall.publish.identity.publisher import IdentityPublisher
from rollcall.publish.last_valid import LastValidKeeper
from rollcall.publish.records import RecordGuard, RecordStore
from rollcall.publish.slices.publisher import SlicePublisher
from rollcall.publish.slices.publisher import report_disabled as report_slices_disabled
from rollcall.publish.status import StatusPublisher
from rollcall.publish.trigger_times import TriggerTimePublisher
from rollcall.runtime import metrics
from rollcall.runtime.pacing import backoff
from rollcall.runtime.rates import DEFAULT_RATES
from rollcall.runtime.settings import Settings
from rollcall.serve.admin import serve_admin
from rollcall.watch.handlers import catalog_feeds, slice_feed, table_feed
from rollcall.watch.watcher import Watcher

log = logging.getLogger(__name__)


async def run(settings: Settings) -> None:
    """Run until SIGINT or SIGTERM. If any part fails, they all stop and its error is raised."""
    _tune_collector()
    region = find_region() if settings.cloud_map else None
    if region and not settings.cloud_map_allow:
        log.warning("Any namespace may publish to any Cloud Map service; see --cloud-map-allow.")
    async with Kube.connect() as kube:
        catalog, slices, tables = Catalog(), Slices(), Tables()
        feeds = catalog_feeds(catalog)
        if settings.endpoint_slices:
            feeds.append(slice_feed(slices))
        if settings.identity:
            feeds.append(table_feed(tables))
        await check_listable(kube, (feed.kind for feed in feeds))
        installation = await discover(kube, settings.cluster_name, settings.state_namespace)
        watcher = Watcher(feeds, kube.login)
        leader = _Leader(settings, installation, region, kube, catalog, slices, tables, watcher)
        elector = Elector(
            kube.guarded(_count_write),
            installation.state_namespace,
            settings.lease_duration,
            {FLAGS_ANNOTATION: json.dumps(settings.written)},
        )
        async with serve_admin(settings.admin_listen, lambda: watcher.synced):
            log.info("Rollcall %s, in the cluster %s.", __version__, installation.cluster_name)
            await _supervise(elector, leader, watcher)


async def _supervise(elector: Elector, leader: "_Leader", watcher: Watcher) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with asyncio.TaskGroup() as tasks:
        parts = [tasks.create_task(elector.run(leader.lead))]
        # A listing from before the Lease was won would have to be taken again.
        await elector.tried.wait()
        parts.append(tasks.create_task(watcher.run(stopping.set)))
        await stopping.wait()
        log.info("Stopping.")
        for part in parts:
            part.cancel()


class _Publisher(Protocol):
    async def run(self) -> None: ...


@dataclass
class _Leader:
    """The publishers. Each term builds them afresh, since the last one's beliefs may be old."""

    settings: Settings
    installation: Installation
    region: str | None
    kube: Kube
    catalog: Catalog
    slices: Slices
    tables: Tables
    watcher: Watcher

    async def lead(self, term: Term) -> None:
        # A standby can be behind without knowing it.
        await self.watcher.catch_up(term.began)
        kube = self.kube.guarded(partial(_check_write, term))
        store = await self._load_records(kube)
        log.info("Publishing for %d pods.", len(self.catalog.pods))
        with contextlib.ExitStack() as stack:
            publishers = list(self._publishers(term, kube, store, stack))
            async with asyncio.TaskGroup() as tasks:
                for publisher in publishers:
                    tasks.create_task(publisher.run())

    def _publishers(
        self, term: Term, kube: Kube, store: RecordStore, stack: contextlib.ExitStack
    ) -> Iterator[_Publisher]:
        catalog, settings, board = self.catalog, self.settings, Board()
        yield RecordGuard(store, settings.cloud_map_resync)
        yield LastValidKeeper(catalog, store, self.installation.cluster_uid)
        if settings.source_trigger_time:
            yield TriggerTimePublisher(catalog, board, kube)
        if self.region:
            rates = DEFAULT_RATES | dict(settings.cloud_map_rate)
            aws = stack.enter_context(contextlib.closing(Aws(self.region, rates, term.check)))
            yield CloudMapPublisher(
                catalog, board, CloudMap(aws), store, settings, self.installation
            )
        else:
            board.attach(partial(report_cloud_map_disabled, catalog))
        if settings.endpoint_slices:
            yield SlicePublisher(catalog, self.slices, board, kube)
        else:
            board.attach(partial(report_slices_disabled, catalog))
        if settings.identity:
            yield IdentityPublisher(catalog, self.tables, kube)
        yield StatusPublisher(catalog, board, kube, settings.finalizer_timeout)

    async def _load_records(self, kube: Kube) -> RecordStore:
        failures = 0
        while True:
            try:
                return await RecordStore.load(kube, self.installation.state_namespace)
            except RollcallError as error:
                failures += 1
                log.warning("Publishing nothing until the records can be read. %s", error)
                await asyncio.sleep(backoff(failures))


def _count_write(resource: str) -> None:
    metrics.KUBERNETES_WRITES.labels(resource).inc()


def _check_write(term: Term, resource: str) -> None:
    term.check()
    _count_write(resource)


def _tune_collector() -> None:
    # A listing allocates millions of short-lived, acyclic objects; scanning them finds nothing.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
