"""Builds the parts and supervises them. The one place that knows them all."""

import asyncio
import json
import logging
import signal
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import partial
from typing import NoReturn, Protocol

from rollcall import __version__
from rollcall.catalog.names import Names
from rollcall.catalog.slices import Slices
from rollcall.catalog.snapshots import Snapshots
from rollcall.catalog.store import Catalog
from rollcall.catalog.tables import Tables
from rollcall.clients.aws import find_region
from rollcall.clients.dryrun import DryRunKube
from rollcall.clients.elector import Elector, Term
from rollcall.clients.installation import discover, refuse_second_installation
from rollcall.clients.kube import Kube
from rollcall.model.leases import FLAGS_ANNOTATION
from rollcall.model.names import NameRules
from rollcall.publish.leader import Leader
from rollcall.runtime import metrics
from rollcall.runtime.collector import tune_collector
from rollcall.runtime.settings import Settings
from rollcall.serve.admin import Reporter, serve_admin
from rollcall.serve.dns.server import DnsServer
from rollcall.serve.dns.zones import Config
from rollcall.watch.handlers import subjects_for
from rollcall.watch.watcher import Watcher

log = logging.getLogger(__name__)

_Part = Callable[[], Coroutine[None, None, object]]


class _Server(Protocol):
    ready: bool
    reporters: Mapping[str, Reporter]

    async def run(self, synced: Callable[[], Awaitable[None]]) -> NoReturn: ...


async def run(settings: Settings) -> None:
    """Run until SIGINT or SIGTERM. If any part fails, they all stop and its error is raised."""
    tune_collector()
    region = find_region() if settings.cloud_map else None
    if region and not settings.cloud_map_allow:
        log.warning("Any namespace may publish to any Cloud Map service; see --cloud-map-allow.")
    catalog, slices, tables = Catalog(settings.scope), Slices(), Tables()
    rules = NameRules(settings.cluster_domain, settings.dns_zone, settings.cloud_map_allow)
    names = Names(catalog, rules) if settings.serves_names else None
    servers = _servers(settings, catalog, slices, names) if names else []
    async with Kube.connect() as kube:
        subjects = subjects_for(settings, catalog, slices, tables)
        watcher = Watcher(subjects, settings.watch_namespace, kube)
        await watcher.check()
        installation = await discover(kube, settings.cluster_name, settings.state_namespace)
        leader = Leader(settings, installation, region, catalog, slices, tables, names)
        parts: list[_Part] = [partial(s.run, partial(watcher.catch_up, 0)) for s in servers]
        elector = None if settings.dry_run else await _elector(kube, leader)
        if elector:
            parts.append(partial(elector.run, partial(_lead, watcher, leader, kube)))
        else:
            parts.append(partial(_rehearse, watcher, leader, kube))
        reporters = {path: each for server in servers for path, each in server.reporters.items()}
        async with serve_admin(
            settings.admin_listen,
            lambda: watcher.synced and all(server.ready for server in servers),
            reporters,
        ):
            log.info("Rollcall %s, in the cluster %s.", __version__, installation.cluster_name)
            await _supervise(parts, watcher, elector)


def _servers(settings: Settings, catalog: Catalog, slices: Slices, names: Names) -> list[_Server]:
    snapshots = Snapshots(catalog, slices, names, behind_cluster_ips=bool(settings.xds_listen))
    servers: list[_Server] = []
    if settings.dns_listen:
        config = Config(settings.cluster_domain, settings.dns_zone, settings.dns_ttl)
        servers.append(DnsServer(snapshots, settings.dns_listen, config))
    if settings.xds_listen:
        from rollcall.serve.xds.server import XdsServer  # gRPC is large

        servers.append(XdsServer(snapshots, settings.xds_listen, settings))
    return servers


async def _elector(kube: Kube, leader: Leader) -> Elector:
    settings, home = leader.settings, leader.installation.state_namespace
    await refuse_second_installation(kube, home, settings.watch_namespace)
    published = {FLAGS_ANNOTATION: json.dumps({**settings.written, "region": leader.region})}
    return Elector(kube.guarded(_count_write), home, settings.lease_duration, published)


async def _supervise(parts: list[_Part], watcher: Watcher, elector: Elector | None) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with asyncio.TaskGroup() as tasks:
        running = [tasks.create_task(part()) for part in parts]
        if elector:  # a listing from before the Lease was won would have to be taken again
            await elector.tried.wait()
        running.append(tasks.create_task(watcher.run(stopping.set)))
        await stopping.wait()
        log.info("Stopping.")
        for task in running:
            task.cancel()


async def _lead(watcher: Watcher, leader: Leader, kube: Kube, term: Term) -> None:
    def before_write(resource: str) -> None:
        term.check()
        _count_write(resource)

    await watcher.catch_up(term.began)  # a standby can be behind without knowing it
    await leader.publish(kube.guarded(before_write), term.check)


async def _rehearse(watcher: Watcher, leader: Leader, kube: Kube) -> None:
    log.warning("This is a dry run: nothing is written anywhere, the Lease included.")
    await watcher.catch_up(0)
    await leader.publish(DryRunKube(kube), lambda: None)


def _count_write(resource: str) -> None:
    metrics.KUBERNETES_WRITES.labels(resource).inc()
