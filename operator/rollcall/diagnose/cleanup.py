"""Planning the removal of everything that a cluster has published."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from rollcall.clients.aws import AwsError
from rollcall.clients.cloudmap import CloudMap
from rollcall.clients.installation import find_rival
from rollcall.clients.kube import Kube
from rollcall.diagnose.cloudmap import Inspector
from rollcall.diagnose.leftovers import controller_is_live
from rollcall.diagnose.survey import Operator, find_operator
from rollcall.model import bodies
from rollcall.model.aws import Attributes, Service
from rollcall.model.bodies import Body, Kind
from rollcall.model.problems import RollcallError, count_of
from rollcall.model.services import SERVICES
from rollcall.model.slices import MANAGED_BY, MANAGER
from rollcall.model.sources import APP_MESH, SourceKey
from rollcall.model.virtualnodes import VIRTUAL_NODES
from rollcall.publish.cloudmap.attributes import is_ours, owner_of
from rollcall.publish.cloudmap.lifecycle import created_by
from rollcall.publish.cloudmap.record import ServiceRecord, service_records
from rollcall.publish.conditions import without_our_conditions
from rollcall.publish.last_valid import annotation_records
from rollcall.publish.records import RecordStore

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
    namespaces = operator.settings.watch_namespace

    async def each(
        kind: Kind, *, namespaced: bool = True, **params: str
    ) -> list[tuple[str, str, Body]]:
        if await kube.get(kind.path(), limit="1") is None:  # its CRD has been deleted already
            return []
        scopes = namespaces if namespaced and namespaces else [None]
        listed = [body for scope in scopes for body in (await kube.list(kind, scope, **params))[0]]
        names = [
            (body["metadata"].get("namespace"), body["metadata"]["name"], body) for body in listed
        ]
        return [
            (f"{ns}/{name}" if ns else name, kind.path(ns, name), body) for ns, name, body in names
        ]

    slices = await each(bodies.ENDPOINT_SLICE, labelSelector=f"{MANAGED_BY}={MANAGER}")
    tables = [] if namespaces else await each(bodies.LOCAL_INSTANCES, namespaced=False)
    return [
        *(
            Action(3, "delete the EndpointSlice", name, partial(kube.delete, path))
            for name, path, _ in slices
        ),
        *(
            Action(3, "delete the LocalInstances", name, partial(kube.delete, path))
            for name, path, _ in tables
        ),
        *_releases(kube, await each(bodies.VIRTUAL_NODE)),
        *_retractions(kube, await each(bodies.SERVICE)),
    ]


def _releases(kube: Kube, nodes: Iterable[tuple[str, str, Body]]) -> Iterator[Action]:
    for name, path, body in nodes:
        finalizers = body["metadata"].get("finalizers") or []
        if (ours := VIRTUAL_NODES.finalizer) in finalizers:
            at = f"/metadata/finalizers/{finalizers.index(ours)}"
            patch = [{"op": "test", "path": at, "value": ours}, {"op": "remove", "path": at}]
            yield Action(
                3, "free the finalizer of", name, partial(kube.patch, path, patch, "json-patch")
            )
        if body.get("status"):
            yield Action(
                3,
                "clear the status of",
                name,
                partial(kube.patch, f"{path}/status", {"status": None}),
            )


def _retractions(kube: Kube, services: Iterable[tuple[str, str, Body]]) -> Iterator[Action]:
    for name, path, body in services:
        if (status := without_our_conditions(SERVICES, body["status"])) != body["status"]:
            patch: Mapping[str, Body] = {
                "metadata": {"resourceVersion": body["metadata"]["resourceVersion"]},
                "status": {"conditions": status.get("conditions")},
            }
            yield Action(
                3, "clear our conditions on", name, partial(kube.patch, f"{path}/status", patch)
            )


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
