"""The cluster as the operator sees it: the same watches, catalog and settings."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from rollcall.catalog.state import ClusterState
from rollcall.catalog.store import Catalog, Entry
from rollcall.clients.installation import Installation, discover, find_leases
from rollcall.clients.kube import Kube, KubeError
from rollcall.model.bodies import Body
from rollcall.model.leases import is_live, published_flags
from rollcall.model.problems import RollcallError
from rollcall.publish.last_valid import annotation_records, recall
from rollcall.publish.records.store import RecordStore
from rollcall.runtime.settings import Settings
from rollcall.watch.handlers import watch_specs
from rollcall.watch.watcher import Watcher

log = logging.getLogger(__name__)


class Operator(NamedTuple):
    """What an installation has published about itself. With none, it has the defaults."""

    lease: Body | None
    settings: Settings
    installation: Installation
    region: str | None

    @property
    def leader(self) -> str | None:
        live = self.lease and is_live(self.lease, time.time())
        return self.lease["spec"]["holderIdentity"] if self.lease and live else None


@dataclass
class Survey:
    """A command's view of the cluster: a filled catalog, and the operator's records."""

    kube: Kube
    operator: Operator
    catalog: Catalog
    store: RecordStore

    def sources(self) -> list[Entry]:
        """Return the sources that ask something of Rollcall, which most Services do not."""
        entries = (self.catalog.entries[key] for key in sorted(self.catalog.entries))
        return [entry for entry in entries if entry.source.uses_rollcall]


async def find_operator(
    kube: Kube, namespace: str | None, state_namespace: str | None = None
) -> Operator:
    """Find the installation that serves this namespace, since each may be limited to some."""

    def suits(lease: Body) -> bool:
        watched = published_flags(lease).get("watch_namespace")
        here = state_namespace in (None, lease["metadata"]["namespace"])
        return here and (not watched or namespace is None or namespace in watched)

    leases = await find_leases(kube)
    lease = next(filter(suits, leases), None)
    if leases and namespace and not (lease or state_namespace):
        raise RollcallError(
            "NotWatched",
            f"Rollcall does not watch the namespace {namespace}; see watchNamespaces in the chart.",
        )
    flags = published_flags(lease) if lease else {}
    settings = Settings.read(flags)
    home = lease["metadata"]["namespace"] if lease else state_namespace
    return Operator(
        lease, settings, await discover(kube, settings.cluster_name, home), flags.get("region")
    )


@asynccontextmanager
async def surveying(kube: Kube, namespace: str | None) -> AsyncIterator[Survey]:
    """Yield a survey whose catalog follows the cluster until the block ends."""
    operator = await find_operator(kube, namespace)
    settings = replace(
        operator.settings, identity=False, endpoint_slices=False, dns_listen=None, xds_listen=None
    )
    settings = replace(settings, watch_namespace=(namespace,)) if namespace else settings
    state = ClusterState(settings, operator.installation.cluster_name)
    specs = watch_specs(settings, state, operator.installation.state_namespace)
    catalog, watcher = state.catalog, Watcher(specs, settings.watch_namespace, kube)
    await watcher.check()
    store = await _read_records(kube, operator.installation.state_namespace)
    surveyor = asyncio.current_task()
    assert surveyor
    async with asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(watcher.run(stop=surveyor.cancel))
        await watcher.wait_for_sync(0)
        recall(catalog, annotation_records(store, operator.installation.cluster_uid))
        yield Survey(kube, operator, catalog, store)
        watching.cancel()


async def _read_records(kube: Kube, namespace: str) -> RecordStore:
    """Someone whose Role was written for format 1 still gets an answer, with a warning."""
    try:
        return await RecordStore.load(kube, namespace)
    except KubeError as error:
        if error.status != 403:
            raise
        store = await RecordStore.load(kube, namespace, shards=())
        log.warning("Services that no source names any more may be overlooked. %s", error)
        return store
