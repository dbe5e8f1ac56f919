"""Comparing the catalog with Cloud Map, by running the operator's controller with no writes."""

import asyncio
import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import replace
from typing import NamedTuple

from rollcall.catalog.status import StatusStore
from rollcall.catalog.store import Catalog
from rollcall.clients.aws import Aws
from rollcall.clients.aws_login import find_region
from rollcall.clients.cloudmap import CloudMap
from rollcall.diagnose.overview import paused_reason
from rollcall.diagnose.survey import Operator, Survey, Unchecked
from rollcall.model.aws import Attributes, health_status
from rollcall.model.bodies import CLOUD_MAP_IMPORT, ENDPOINT_SLICE
from rollcall.model.cloudmap import POD_NAME, Target
from rollcall.model.outputs import CLOUD_MAP
from rollcall.model.problems import Problem, RollcallError, some_of
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap import actions, attributes
from rollcall.publish.cloudmap.actions import Action, Event, Slot, Step
from rollcall.publish.cloudmap.bindings import Role
from rollcall.publish.cloudmap.config import ControllerConfig
from rollcall.publish.cloudmap.controller import CloudMapController
from rollcall.publish.cloudmap.desired import DesiredService
from rollcall.publish.cloudmap.executor import Executor
from rollcall.publish.cloudmap.ownership import unclaimed
from rollcall.publish.cloudmap.record import ServiceRecords, service_records
from rollcall.publish.cloudmap.schedule import Schedule
from rollcall.publish.cloudmap.state import ServiceKey, ServiceState
from rollcall.publish.cloudmap.status import failed_call
from rollcall.runtime.pacing import now
from rollcall.runtime.rates import DEFAULT_RATES

_READS = (
    actions.Resolve
    | actions.FindService
    | actions.ListInstances
    | actions.ReadHealth
    | actions.ReadCrd
)


class Difference(NamedTuple):
    service: str
    instance: str
    kind: str
    detail: str


class Inspection(NamedTuple):
    """One service as a new leader would find it, and what that leader would then do."""

    state: ServiceState
    desired: DesiredService
    plan: Schedule

    @property
    def target(self) -> Target:
        """The service's name for people, which is by its namespace's name if any source's is."""
        return min(self.state.aliases - {self.state.key}, default=self.state.key)

    @property
    def problem(self) -> Problem | None:
        """Why the service could not be read in full, or that its namespace is missing."""
        state = self.state
        if state.is_listed:
            describe = state.retries.get(actions.Describe)
            return state.health_problem or (describe.problem if describe else None)
        if state.namespace and state.missing_at is not None:
            return None
        vanished = Problem("CloudMapError", f"{self.target} went missing while it was being read.")
        return failed_call(state) or vanished

    @property
    def protected(self) -> Set[str]:
        """The IDs of the instances that protection keeps."""
        return self.plan.displacements.kept_by_protection()

    @property
    def instances(self) -> dict[str, Attributes]:
        found = ((i, instance.observed) for i, instance in self.state.instances.items())
        return {instance_id: each.attributes for instance_id, each in found if each}


class _ReadOnlyExecutor(Executor):
    """Makes each planned read once, imagines that records are saved, and does nothing else."""

    def __init__(self, cloud_map: CloudMap) -> None:
        super().__init__(cloud_map)
        self._made: set[tuple[ServiceKey, Slot]] = set()
        self._next: dict[tuple[ServiceKey, Slot], Action] = {}
        self._results: dict[ServiceKey, list[Event]] = {}

    def sync(
        self, key: ServiceKey, due: Mapping[Slot, Step], only: Iterable[Slot] | None = None
    ) -> None:
        for slot, step in due.items():
            needed = isinstance(step.action, actions.Describe) and not step.routine
            is_read = (needed or isinstance(step.action, _READS)) and (key, slot) not in self._made
            if step.action and (is_read or isinstance(step.action, actions.SaveRecord)):
                self._next[key, slot] = step.action

    def take_events(self, key: ServiceKey) -> list[Event]:
        return self._results.pop(key, [])

    def is_busy(self, key: ServiceKey) -> bool:
        return True  # so that the controller forgets no service

    async def run_planned(self) -> bool:
        """Run what has been planned since the last time, and return whether there was any."""
        calls, self._next = self._next, {}
        self._made.update(calls)
        await asyncio.gather(*(self._run_one(key, action) for (key, _), action in calls.items()))
        return bool(calls)

    async def _run_one(self, key: ServiceKey, action: Action) -> None:
        sent = actions.Sent(action, now())
        imagined = isinstance(action, actions.SaveRecord)
        outcome = actions.Succeeded(action) if imagined else await self.run_now(action)
        self._results.setdefault(key, []).extend([sent, outcome])


