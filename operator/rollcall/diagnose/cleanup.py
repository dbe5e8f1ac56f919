"""Planning the removal of everything that a cluster has published."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from rollcall.catalog.store import Catalog
from rollcall.clients.crds import as_served
from rollcall.clients.installation import find_leases, find_rival
from rollcall.clients.kube import Kube, KubeError
from rollcall.diagnose.leftovers import controller_is_live
from rollcall.diagnose.survey import Operator, find_operator
from rollcall.model.bodies import LEASE, NAMESPACE, SERVICE_EXPORT, Body, Kind, conditions_of
from rollcall.model.conditions import AVAILABLE, SERVICE_EXPORT_TYPES
from rollcall.model.kinds import SOURCE_KINDS, Scope
from rollcall.model.leases import LEASE_NAME, is_live, renewed_at, seconds_left
from rollcall.model.outputs import CLOUD_MAP, MULTICLUSTER, OUTPUTS, ROUTES, Output
from rollcall.model.problems import RollcallError
from rollcall.model.routes.status import our_entries, with_our_entries
from rollcall.model.source_kind import SourceKind
from rollcall.model.sources import parse_stored
from rollcall.publish.conditions import beside_others
from rollcall.publish.last_valid import annotation_records, recall
from rollcall.publish.records.store import RecordStore
from rollcall.runtime.settings import Settings

log = logging.getLogger(__name__)

_LEASE_POLL_INTERVAL = 0.5
_CLUSTER_CHECK_TIMEOUT = 5.0


class Removal(NamedTuple):
    """One change that a cleanup makes.

    Those of one stage run together, and only if every earlier one has succeeded.
    """

    stage: int
    verb: str
    subject: str
    run: Callable[[], Awaitable[object]]


async def stopped_operator(kube: Kube, state_namespace: str | None) -> Operator:
    """Return the installation once nothing holds its Lease. Raises RollcallError if it runs."""
    while True:
        operator = await find_operator(kube, None, state_namespace)
        home, watched = operator.installation.state_namespace, operator.settings.watch_namespace
        held_in = home if operator.leader else await find_rival(kube, home, watched)
        if held_in is None:
            return operator
        await _wait_for_lease(kube, held_in)


async def _wait_for_lease(kube: Kube, namespace: str) -> None:
    """Wait for a Lease to run out, or raise RollcallError as soon as it is renewed.

    Uninstalling takes the leader's permissions away, so it often cannot hand the Lease back.
    """
    path = LEASE.path(namespace, LEASE_NAME)
    if (first := await kube.get(path)) is None:
        return
    log.warning(
        "Waiting up to %d s for the Lease in %s to run out, as it does after uninstalling.",
        math.ceil(max(seconds_left(first, time.time()), 0)),
        namespace,
    )
    while (lease := await kube.get(path)) and is_live(lease, time.time()):
        if renewed_at(lease) != renewed_at(first):
            raise RollcallError(
                "StillRunning",
                f"Rollcall is running in {namespace}, and would put it all back: "
                f"{lease['spec']['holderIdentity']} has just renewed the Lease. "
                "Run `helm uninstall` first, and let its pods stop.",
            )
        await asyncio.sleep(_LEASE_POLL_INTERVAL)


async def check_cluster_is_dead(cluster_uid: str, context: str | None) -> None:
    """Warn if the kubeconfig's cluster has this UID. Raises RollcallError if Rollcall runs there.

    A dead cluster does not answer, and there may be no kubeconfig, so neither is an error.
    """
    is_alive, leases = False, []
    try:
        async with asyncio.timeout(_CLUSTER_CHECK_TIMEOUT), Kube.connect(context=context) as kube:
            system = await kube.get(NAMESPACE.path(name="kube-system"))
            is_alive = system is not None and system["metadata"]["uid"] == cluster_uid
            leases = await find_leases(kube) if is_alive else []
    except (RollcallError, TimeoutError) as error:
        what = "Rollcall is running there" if is_alive else "your kubeconfig points at that cluster"
        log.warning("Could not check whether %s. %s", what, str(error) or "It does not answer.")
    alive = f"The cluster {cluster_uid} is not dead: your kubeconfig points at it"
    if any(is_live(lease, time.time()) for lease in leases):
        raise RollcallError(
            "StillRunning",
            f"{alive}, and Rollcall is running there. Check the UID. To empty this cluster's "
            "services, run `helm uninstall` and then `rollcall cleanup` with no --cluster-uid.",
        )
    if is_alive:
        log.warning("%s. These instances may be taking traffic.", alive)


async def plan_for_annotations(kube: Kube, operator: Operator) -> list[Removal]:
    store = await RecordStore.load(kube, operator.installation.state_namespace)
    records = annotation_records(store, operator.installation.cluster_uid)
    return [
        Removal(2, "delete the record of", str(key), partial(records.remove, key))
        for key in records.known
        if operator.settings.scope.covers(key)
    ]


async def plan_for_cluster(kube: Kube, operator: Operator) -> list[Removal]:
    """Plan the removal of what each output and each source kind has left in Kubernetes.

    Those that are turned off are included, since an earlier run may have had them on.
    """
    settings, removals = operator.settings, []
    for output in OUTPUTS:
        # What is cluster-scoped cannot be the work of an installation for some namespaces.
        for owned in (
            each for each in output.owns if each.namespaced or not settings.watch_namespace
        ):
            selector = owned.label_selector
            found = await _objects_of(output, kube, settings, owned.api, labelSelector=selector)
            verb = f"delete the {owned.api.name}"
            removals += [Removal(3, verb, o.name, partial(kube.delete, o.path)) for o in found]
    for kind in SOURCE_KINDS.values():
        removals += await _plan_for_kind(kube, settings, kind)
    for api in ROUTES.watches:
        removals += await _plan_for_routes(kube, settings, api)
    for name, path, body in await _objects_of(MULTICLUSTER, kube, settings, SERVICE_EXPORT):
        # The standard's conditions do not say whose they are, so they are ours only if this was on.
        if settings.multicluster and (patch := _without_conditions(SERVICE_EXPORT_TYPES, body)):
            clear = partial(kube.patch, f"{path}/status", patch, "json-patch")
            removals.append(Removal(4, "clear our conditions on", f"serviceexport/{name}", clear))
    return removals


async def catalog_of_deleted_sources(kube: Kube, operator: Operator, store: RecordStore) -> Catalog:
    """Return a catalog with no pods, in which every source is being deleted.

    A source that is being deleted can still say Retain. A kind whose predecessor is in charge again
    is out of the catalog's scope, so that what it has published stays.
    """
    kinds = [
        kind
        for kind in SOURCE_KINDS.values()
        if not (kind.predecessor and await controller_is_live(kube, kind.predecessor))
    ]
    names = frozenset(kind.name for kind in kinds)
    catalog = Catalog(Scope(names, operator.settings.scope.namespaces))
    for kind in (each for each in kinds if CLOUD_MAP in each.outputs and not each.predecessor):
        for _, _, body in await _objects(kube, operator.settings, kind.api):
            catalog.put_source(replace(kind.parse(body), deleted=0.0), parse_stored(body))
    recall(catalog, annotation_records(store, operator.installation.cluster_uid))
    return catalog


class _Object(NamedTuple):
    name: str
    """With its namespace, if it has one."""
    path: str
    body: Body


async def _objects(kube: Kube, settings: Settings, api: Kind, **params: str) -> list[_Object]:
    """List a kind in the namespaces that were watched. One with no CRD has no objects."""
    api = await as_served(kube, api)
    if await kube.get(api.path(), limit="1") is None:
        return []
    found = []
    for scope in settings.watch_namespace or [None]:
        for body in (await kube.list(api, scope, **params))[0]:
            namespace, name = body["metadata"].get("namespace"), body["metadata"]["name"]
            shown = f"{namespace}/{name}" if namespace else name
            found.append(_Object(shown, api.path(namespace, name), body))
    return found


async def _objects_of(
    part: SourceKind | Output, kube: Kube, settings: Settings, api: Kind, **params: str
) -> list[_Object]:
    """List a kind. Nobody should need permissions for it if the part that reads it is off."""
    try:
        return await _objects(kube, settings, api, **params)
    except KubeError as error:
        if error.status != 403 or settings.is_on(part):
            raise
        return []


async def _plan_for_routes(kube: Kube, settings: Settings, api: Kind) -> list[Removal]:
    removals = []
    for name, path, body in await _objects_of(ROUTES, kube, settings, api):
        if our_entries(status := body.get("status") or {}):
            patch = [
                {"op": "test", "path": "/status/parents", "value": status["parents"]},
                {"op": "replace", "path": "/status/parents", "value": with_our_entries(status, [])},
            ]
            clear = partial(kube.patch, f"{path}/status", patch, "json-patch")
            removals.append(Removal(4, "clear our status on", f"{api.name.lower()}/{name}", clear))
    return removals


async def _plan_for_kind(kube: Kube, settings: Settings, kind: SourceKind) -> list[Removal]:
    """Plan the removal of our finalizer, and then our status, from each source of a kind."""
    sources = await _objects_of(kind, kube, settings, kind.api)
    handed_back = sources and kind.predecessor and await controller_is_live(kube, kind.predecessor)
    removals = []
    for name, path, body in sources:
        # The finalizer of a predecessor is ours to free only where we took over from it.
        served = settings.is_on(kind) or kind.status.summary in conditions_of(body)
        ours = kind.predecessor is None or (served and not handed_back)
        subject = f"{kind.name}/{name}"
        if ours and (patch := _without_finalizer(kind, body)):
            free = partial(kube.patch, path, patch, "json-patch")
            removals.append(Removal(3, "free the finalizer of", subject, free))
        if patch := _without_our_status(kind, body):
            verb = "clear our conditions on" if kind.status.shared else "clear the status of"
            clear = partial(kube.patch, f"{path}/status", patch, "json-patch")
            removals.append(Removal(4, verb, subject, clear))
    return removals


def _without_finalizer(kind: SourceKind, body: Body) -> list[Body]:
    """Return the JSON patch that removes the kind's finalizer. It is empty if there is none."""
    finalizers = body["metadata"].get("finalizers") or []
    if kind.finalizer not in finalizers:
        return []
    at = f"/metadata/finalizers/{finalizers.index(kind.finalizer)}"
    return [{"op": "test", "path": at, "value": kind.finalizer}, {"op": "remove", "path": at}]


def _without_our_status(kind: SourceKind, body: Body) -> list[Body]:
    """Return the JSON patch that removes our part of a status. It is empty if there is none."""
    status = body.get("status") or {}
    if not kind.status.shared:
        return [{"op": "remove", "path": "/status"}] if status else []
    if kind.condition_types.isdisjoint(conditions_of(body)):
        return []
    return _without_conditions(kind.condition_types | {AVAILABLE}, body)


def _without_conditions(types: set[str], body: Body) -> list[Body]:
    if types.isdisjoint(conditions_of(body)):
        return []
    at, status = "/status/conditions", body["status"]
    unchanged = {"op": "test", "path": at, "value": status["conditions"]}
    if others := beside_others([], types, status).get("conditions"):
        return [unchanged, {"op": "replace", "path": at, "value": others}]
    return [unchanged, {"op": "remove", "path": at}]
