"""The cluster as the operator sees it: the same watches, catalog and settings.

A user may be allowed less than the operator. A survey does without whatever it can, and notes it.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

from rollcall.catalog.multicluster import Multicluster
from rollcall.catalog.routes import Routes
from rollcall.catalog.slices import Slices
from rollcall.catalog.state import ClusterState
from rollcall.catalog.store import Catalog, Entry
from rollcall.clients.crds import as_served, is_served
from rollcall.clients.installation import Installation, discover, find_leases
from rollcall.clients.kube import Kube, KubeError
from rollcall.model.bodies import NAMESPACE, NODE, POD, Body, Kind, conditions_in
from rollcall.model.conditions import CLOUD_MAP_SYNCED
from rollcall.model.kinds import SOURCE_KINDS, kind_of
from rollcall.model.leases import is_live, published_flags
from rollcall.model.nodes import Node
from rollcall.model.outputs import MULTICLUSTER, ROUTES, Output
from rollcall.model.pods import Pod
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.sources import Source, SourceKey
from rollcall.publish.cloudmap.record import ServiceRecord, service_records
from rollcall.publish.last_valid import annotation_records, recall
from rollcall.publish.records.store import RecordStore
from rollcall.runtime.settings import Settings
from rollcall.watch.handlers import watch_specs
from rollcall.watch.informer import WatchSpec
from rollcall.watch.watcher import Watcher, at_served_versions

UNREPORTED = Problem("Pending", "The operator has yet to report on the latest edit.")


class Unchecked(NamedTuple):
    """Something that a command could not find out."""

    subject: str
    why: str

    def __str__(self) -> str:
        return f"{self.subject}. {self.why}"


class Operator(NamedTuple):
    """What an installation has published about itself. With none, it has the defaults."""

    lease: Body | None
    settings: Settings
    installation: Installation
    region: str | None
    hidden: str | None = None
    """Why the user cannot see the installation. The other fields then say nothing about it."""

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
    slices: Slices = field(default_factory=Slices)
    """Those that Rollcall manages."""
    routes: Routes = field(default_factory=Routes)
    multicluster: Multicluster = field(default_factory=lambda: Multicluster(is_on=False))
    forbidden: dict[Kind, str] = field(default_factory=dict)
    """The kinds that the user may not list, each with the refusal."""
    gaps: list[Unchecked] = field(default_factory=list)
    """What else the user was refused, which may hide sources that are in Cloud Map."""

    def sources(self) -> list[Entry]:
        """Return the sources that Rollcall has to do with, which most Services are not.

        One that has lost its annotations may still have instances, such as protected ones.
        """
        recorded = self._recorded_sources()

        def is_of_interest(source: Source) -> bool:
            conditions = conditions_in(self.catalog.stored(source).status)
            return source.uses_rollcall or source.key in recorded or CLOUD_MAP_SYNCED in conditions

        entries = (self.catalog.entries[key] for key in sorted(self.catalog.entries))
        return [entry for entry in entries if is_of_interest(entry.source)]

    def problem_of(self, source: Source) -> Problem | None:
        """Return what is wrong with a spec, unless that takes objects which the user cannot see."""
        if any(each.api in self.forbidden for each in kind_of(source.key).depends_on):
            return None
        return source.spec_warning or source.problem

    @cached_property
    def records(self) -> list[ServiceRecord]:
        """The records of the Cloud Map services. Reading them takes no AWS credentials."""
        uid, region = self.operator.installation.cluster_uid, self.operator.region
        return list(service_records(self.store, uid, region).known.values()) if region else []

    def refusal_of(self, *kinds: Kind) -> str | None:
        """Return why the user may not list one of these kinds, whatever its version."""
        names = {(each.group, each.name) for each in kinds}
        return next((why for k, why in self.forbidden.items() if (k.group, k.name) in names), None)

    def departed(self) -> set[SourceKey]:
        """Return the sources that are gone, and that a record still binds to a service."""
        watched = filter(self.catalog.scope.covers, self._recorded_sources())
        gone = (key for key in watched if key not in self.catalog.entries)
        return {key for key in gone if kind_of(key).api not in self.forbidden}

    def unchecked(self) -> list[Unchecked]:
        """Return what the user's permissions keep from this survey."""
        found = []
        if hidden := self.operator.hidden:
            subject = "Whether the operator is running, and its settings, peers and records"
            found.append(Unchecked(subject, hidden))
        for kind, why in self.forbidden.items():
            subject = f"{kind.name} objects ({kind.api_version})"
            found.append(Unchecked("Whether the Nodes are Ready" if kind == NODE else subject, why))
        return found + self.gaps

    def _recorded_sources(self) -> set[SourceKey]:
        return {key for record in self.records for key in record.sources}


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


