"""Planning the removal of what a cluster has published in Cloud Map."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping
from functools import partial

from rollcall.clients.aws import AwsError
from rollcall.clients.cloudmap import CloudMap
from rollcall.clients.installation import Installation
from rollcall.clients.kube import Kube
from rollcall.diagnose.cleanup import Removal, catalog_of_deleted_sources
from rollcall.diagnose.cloudmap import Inspection, cloud_map_of, config_of, inspect
from rollcall.diagnose.survey import Operator
from rollcall.model.aws import Service
from rollcall.model.problems import RollcallError, count_of
from rollcall.model.sources import APP_MESH
from rollcall.publish.cloudmap import actions
from rollcall.publish.cloudmap.executor import Executor
from rollcall.publish.cloudmap.ownership import Precondition, identify
from rollcall.publish.cloudmap.plan import may_delete
from rollcall.publish.cloudmap.record import ServiceRecords, recorded_regions, service_records
from rollcall.publish.records.store import RecordStore

log = logging.getLogger(__name__)

_LEFT = "Leaving %s in %s: of namespaces that were not watched, or the App Mesh controller's again."
_NO_NAMESPACES = (
    "Taking %s to be gone, since these credentials see no Cloud Map namespace at all. If they are "
    "not for the account of %s, answer no."
)


async def plan_for_cloud_map(
    kube: Kube, operator: Operator, connections: contextlib.ExitStack
) -> list[Removal]:
    """Plan what the operator would do if every source were deleted, and then drop the records."""
    uid = operator.installation.cluster_uid
    store = await RecordStore.load(kube, operator.installation.state_namespace)
    # After a last run with --no-cloud-map, only the records tell where anything was published.
    regions = [operator.region] if operator.region else sorted(recorded_regions(store, uid))
    catalog = await catalog_of_deleted_sources(kube, operator, store)
    config = config_of(operator, catalog)
    removals = []
    for region in regions:
        cloud_map = connections.enter_context(cloud_map_of(region))
        records = service_records(store, uid, region)
        found = await inspect(catalog, config, cloud_map, records)
        for each in await asyncio.gather(*(_plan_service(i, cloud_map, records) for i in found)):
            removals += each
    return removals


async def plan_for_dead_cluster(cloud_map: CloudMap, cluster_uid: str) -> list[Removal]:
    """Search every service in the region, since the cluster's records died with it."""
    dead, executor = Installation(cluster_uid, "", ""), Executor(cloud_map)

    async def search(service: Service) -> list[Removal]:
        try:
            instances = await cloud_map.instances(service)
        except AwsError as error:
            if error.code != "ServiceNotFound":  # deleted meanwhile, or in a shared namespace
                raise
            return []
        theirs = [i for i, attributes in instances.items() if identify(attributes, dead).ours]
        if theirs:
            service = await _with_namespace(service, namespaces, cloud_map)
        return [
            _deregistration(actions.Deregister(service, i, Precondition(dead, None)), executor)
            for i in theirs
        ]

    try:
        namespaces = {each.id: each.name for each in await cloud_map.namespaces()}
    except AwsError as error:
        log.warning("Naming Cloud Map namespaces by their IDs. %s", error)
        namespaces = {}
    services = await cloud_map.every_service()
    return [each for found in await asyncio.gather(*map(search, services)) for each in found]


async def _with_namespace(
    service: Service, namespaces: Mapping[str, str], cloud_map: CloudMap
) -> Service:
    """Add the name of a service's namespace. It is only for the plan's reader, so it may fail."""
    try:
        namespace_id = await cloud_map.namespace_id_of(service)
    except AwsError as error:
        log.warning("Cannot tell which namespace %s is in. %s", service, error)
        return service
    return service._replace(namespace=namespaces.get(namespace_id, namespace_id))


async def _plan_service(
    inspection: Inspection, cloud_map: CloudMap, records: ServiceRecords
) -> list[Removal]:
    state, desired, plan = inspection
    executor = Executor(cloud_map)
    _check_readable(inspection)
    planned = (step.action for step in plan.steps.values())
    deregistrations = {
        each.instance_id: each for each in planned if isinstance(each, actions.Deregister)
    }
    removals = [_deregistration(each, executor) for each in deregistrations.values()]

    ours = [i for i, each in state.instances.items() if each.observed and each.observed.ours]
    if left := len(set(ours) - deregistrations.keys()):
        log.warning(_LEFT, count_of(left, "instance"), inspection.target)
        return removals
    for target in sorted(state.aliases & records.known.keys()):
        forget = partial(records.remove, target)
        removals.append(Removal(2, "delete the record of", str(target), forget))

    # The App Mesh controller may have created the service, and will want it now that it is back.
    handed_back = state.app_mesh_uids and APP_MESH not in state.config.scope.kinds
    if (service := state.service) and not handed_back:
        creator = state.creator or (await cloud_map.describe(service)).creator
        if may_delete(desired, state, creator, deregistrations.keys()):
            delete = partial(_delete, service, executor)
            removals.append(Removal(1, "delete the service", str(service), delete))
    return removals


def _check_readable(inspection: Inspection) -> None:
    """Raise RollcallError unless the service has been read, or is gone."""
    state = inspection.state
    if state.is_listed:
        return
    if state.visible_accounts == frozenset():
        log.warning(_NO_NAMESPACES, inspection.target, state.namespace_arn)
    elif inspection.problem and (state.missing_at is None or state.is_out_of_sight):
        raise RollcallError(*inspection.problem)


def _deregistration(action: actions.Deregister, executor: Executor) -> Removal:
    subject = f"{action.instance_id} from {action.service}"
    return Removal(0, "deregister", subject, partial(_run, action, executor, "InstanceNotFound"))


async def _delete(service: Service, executor: Executor) -> None:
    """Delete a service, which can still be "in use" just after its last deregistration."""
    delete = partial(_run, actions.DeleteService(service), executor, "ServiceNotFound")
    for pause in (1, 2, 4, 8, 15):
        try:
            await delete()
        except AwsError as error:
            if error.code != "ResourceInUse":
                raise
            await asyncio.sleep(pause)
        else:
            return
    await delete()


async def _run(action: actions.Action, executor: Executor, already_done: str) -> None:
    """Run an action, and raise its error unless that has the code `already_done`."""
    match await executor.run_now(action):
        case actions.Succeeded():
            return
        case actions.Failed(_, error) | actions.OutcomeUnknown(_, error):
            if actions.code_of(error) == already_done:
                return
            raise error
    # The plan may have waited long for its answer, and IDs are reused.
    raise RollcallError("Changed", "it has changed since the plan was made.")
