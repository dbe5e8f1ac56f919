"""Builds the parts and supervises them. The one place that knows them all."""

import asyncio
import contextlib
import gc
import logging
import signal
from dataclasses import dataclass

from rollcall import __version__
from rollcall.catalog.board import Board
from rollcall.catalog.store import Catalog
from rollcall.clients.aws import Aws, find_region
from rollcall.clients.cloudmap import CloudMap
from rollcall.clients.elector import Elector, Term
from rollcall.clients.installation import Installation, check_listable, discover
from rollcall.clients.kube import Kube
from rollcall.model.problems import RollcallError
from rollcall.publish.cloudmap.progress import report_disabled
from rollcall.publish.cloudmap.publisher import CloudMapPublisher
from rollcall.publish.records import RecordStore
from rollcall.publish.status import StatusPublisher
from rollcall.runtime.pacing import backoff
from rollcall.runtime.rates import DEFAULT_RATES
from rollcall.runtime.settings import Settings
from rollcall.serve.admin import serve_admin
from rollcall.watch.handlers import catalog_feeds
from rollcall.watch.watcher import Watcher

log = logging.getLogger(__name__)


async def run(settings: Settings) -> None:
    """Run until SIGINT or SIGTERM. If any part fails, they all stop and its error is raised."""
    _tune_collector()
    region = find_region() if settings.cloud_map else None
    if region and not settings.cloud_map_allow:
        log.warning("Any namespace may publish to any Cloud Map service; see --cloud-map-allow.")
    async with Kube.connect() as kube:
        catalog = Catalog()
        feeds = catalog_feeds(catalog)
        await check_listable(kube, (feed.kind for feed in feeds))
        installation = await discover(kube, settings)
        watcher = Watcher(feeds, kube.login)
        leader = _Leader(settings, installation, region, kube, catalog, watcher)
        elector = Elector(kube, installation.state_namespace, settings.lease_duration)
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


@dataclass
class _Leader:
    """The publishers. Each term builds them afresh, since the last one's beliefs may be old."""

    settings: Settings
    installation: Installation
    region: str | None
    kube: Kube
    catalog: Catalog
    watcher: Watcher

    async def lead(self, term: Term) -> None:
        # A standby can be behind without knowing it.
        await self.watcher.catch_up(term.began)
        kube, board = self.kube.guarded(term.check), Board()
        store = await self._load_records(kube)
        log.info("Publishing for %d pods.", len(self.catalog.pods))
        async with contextlib.AsyncExitStack() as stack:
            parts = []
            if self.region:
                rates = DEFAULT_RATES | dict(self.settings.cloud_map_rate)
                aws = stack.enter_context(contextlib.closing(Aws(self.region, rates, term.check)))
                parts.append(
                    CloudMapPublisher(
                        self.catalog, board, CloudMap(aws), store, self.settings, self.installation
                    ).run
                )
            else:
                board.attach(lambda key: report_disabled(self.catalog.entries[key].source))
            status = StatusPublisher(self.catalog, board, kube, self.settings.finalizer_timeout)
            async with asyncio.TaskGroup() as tasks:
                for part in (*parts, status.run):
                    tasks.create_task(part())

    async def _load_records(self, kube: Kube) -> RecordStore:
        failures = 0
        while True:
            try:
                return await RecordStore.load(kube, self.installation.state_namespace)
            except RollcallError as error:
                failures += 1
                log.warning("Publishing nothing until the records can be read. %s", error)
                await asyncio.sleep(backoff(failures))


def _tune_collector() -> None:
    # A listing allocates millions of short-lived, acyclic objects; scanning them finds nothing.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