async def visible_operator(kube: Kube, namespace: str | None) -> Operator:
    """Like `find_operator`, but a user who may not see the installation is given a hidden one."""
    try:
        return await find_operator(kube, namespace)
    except KubeError as error:
        hidden = refusal(error)
    # It may serve any kind of source that the cluster has.
    switches = {
        kind.setting: await is_served(kube, kind.api)
        for kind in SOURCE_KINDS.values()
        if kind.setting
    }
    for output in (ROUTES, MULTICLUSTER):
        switches[str(output.setting)] = await missing_kind(kube, output) is None
    return Operator(None, Settings.read(switches), Installation("", "", ""), None, hidden)


async def missing_kind(kube: Kube, output: Output) -> Kind | None:
    """Return a kind of someone else's CRD that an output watches and the cluster does not serve."""
    for api in (each for each in output.watches if each.group.endswith("k8s.io")):
        if not await is_served(kube, await as_served(kube, api)):
            return api
    return None


def refusal(error: KubeError) -> str:
    """Put a 403 in a few words. Any other error is raised again."""
    if error.status != 403:
        raise error
    return in_brief(error)


def in_brief(error: RollcallError) -> str:
    """Return an error's message, or if it is Kubernetes' long one for RBAC, the gist."""
    named = re.search(r'cannot (\w+) resource "([^"]+)"', str(error))
    return f"You may not {named[1]} {named[2]}." if named else str(error)


@asynccontextmanager
async def surveying(kube: Kube, namespace: str | None) -> AsyncIterator[Survey]:
    """Yield a survey whose catalog follows the cluster until the block ends."""
    operator = await visible_operator(kube, namespace)
    home = operator.installation.state_namespace
    settings = replace(
        operator.settings, identity=False, endpoint_slices=True, dns_listen=None, xds_listen=None
    )
    settings = replace(settings, watch_namespace=(namespace,)) if namespace else settings
    state = ClusterState(settings, operator.installation.cluster_name)
    specs = await at_served_versions(kube, watch_specs(settings, state, home))
    forbidden = await _forbidden_kinds(kube, specs, settings)
    store = RecordStore(kube, home)
    survey = Survey(
        kube,
        operator,
        state.catalog,
        store,
        state.slices,
        state.routes,
        state.multicluster,
        forbidden,
    )
    if not operator.hidden:
        await _read_records(survey)
    if namespace:
        await _check_namespace(survey, namespace)
    if NODE in forbidden:
        state.catalog.pod_changed.subscribe(partial(_assume_node_is_ready, state.catalog))
    allowed = [spec for spec in specs if spec.kind not in forbidden]
    watcher = Watcher(allowed, settings.watch_namespace, kube)
    await watcher.check()
    surveyor = asyncio.current_task()
    assert surveyor
    async with asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(watcher.run(stop=surveyor.cancel))
        await watcher.wait_for_sync(0)
        recall(state.catalog, annotation_records(survey.store, operator.installation.cluster_uid))
        yield survey
        watching.cancel()


async def _forbidden_kinds(
    kube: Kube, specs: list[WatchSpec], settings: Settings
) -> dict[Kind, str]:
    """Return the kinds that the user may not list, and that a survey can do without."""
    essential = [POD, *(k.api for k in SOURCE_KINDS.values() if not (k.optional or k.setting))]
    forbidden = {}
    for spec in (each for each in specs if each.kind not in essential):
        scopes = settings.watch_namespace if spec.namespaced else ()
        try:
            for path in list(map(spec.kind.path, scopes)) or [spec.kind.path()]:
                await kube.get(path, limit="1", fieldSelector=spec.field_selector)
        except KubeError as error:
            forbidden[spec.kind] = refusal(error)
    return forbidden


async def _read_records(survey: Survey) -> None:
    """Read as many as the user may. A Role that was written for format 1 allows some."""
    kube, home = survey.kube, survey.operator.installation.state_namespace
    try:
        survey.store = await RecordStore.load(kube, home)
    except KubeError as error:
        survey.gaps.append(Unchecked("What deleted sources have left behind", refusal(error)))
        with suppress(KubeError):
            survey.store = await RecordStore.load(kube, home, shards=())


async def _check_namespace(survey: Survey, name: str) -> None:
    """Raise if the namespace does not exist, since Kubernetes would list it as empty.

    One that has been deleted is still of interest while its sources are in the records.
    """
    try:
        exists = await survey.kube.get(NAMESPACE.path(name=name))
    except KubeError as error:
        why = refusal(error)
        if not (await survey.kube.get(POD.path(name), limit="1") or {}).get("items"):
            survey.gaps.append(Unchecked(f"Whether the namespace {name} exists", why))
        return
    if not (exists or any(name in record.namespaces for record in survey.records)):
        raise RollcallError("NotFound", f"The namespace {name} does not exist.")


def _assume_node_is_ready(catalog: Catalog, pod: Pod) -> None:
    """A pod's own conditions show the loss of its Node, unless it is waiting on our gate."""
    if pod.node and pod.node not in catalog.nodes:
        catalog.put_node(Node(pod.node, pod.node, 0, True, None, None, None, None))
