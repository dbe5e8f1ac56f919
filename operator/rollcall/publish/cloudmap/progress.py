"""How each instance stands for each source, and those added up one instance at a time. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple, TypeVar

from rollcall.model.cloudmap import POD_NAME, Target
from rollcall.model.problems import Problem, some_of
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap.actions import Step
from rollcall.publish.cloudmap.bindings import BoundSource, Role
from rollcall.publish.cloudmap.desired import DesiredInstance, DesiredService
from rollcall.publish.cloudmap.ownership import unclaimed
from rollcall.publish.cloudmap.schedule import Schedule
from rollcall.publish.cloudmap.state import InstanceState, ServiceState
from rollcall.runtime.sorted_list import SortedList

T = TypeVar("T")


class InstanceStatus(NamedTuple):
    """One instance, as it concerns one source."""

    registered: bool = False
    podless: bool = False
    """It is registered, for a machine or a load balancer."""
    pending: bool = False
    held: bool = False
    unplaced: bool = False
    """A pod whose withdrawal is held has no instance here, and cannot be given one."""
    clash: bool = False
    unclaimed: bool = False
    error: Problem | None = None
    pod_problem: Problem | None = None
    shared_with: SourceKey | None = None
    dropped_labels: tuple[str, ...] = ()
    gates: Mapping[str, Problem] = MappingProxyType({})
    """By UID, how each registrable pod with a closed readiness gate stands."""

    @property
    def unconfirmed(self) -> bool:
        return self.pending or self.held


_UNCONCERNED = InstanceStatus()
_IN_ORDER = InstanceStatus(registered=True)

InstanceStatuses = Mapping[SourceKey, Mapping[str, InstanceStatus]]
"""By source, and then by instance ID."""


@dataclass(slots=True)
class SourceProgress:
    """The sum of one source's instance statuses."""

    registered: int = 0
    podless: int = 0
    pending: int = 0
    held: int = 0
    unconfirmed: int = 0
    unplaced: int = 0
    clashes: SortedList[str] = field(default_factory=SortedList)
    unclaimed: SortedList[str] = field(default_factory=SortedList)
    errors: SortedList[tuple[str, Problem]] = field(default_factory=SortedList)
    pod_problems: SortedList[Problem] = field(default_factory=SortedList)
    shared_with: Counter[SourceKey] = field(default_factory=Counter)
    dropped_labels: Counter[str] = field(default_factory=Counter)

    @property
    def error(self) -> Problem | None:
        return self.errors[0][1] if self.errors else next(iter(self.pod_problems), None)

    def count(self, instance_id: str, status: InstanceStatus, sign: int) -> None:
        """Add an instance, or with a `sign` of -1, take it out."""
        self.registered += sign * status.registered
        self.podless += sign * status.podless
        self.pending += sign * status.pending
        self.held += sign * status.held
        self.unconfirmed += sign * status.unconfirmed
        self.unplaced += sign * status.unplaced
        file = SortedList.add if sign > 0 else SortedList.discard
        if status.clash:
            file(self.clashes, instance_id)
        if status.unclaimed:
            file(self.unclaimed, instance_id)
        if status.error:
            file(self.errors, (instance_id, status.error))
        if status.pod_problem:
            file(self.pod_problems, status.pod_problem)
        if status.shared_with:
            _adjust(self.shared_with, status.shared_with, sign)
        for label in status.dropped_labels:
            _adjust(self.dropped_labels, label, sign)


class Progress:
    """How far each of a service's sources has got. It lasts as long as the service's schedule."""

    def __init__(self) -> None:
        self._sources: defaultdict[SourceKey, SourceProgress] = defaultdict(SourceProgress)
        self._instances: dict[str, tuple[tuple[SourceKey, InstanceStatus], ...]] = {}

    def of(self, source: SourceKey) -> SourceProgress:
        return self._sources.get(source) or SourceProgress()

    def update(
        self,
        ids: Iterable[str],
        desired: DesiredService,
        state: ServiceState,
        schedule: Schedule,
        now: float,
    ) -> InstanceStatuses:
        """Count these instances again. Returns their statuses for each source, past or present."""
        updated: defaultdict[SourceKey, dict[str, InstanceStatus]] = defaultdict(dict)
        for instance_id in ids if state.is_listed else ():
            for source, status in self._instances.pop(instance_id, ()):
                self._sources[source].count(instance_id, status, -1)
                updated[source][instance_id] = _UNCONCERNED
            step = schedule.steps.get(instance_id)
            if statuses := _statuses_of(instance_id, desired, state, step, now):
                self._instances[instance_id] = tuple(statuses.items())
            for source, status in statuses.items():
                self._sources[source].count(instance_id, status, +1)
                updated[source][instance_id] = status
        return dict(updated)


