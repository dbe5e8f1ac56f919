"""How far each source has got in one service, and how that is put to its user. No I/O."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rollcall.catalog.status import Condition
from rollcall.catalog.store import Catalog, Entry
from rollcall.model.bodies import Body, conditions_of, is_true
from rollcall.model.cloudmap import Target
from rollcall.model.conditions import CLOUD_MAP_SYNCED
from rollcall.model.members import PodState
from rollcall.model.problems import Problem, count_of, some_of
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap import actions
from rollcall.publish.cloudmap.bindings import BoundSource, Role
from rollcall.publish.cloudmap.desired import DesiredInstance, DesiredService
from rollcall.publish.cloudmap.ownership import unclaimed
from rollcall.publish.cloudmap.plan import Plan, ttl_differs, why_not_created
from rollcall.publish.cloudmap.state import InstanceState, ServiceState

# While one of these fails, the service's instances cannot be kept right. The other calls are
# housekeeping, whose failure is only logged.
_ESSENTIAL = actions.Resolve | actions.FindService | actions.CreateService | actions.ListInstances
_ABSENT = InstanceState()


class SourceStatus(NamedTuple):
    """One source in one service, at one moment."""

    revision: int
    """That of the source's catalog entry, when this was worked out."""
    target: Target
    role: Role
    condition: Condition
    """What CloudMapSynced should be, if this were the source's only service."""
    error: Problem | None
    confirmed: bool
    """Cloud Map has every pod of the source, so a service that it is leaving may be emptied."""
    unconfirmed: frozenset[str] | None
    """The IDs of its instances that are still to change. None until the service is listed."""
    gates: Mapping[str, Problem]
    """By UID, how each registrable pod with a closed readiness gate stands."""

    def gate(self, uid: str) -> Problem:
        return self.gates.get(uid) or self.error or Problem("Pending", f"Looking at {self.target}.")


@dataclass
class _Progress:
    """The sets hold instance IDs."""

    registered: set[str] = field(default_factory=set)
    pending: set[str] = field(default_factory=set)
    clashes: set[str] = field(default_factory=set)
    held: set[str] = field(default_factory=set)
    unplaced: bool = False
    """A pod whose withdrawal is held has no instance here, and cannot be given one."""
    errors: dict[str, Problem] = field(default_factory=dict)
    pod_problems: list[Problem] = field(default_factory=list)
    shared_with: set[SourceKey] = field(default_factory=set)
    dropped_labels: set[str] = field(default_factory=set)
    gates: dict[str, Problem] = field(default_factory=dict)

    @property
    def error(self) -> Problem | None:
        return (
            self.errors[min(self.errors)] if self.errors else min(self.pod_problems, default=None)
        )


def status_of(
    desired: DesiredService, state: ServiceState, plan: Plan, catalog: Catalog, now: float
) -> dict[SourceKey, SourceStatus]:
    """The status of each source that is bound to the service."""
    progress = {key: _Progress() for key in desired.sources}
    if state.is_listed:
        for instance_id in desired.instances.keys() | state.instances.keys():
            _count(instance_id, progress, desired, state, plan, now)
    service_error = error_of(desired, state)
    statuses = {}
    for key, source in desired.sources.items():
        own = progress[key]
        error = service_error or _record_error(source, state) or own.error
        unfinished = error or own.pending or own.clashes or own.unplaced
        statuses[key] = SourceStatus(
            revision=catalog.entries[key].revision if source.source else 0,
            target=source.target,
            role=source.role,
            condition=_condition(source, own, error, desired, state),
            error=error,
            confirmed=state.is_listed and state.is_recorded(key) and not unfinished,
            unconfirmed=frozenset(own.pending | own.held) if state.is_listed else None,
            gates=own.gates,
        )
    return statuses


def error_of(desired: DesiredService, state: ServiceState) -> Problem | None:
    """What is wrong with the service as a whole."""
    return failed_call(state) or desired.problem or why_not_created(desired, state)


