"""Planning the removal of everything that a cluster has published."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from rollcall.clients.aws import AwsError
from rollcall.clients.cloudmap import CloudMap
from rollcall.clients.installation import find_rival
from rollcall.clients.kube import Kube, KubeError
from rollcall.diagnose.cloudmap import Inspector
from rollcall.diagnose.leftovers import controller_is_live
from rollcall.diagnose.survey import Operator, find_operator
from rollcall.model.aws import Attributes, Service
from rollcall.model.bodies import Body, Kind, conditions_of
from rollcall.model.kinds import SOURCE_KINDS
from rollcall.model.outputs import OUTPUTS
from rollcall.model.problems import RollcallError, count_of
from rollcall.model.source_kind import SourceKind
from rollcall.model.sources import APP_MESH, SourceKey
from rollcall.publish.cloudmap.attributes import is_ours, owner_of
from rollcall.publish.cloudmap.lifecycle import created_by
from rollcall.publish.cloudmap.record import ServiceRecord, service_records
from rollcall.publish.conditions import without_our_conditions
from rollcall.publish.last_valid import annotation_records
from rollcall.publish.records import RecordStore
from rollcall.runtime.settings import Settings

log = logging.getLogger(__name__)

_LEFT = "Leaving %s in %s: of namespaces that were not watched, or the App Mesh controller's again."


class Action(NamedTuple):
    """Those of one stage run together, and only if every earlier one has succeeded."""

    stage: int
    verb: str
    subject: str
    run: Callable[[], Awaitable[object]]


async def stopped_operator(kube: Kube, state_namespace: str | None) -> Operator:
    operator = await find_operator(kube, None, state_namespace)
    home, watched = operator.installation.state_namespace, operator.settings.watch_namespace
    if running := home if operator.leader else await find_rival(kube, home, watched):
        message = f"Rollcall is running in {running}, and would put it all back."
        raise RollcallError("StillRunning", f"{message} Run `helm uninstall` first.")
    return operator


async def plan_for_dead_cluster(cloud_map: CloudMap, cluster_uid: str) -> list[Action]:
    """Its records died with it, so every service in the region is searched."""

    async def search(service: Service) -> list[Action]:
        try:
            instances = await cloud_map.instances(service)
        except AwsError as error:
            if error.code != "ServiceNotFound":  # deleted meanwhile, or in a shared namespace
                raise
            return []
        theirs = {each: found for each, found in instances.items() if is_ours(found, cluster_uid)}
        return list(_deregistrations(cloud_map, service, theirs))

    services = await cloud_map.every_service()
    return [action for found in await asyncio.gather(*map(search, services)) for action in found]


async def plan_for_cloud_map(kube: Kube, operator: Operator, cloud_map: CloudMap) -> list[Action]:
    uid = operator.installation.cluster_uid
    store = await RecordStore.load(kube, operator.installation.state_namespace)
    records, inspector = (
        service_records(store, uid, cloud_map.region),
        Inspector(operator, cloud_map),
    )
    handed_back = await controller_is_live(kube)

    def is_removable(found: Attributes) -> bool:
        owner = owner_of(found) or SourceKey("", "", "")
        theirs = not operator.settings.scope.has(owner.namespace) or (
            handed_back and owner.kind == APP_MESH
        )
        return is_ours(found, uid) and not theirs

    async def plan(record: ServiceRecord) -> list[Action]:
        found = await inspector.look(record)
        if found.problem and not await inspector.is_gone(record, found.problem):
            raise RollcallError(*found.problem)
        actions = []
        left = [a for a in found.instances.values() if is_ours(a, uid) and not is_removable(a)]
        if left:
            log.warning(_LEFT, count_of(len(left), "instance"), record.target)
        else:
            forget = partial(records.remove, record.target)
            actions.append(Action(2, "delete the record of", str(record.target), forget))
        if service := found.service:
            ours = {
                i: attributes
                for i, attributes in found.instances.items()
                if is_removable(attributes)
            }
            actions += _deregistrations(cloud_map, service, ours)
            emptied = len(ours) == len(found.instances) and not (
                record.retained_by or (handed_back and record.app_mesh_uids)
            )
            if emptied and created_by(await cloud_map.describe(service), uid, record):
                actions.append(
                    Action(
                        1, "delete the service", str(service), partial(_delete, cloud_map, service)
                    )
                )
        return actions

    return [
        each for found in await asyncio.gather(*map(plan, records.known.values())) for each in found
    ]


async def plan_for_annotations(kube: Kube, operator: Operator) -> list[Action]:
    store = await RecordStore.load(kube, operator.installation.state_namespace)
    records = annotation_records(store, operator.installation.cluster_uid)
    return [
        Action(2, "delete the record of", str(key), partial(records.remove, key))
        for key in records.known
        if operator.settings.scope.covers(key)
    ]


async def plan_for_cluster(kube: Kube, operator: Operator) -> list[Action]:
    """Plan the removal of what each output and each source kind has left in Kubernetes.

    Those that are turned off are included, since an earlier run may have had them on.
    """
    settings, actions = operator.settings, []
    for output in OUTPUTS:
        # What is cluster-scoped cannot be the work of an installation for some namespaces.
        if (owned := output.owns) and (owned.namespaced or not settings.watch_namespace):
            found = await _objects(kube, settings, owned.api, labelSelector=owned.label_selector)
            verb = f"delete the {owned.api.name}"
            actions += [Action(3, verb, o.name, partial(kube.delete, o.path)) for o in found]
    for kind in SOURCE_KINDS.values():
        actions += await _plan_for_kind(kube, settings, kind)
    return actions


class _Object(NamedTuple):
    name: str
    """With its namespace, if it has one."""
    path: str
    body: Body


async def _objects(kube: Kube, settings: Settings, api: Kind, **params: str) -> list[_Object]:
    """List a kind in the namespaces that were watched. One with no CRD has no objects."""
    if await kube.get(api.path(), limit="1") is None:
        return []
    found = []
    for scope in settings.watch_namespace or [None]:
        for body in (await kube.list(api, scope, **params))[0]:
            namespace, name = body["metadata"].get("namespace"), body["metadata"]["name"]
            shown = f"{namespace}/{name}" if namespace else name
            found.append(_Object(shown, api.path(namespace, name), body))
    return found


async def _plan_for_kind(kube: Kube, settings: Settings, kind: SourceKind) -> list[Action]:
    """Plan the removal of our finalizer, and then our status, from each source of a kind."""
    try:
        sources = await _objects(kube, settings, kind.api)
    except KubeError as error:
        if error.status != 403 or settings.is_on(kind):
            raise
        return []  # nobody should need permissions for a kind that they do not use
    handed_back = sources and kind.predecessor and await controller_is_live(kube, kind.predecessor)
    actions = []
    for name, path, body in sources:
        # The finalizer of a predecessor is ours to free only where we took over from it.
        served = settings.is_on(kind) or kind.status.summary in conditions_of(body)
        ours = kind.predecessor is None or (served and not handed_back)
        subject = f"{kind.name}/{name}"
        if ours and (patch := _without_finalizer(kind, body)):
            free = partial(kube.patch, path, patch, "json-patch")
            actions.append(Action(3, "free the finalizer of", subject, free))
        if patch := _without_our_status(kind, body):
            verb = "clear our conditions on" if kind.status.shared else "clear the status of"
            clear = partial(kube.patch, f"{path}/status", patch, "json-patch")
            actions.append(Action(4, verb, subject, clear))
    return actions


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
    at = "/status/conditions"
    unchanged = {"op": "test", "path": at, "value": status["conditions"]}
    if others := without_our_conditions(kind, status).get("conditions"):
        return [unchanged, {"op": "replace", "path": at, "value": others}]
    return [unchanged, {"op": "remove", "path": at}]


def _deregistrations(
    cloud_map: CloudMap, service: Service, doomed: Mapping[str, Attributes]
) -> Iterator[Action]:
    async def deregister(instance_id: str) -> None:
        async def proceed() -> None:
            # The plan may have waited long for its answer, and IDs are reused.
            found = await cloud_map.instance(service, instance_id)
            if not found.items() <= doomed[instance_id].items():
                raise RollcallError("Changed", "it has changed since the plan was made.")

        await cloud_map.deregister(service, instance_id, proceed)

    return (
        Action(0, "deregister", f"{each} from {service}", partial(deregister, each))
        for each in doomed
    )


async def _delete(cloud_map: CloudMap, service: Service) -> None:
    """Just after its last deregistration, a service can still be "in use"."""
    for pause in (1, 2, 4, 8, 15):
        try:
            return await cloud_map.delete_service(service)
        except AwsError as error:
            if error.code != "ResourceInUse":
                raise
        await asyncio.sleep(pause)
    return await cloud_map.delete_service(service)