def clash(target: Target, ids: list[str]) -> Problem:
    return Problem(
        "InstanceClash",
        f"{target} has instances that are not this cluster's under the IDs {some_of(ids)}. "
        "Rollcall leaves them alone; deregister them if they are stale. To take over those that "
        "have no owner, such as external-dns's, set awsCloudMap.adopt or "
        "rollcall.dev/cloud-map-adopt.",
    )


def _adjust(counter: Counter[T], item: T, sign: int) -> None:
    counter[item] += sign
    if not counter[item]:
        del counter[item]


def _statuses_of(
    instance_id: str, desired: DesiredService, state: ServiceState, step: Step | None, now: float
) -> dict[SourceKey, InstanceStatus]:
    """An instance's status for each source that wants it, owns it or might adopt it."""
    assert state.service
    instance = state.instance(instance_id)
    wanted: dict[SourceKey, list[DesiredInstance]] = {
        owner: [] for owner in instance.owners() if owner in desired.sources
    }
    for each in desired.rivals_for(instance_id):
        if each.role is not Role.FROZEN and each.applies(state.service, now):
            wanted.setdefault(each.source.key, []).append(each)
    statuses = {
        key: _status_for(desired.sources[key], pods, instance_id, state, step, now)
        for key, pods in wanted.items()
    }
    if instance.observed and instance.is_foreign:
        for source in desired.inheritors:
            if unclaimed(source, {instance_id: instance.observed.attributes}):
                status = statuses.get(source.key, _UNCONCERNED)
                statuses[source.key] = status._replace(unclaimed=True)
    return statuses


def _status_for(
    source: BoundSource,
    wanted: Sequence[DesiredInstance],
    instance_id: str,
    state: ServiceState,
    step: Step | None,
    now: float,
) -> InstanceStatus:
    instance = state.instance(instance_id)
    found = None if instance.is_foreign else instance.observed
    pending, error = _is_pending(instance, state, step), _instance_error(instance, state)
    held = not instance.is_foreign and any(each.is_held(now) for each in wanted)
    described = [each.description for each in wanted if each.description]
    status = InstanceStatus(
        registered=found is not None,
        podless=found is not None and POD_NAME not in found.attributes,
        pending=pending,
        held=held and found is not None,
        unplaced=held and found is None,
        clash=instance.is_foreign and bool(described),
        error=error,
        pod_problem=min((each.problem for each in wanted if each.problem), default=None),
        shared_with=found.owner if found and found.owner != source.key else None,
        dropped_labels=tuple(label for each in described for label in each.dropped),
        gates={
            each.member.pod.uid: each.problem
            or error
            or _gate(instance_id, state, source.target, pending=pending)
            for each in wanted
            if each.member.registrable and each.member.pod.closed_gates
        },
    )
    return _IN_ORDER if status == _IN_ORDER else status  # most are, and can share one record


def _is_pending(instance: InstanceState, state: ServiceState, step: Step | None) -> bool:
    """Whether a write is needed or under way, or Cloud Map has yet to show what it was told."""
    if (step and step.action) or instance.operation or instance.uncertain or instance.report:
        return True
    has_health = state.service is not None and state.service.custom_health
    return bool(has_health and step and instance.health is None and instance.observed)


def _instance_error(instance: InstanceState, state: ServiceState) -> Problem | None:
    if instance.retry:
        return instance.retry.problem
    return state.health_problem if instance.report else None


def _gate(instance_id: str, state: ServiceState, target: Target, *, pending: bool) -> Problem:
    instance = state.instance(instance_id)
    if instance.is_foreign:
        return clash(target, [instance_id])
    if instance.observed and not pending:
        return Problem("Registered", f"Cloud Map has confirmed {instance_id}.")
    unsaved = None if state.records else state.retries.get(target)
    waiting = Problem("Syncing", f"Waiting for Cloud Map to confirm {instance_id} in {target}.")
    return (unsaved and unsaved.problem) or waiting