def failed_call(state: ServiceState) -> Problem | None:
    retries = [each for each in state.retries.values() if isinstance(each.action, _ESSENTIAL)]
    return next((each.problem for each in (*retries, state.lost) if each and each.problem), None)


def _record_error(source: BoundSource, state: ServiceState) -> Problem | None:
    """A record that cannot be saved is no trouble to a source that the stored one has right."""
    retry = None if state.is_recorded(source.key) else state.retries.get(source.target)
    return retry.problem if retry else None


def not_synced(problem: Problem, fields: Body | None = None) -> Condition:
    return Condition(CLOUD_MAP_SYNCED, False, *problem, fields or {}, needs_finalizer=True)


def was_synced(entry: Entry, stored_status: Body, target: Target) -> bool:
    """Whether the status that an earlier leader wrote still fits the source and its pods."""
    condition = conditions_of({"status": stored_status}).get(CLOUD_MAP_SYNCED, {})
    count = _count_sentence(target, entry.counts[PodState.REGISTRABLE])
    return (
        is_true(condition)
        and condition.get("message", "").startswith(count)
        and stored_status.get("observedGeneration", 0) == entry.source.generation
    )


def _count(
    instance_id: str,
    progress: Mapping[SourceKey, _Progress],
    desired: DesiredService,
    state: ServiceState,
    plan: Plan,
    now: float,
) -> None:
    """Add one instance to the progress of each source that wants it or owns it."""
    assert state.service
    instance = state.instances.get(instance_id, _ABSENT)
    found = instance.observed if not instance.is_foreign else None
    pending, error = _is_pending(instance_id, state, plan), _instance_error(instance, state)
    concerned = {owner for owner in instance.owners() if owner in progress}
    for each in desired.instances.get(instance_id, ()):
        if each.role is Role.FROZEN or not each.applies(state.service, now):
            continue
        concerned.add(each.source.key)
        own = progress[each.source.key]
        _count_pod(each, instance_id, instance, own, now)
        if each.member.registrable and each.member.pod.closed_gates:
            target = desired.sources[each.source.key].target
            gate = each.problem or error or _gate(instance_id, state, target, pending=pending)
            own.gates[each.member.pod.uid] = gate
    for key in concerned:
        if pending:
            progress[key].pending.add(instance_id)
        if error:
            progress[key].errors[instance_id] = error
        if found:
            progress[key].registered.add(instance_id)
            if found.owner and found.owner != key:
                progress[key].shared_with.add(found.owner)


def _count_pod(
    desired: DesiredInstance, instance_id: str, instance: InstanceState, own: _Progress, now: float
) -> None:
    if desired.problem:
        own.pod_problems.append(desired.problem)
    if desired.description:
        own.dropped_labels.update(desired.description.dropped)
    if instance.is_foreign:
        if desired.description:
            own.clashes.add(instance_id)
    elif desired.is_held(now):
        if instance.observed:
            own.held.add(instance_id)
        else:
            own.unplaced = True


def _is_pending(instance_id: str, state: ServiceState, plan: Plan) -> bool:
    """Whether a write is needed or under way, or Cloud Map has yet to show what it was told."""
    step, instance = plan.steps.get(instance_id), state.instances.get(instance_id, _ABSENT)
    if (step and step.action) or instance.operation or instance.uncertain or instance.report:
        return True
    has_health = state.service is not None and state.service.custom_health
    return bool(has_health and step and instance.health is None and instance.observed)


def _instance_error(instance: InstanceState, state: ServiceState) -> Problem | None:
    if instance.retry:
        return instance.retry.problem
    return state.health_problem if instance.report else None


def _gate(instance_id: str, state: ServiceState, target: Target, *, pending: bool) -> Problem:
    instance = state.instances.get(instance_id, _ABSENT)
    if instance.is_foreign:
        return _clash(target, [instance_id])
    if instance.observed and not pending:
        return Problem("Registered", f"Cloud Map has confirmed {instance_id}.")
    unsaved = None if state.records else state.retries.get(target)
    waiting = Problem("Syncing", f"Waiting for Cloud Map to confirm {instance_id} in {target}.")
    return (unsaved and unsaved.problem) or waiting


