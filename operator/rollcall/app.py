"""Builds the parts and supervises them. The one place that knows them all."""

import asyncio
import json
import logging
import signal
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from functools import partial
from typing import Protocol

from rollcall import __version__
from rollcall.catalog.names import Names
from rollcall.catalog.snapshots import Snapshots
from rollcall.catalog.state import ClusterState
from rollcall.clients.aws_login import find_region
from rollcall.clients.dryrun import DryRunKube
from rollcall.clients.elector import Elector, Term
from rollcall.clients.installation import discover, refuse_second_installation
from rollcall.clients.kube import Kube
from rollcall.model.leases import FLAGS_ANNOTATION
from rollcall.publish.last_valid import LastValidReader
from rollcall.publish.leader import Leader
from rollcall.remote.imports import Importer
from rollcall.runtime import metrics
from rollcall.runtime.collector import keep_trimming, tune_collector
from rollcall.runtime.settings import Settings
from rollcall.serve.admin import AdminRoute, serve_admin
from rollcall.serve.dns.server import DnsServer
from rollcall.serve.dns.zones import Config
from rollcall.serve.names import describe_names
from rollcall.watch.handlers import watch_specs
from rollcall.watch.watcher import Watcher, at_served_versions

log = logging.getLogger(__name__)

_Part = Callable[[], Coroutine[None, None, object]]


class _ReplicaService(Protocol):
    """A part that runs on every replica, whether or not it leads."""

    @property
    def ready(self) -> bool: ...
    @property
    def admin_routes(self) -> Mapping[str, AdminRoute]: ...
    async def run(self, synced: Callable[[], Awaitable[None]], /) -> None: ...


async def run(settings: Settings) -> None:
    """Run until SIGINT or SIGTERM. If any part fails, they all stop and its error is raised."""
    settings.check()
    tune_collector()
    region = find_region() if settings.cloud_map else None
    if region and not settings.cloud_map_allow:
        log.warning("Any namespace may publish to any Cloud Map service; see --cloud-map-allow.")
    async with Kube.connect() as kube:
        installation = await discover(kube, settings.cluster_name, settings.state_namespace)
        state = ClusterState(settings, installation.cluster_name, installation.cluster_uid)
        names = Names(state.catalog, settings.name_rules) if settings.serves_names else None
        specs = watch_specs(settings, state, installation.state_namespace)
        watcher = Watcher(await at_served_versions(kube, specs), settings.watch_namespace, kube)
        await watcher.check()
        importer = Importer(state.shards.imports, settings, region)
        snapshots = None
        if names:
            snapshots = Snapshots(state, names, behind_cluster_ips=bool(settings.xds_listen))
        router = snapshots.router if snapshots else None
        leader = Leader(settings, installation, region, state, names, router)
        services = [importer, *_optional_services(leader, watcher, snapshots)]
        routes = {path: route for each in services for path, route in each.admin_routes.items()}
        if snapshots:
            routes["/names"] = partial(describe_names, snapshots, state)
        reader = LastValidReader(state.catalog, kube, installation, lambda: leader.is_publishing)
        synced = partial(_synced, watcher, reader, importer)
        parts: list[_Part] = [partial(each.run, synced) for each in services]
        parts += [partial(reader.run, partial(watcher.wait_for_sync, 0)), keep_trimming]
        elector = None if settings.dry_run else await _elector(kube, leader)
        if elector:
            elector.restored.subscribe(lambda _: watcher.distrust())
            parts.append(partial(elector.run, partial(_lead, watcher, leader, kube)))
        else:
            parts.append(partial(_run_dry, watcher, leader, kube))
        async with serve_admin(
            settings.admin_listen,
            lambda: watcher.synced and all(each.ready for each in services),
            routes,
        ):
            log.info("Rollcall %s, in the cluster %s.", __version__, installation.cluster_name)
            await _supervise(parts, watcher, elector)


def _optional_services(
    leader: Leader, watcher: Watcher, snapshots: Snapshots | None
) -> Iterator[_ReplicaService]:
    """Yield the peers, DNS and xDS, as far as they are on.

    gRPC is large, so it is imported only if it is needed.
    """
    settings, state, installation = leader.settings, leader.state, leader.installation
    if settings.peer:
        from rollcall.remote.peers import Peers

        yield Peers(settings, installation.cluster_name, state.shards.cluster_set)
    if snapshots is None:
        return
    if settings.dns_listen:
        config = Config(settings.cluster_domain, settings.dns_zone, settings.dns_ttl)
        yield DnsServer(snapshots, settings.dns_listen, config)
    if settings.xds_listen:
        from rollcall.serve.xds.exports import ExportResources
        from rollcall.serve.xds.server import XdsServer

        limit = settings.export_stale_limit
        exports = ExportResources(
            state.shards.exports, installation.cluster_uid, watcher.staleness, limit
        )
        yield XdsServer(snapshots, settings, None if settings.exports_disabled_reason else exports)


async def _synced(watcher: Watcher, reader: LastValidReader, importer: Importer) -> None:
    await watcher.wait_for_sync(0)
    await reader.has_read.wait()
    await importer.first_polls()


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
    """Publish for one term as leader, once the catalog is known to be current."""

    def before_write(resource: str) -> None:
        term.check()
        _count_write(resource)

    await watcher.catch_up(term.began, trusted_since=term.unbroken_since)
    await leader.publish(kube.guarded(before_write), term.check)


async def _run_dry(watcher: Watcher, leader: Leader, kube: Kube) -> None:
    log.warning("This is a dry run: nothing is written anywhere, the Lease included.")
    await watcher.wait_for_sync(0)
    await leader.publish(DryRunKube(kube), lambda: None)


def _count_write(resource: str) -> None:
    metrics.KUBERNETES_WRITES.labels(resource).inc()