@contextlib.contextmanager
def cloud_map_of(region: str | None) -> Iterator[CloudMap]:
    """Connect in the operator's region, with the credentials of whoever runs the command."""
    with contextlib.closing(Aws(region or find_region(), DEFAULT_RATES)) as aws:
        yield CloudMap(aws)


@contextlib.contextmanager
def cloud_map_for(survey: Survey) -> Iterator[CloudMap]:
    """Connect, unless the survey lacks something that the operator's plans go by."""
    reads_slices = any(entry.source.reads_slices for entry in survey.catalog.entries.values())
    unneeded = [CLOUD_MAP_IMPORT] if reads_slices else [CLOUD_MAP_IMPORT, ENDPOINT_SLICE]
    needed = (why for kind, why in survey.forbidden.items() if kind not in unneeded)
    if why := survey.operator.hidden or next(needed, None):
        raise RollcallError("CannotCompare", f"Comparing takes the operator's view. {why}")
    if not survey.operator.settings.cloud_map:
        raise RollcallError("CannotCompare", str(CLOUD_MAP.off_message))
    with cloud_map_of(survey.operator.region) as cloud_map:
        yield cloud_map


def config_of(operator: Operator, catalog: Catalog) -> ControllerConfig:
    return ControllerConfig(operator.settings, operator.installation, catalog.scope)


def with_own_credentials(error: RollcallError) -> str:
    """Word an error in reading Cloud Map, so that it is not taken for the operator's."""
    if error.problem.reason == "CannotCompare":
        return str(error)
    if error.problem.reason == "NoCredentials":
        return "You have no valid AWS credentials here; try `aws sts get-caller-identity`."
    return f"With your own AWS set-up, not the operator's: {error}"


async def inspect(
    catalog: Catalog,
    config: ControllerConfig,
    cloud_map: CloudMap,
    records: ServiceRecords,
    sources: Set[SourceKey] | None = None,
) -> list[Inspection]:
    """Read the services of these sources, or every service, and plan each."""
    # A hold that has only just begun here may have ended long ago in the operator.
    config = config._replace(settings=replace(config.settings, node_loss_delay=0))
    executor = _ReadOnlyExecutor(cloud_map)
    controller = CloudMapController(
        catalog, config, executor, records.known.values(), StatusStore()
    )
    controller.start()
    keys: set[ServiceKey] = set()
    chosen = set(catalog.entries) if sources is None else sources
    while True:
        for _ in range(2):  # since a service that a source is leaving waits for its new one
            keys.update(key for each in chosen for key in controller.statuses.services_of(each))
            keys.update(controller.services if sources is None else ())
            for key in sorted(keys):
                controller.reconcile(key)
        if not await executor.run_planned():
            break
    views = {key: controller.views[key] for key in keys}
    found = (Inspection(controller.services[k], v.desired, v.schedule) for k, v in views.items())
    return sorted((each for each in found if each.state.aliases), key=lambda each: each.target)