def _condition(
    source: BoundSource,
    own: _Progress,
    error: Problem | None,
    desired: DesiredService,
    state: ServiceState,
) -> Condition:
    looking = Condition(
        CLOUD_MAP_SYNCED, None, "Pending", "Looking at Cloud Map.", needs_finalizer=True
    )
    if not (state.service and state.is_listed):
        return not_synced(error) if error else looking
    count = len(own.registered)
    fields = {"cloudMap": {"serviceArn": state.service.arn, "registeredInstances": count}}
    if problem := error or _unfinished(own, source.target, nodes_lost=desired.nodes_lost):
        return not_synced(problem, fields)
    ttl_note = _ttl_note(state) if ttl_differs(desired, state) else None
    if not state.is_recorded(source.key) or (ttl_differs(desired, state) and not ttl_note):
        return looking
    notes = list(_notes(source, own, state, ttl_note))
    message = " ".join([_count_sentence(source.target, count), *(each.message for each in notes)])
    reason = notes[0].reason if notes else "Synced"
    return Condition(CLOUD_MAP_SYNCED, True, reason, message, fields, needs_finalizer=True)


def _unfinished(own: _Progress, target: Target, *, nodes_lost: bool) -> Problem | None:
    if own.clashes:
        return _clash(target, sorted(own.clashes))
    if own.held and nodes_lost:
        return Problem(
            "WithdrawalsHeld",
            f"Most Nodes are not Ready, so {count_of(len(own.held), 'instance')} on lost "
            f"Nodes will stay in {target}. Check the control plane's view of the Nodes.",
        )
    if waiting := len(own.pending | own.held):
        return Problem("Syncing", f"Waiting for {count_of(waiting, 'change')} in {target}.")
    return None


def _ttl_note(state: ServiceState) -> Problem | None:
    """Why a TTL that differs is not being put right. The instances are none the worse for it."""
    if state.creator is not None and not state.is_ours:
        why = "Rollcall did not create it."
    else:
        retry = state.retries.get(actions.Describe if state.creator is None else actions.UpdateTtl)
        if not (retry and retry.problem):
            return None
        why = retry.problem.message
    return Problem("TtlNotUpdated", f"The service's TTL stays {state.ttl}. {why}")


def _notes(
    source: BoundSource, own: _Progress, state: ServiceState, ttl_note: Problem | None
) -> Iterator[Problem]:
    """What its user should know about a source whose instances are in order."""
    app_mesh_source = source.source if source.inherits else None
    if app_mesh_source and (
        strays := sorted(unclaimed(app_mesh_source, state.foreign_instances()))
    ):
        yield Problem(
            "UnclaimedInstances",
            f"Instances with its App Mesh names match no pod here: {some_of(strays)}. They "
            "may be another cluster's. If there is no other, --app-mesh-only-cluster removes them.",
        )
    if own.dropped_labels:
        dropped = some_of(sorted(own.dropped_labels), 20)
        yield Problem("LabelsDropped", f"These labels are not attributes: {dropped}.")
    if ttl_note and source.spec and source.spec.ttl is not None:
        yield ttl_note
    if rivals := some_of(sorted(map(str, own.shared_with))):
        yield Problem("Synced", f"Some carry the attributes of {rivals}, which has the same IPs.")


def _count_sentence(target: Target, count: int) -> str:
    return f"{target} has {count_of(count, 'instance')} from this source."


def _clash(target: Target, ids: list[str]) -> Problem:
    return Problem(
        "InstanceClash",
        f"{target} has instances that are not this cluster's under the IDs {some_of(ids)}. "
        "Rollcall leaves them alone; deregister them if they are stale.",
    )