async def compare(
    survey: Survey, cloud_map: CloudMap, only: Set[SourceKey] | None = None
) -> list[Inspection]:
    """Inspect each service that a source in the survey's scope, or one of `only`, is bound to."""
    operator, catalog = survey.operator, survey.catalog
    records = service_records(survey.store, operator.installation.cluster_uid, cloud_map.region)
    if only is None:
        recorded = (key for record in records.known.values() for key in record.sources)
        only = {*catalog.entries, *filter(catalog.scope.covers, recorded)}
    config = config_of(operator, catalog)
    return await inspect(catalog, config, cloud_map, records, only)


def uncompared(survey: Survey) -> list[Unchecked]:
    """Return what a comparison leaves out, such as the wishes of sources that are refused."""
    operator, found = survey.operator, list(survey.gaps)
    config = config_of(operator, survey.catalog)
    for source in (entry.source for entry in survey.sources()):
        if not (source.cloud_map or source.cloud_map_invalid):
            continue
        if paused := paused_reason(source):
            found.append(Unchecked(str(source.key), f"It is paused. {paused}"))
        elif source.deleted is None and (error := source.spec_warning or config.error_of(source)):
            found.append(Unchecked(str(source.key), error.message))
    return found


def differences_of(inspection: Inspection) -> list[Difference]:
    name = str(inspection.target)
    return [Difference(name, *each) for each in _differences(inspection)]


def _differences(inspection: Inspection) -> Iterable[tuple[str, str, str]]:
    (state, desired, plan), protected = inspection, inspection.protected
    if desired.specs and state.missing_at is not None:
        yield "", "missing", f"the {'service' if state.namespace else 'namespace'} does not exist"
    if desired.specs and desired.problem:
        yield "", "missing", desired.problem.message
    # The operator may know an older source, with another TTL, that is outside this survey.
    scope = state.config.settings.scope
    unseen = any(e.role is Role.UNKNOWN and scope.covers(e.key) for e in desired.sources.values())
    if actions.UpdateTtl in plan.steps and not unseen:
        yield "", "ttl", f"is {state.ttl}, and should be {desired.ttl}"
    for instance_id in sorted({*desired.instances, *state.instances}):
        wanted = desired.rivals_for(instance_id)
        yield from ((instance_id, "missing", e.problem.message) for e in wanted if e.problem)
        if found := _of_instance(instance_id, inspection, is_protected=instance_id in protected):
            yield instance_id, *found


def _of_instance(
    instance_id: str, inspection: Inspection, *, is_protected: bool
) -> tuple[str, str] | None:
    state, desired, plan = inspection
    wanted, instance = desired.instances.get(instance_id, ()), state.instance(instance_id)
    there = instance.observed.attributes if instance.observed else {}
    if instance.is_foreign and any(each.description for each in wanted):
        return "clash", "someone else's instance has this ID"
    if instance.is_foreign and any(unclaimed(s, {instance_id: there}) for s in desired.inheritors):
        return "unclaimed", "it has these App Mesh names, and matches no pod here"
    if (step := plan.steps.get(instance_id)) and step.action:
        return _describe(step.action, there)
    if is_protected:
        return "protected", _subject(there)
    if plan.displacements.is_kept(instance_id):
        return "stale", f"{_subject(there)}, which stays until its successor is registered"
    is_held = there and any(each.held_until == math.inf for each in wanted)
    return ("held", "its Node is lost, but so are most") if is_held else None


def _subject(found: Attributes) -> str:
    return f"pod {found[POD_NAME]}" if POD_NAME in found else "no pod"


def _describe(action: Action, there: Attributes) -> tuple[str, str]:
    match action:
        case actions.Register(attributes=wanted) if not there:
            return "missing", _subject(wanted)
        case actions.Register(attributes=wanted):
            keys = (wanted.keys() | there.keys()) - {attributes.INITIAL_HEALTH}
            return "outdated", some_of(sorted(k for k in keys if wanted.get(k) != there.get(k)))
        case actions.SetHealth(healthy=healthy):
            return "health", f"should be {health_status(healthy)}"
    return "stale", _subject(there)
