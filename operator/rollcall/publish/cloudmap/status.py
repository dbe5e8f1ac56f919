"""How far each source has got in one service, and how that is put to its user. No I/O."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from rollcall.catalog.status import Condition
from rollcall.catalog.store import Catalog, Entry
from rollcall.model.bodies import Body, conditions_in, is_true
from rollcall.model.cloudmap import Target
from rollcall.model.conditions import CLOUD_MAP_SYNCED
from rollcall.model.members import PodState
from rollcall.model.problems import Problem, count_of, some_of
from rollcall.model.sources import SourceKey, name_of
from rollcall.publish.cloudmap import actions
from rollcall.publish.cloudmap.bindings import BoundSource, Role
from rollcall.publish.cloudmap.desired import DesiredService
from rollcall.publish.cloudmap.plan import ttl_differs, why_not_created
from rollcall.publish.cloudmap.progress import InstanceStatuses, Progress, SourceProgress, clash
from rollcall.publish.cloudmap.state import ServiceState

# While one of these fails, the service's instances cannot be kept right. The other calls are
# housekeeping, whose failure is only logged.
_ESSENTIAL = actions.Resolve | actions.FindService | actions.CreateService | actions.ListInstances

UNCLAIMED = "UnclaimedInstances"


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
    listed: bool
    """Until the service has been listed, its instances have no statuses."""
    has_instances: bool
    """Some instance that it wants or owns is in Cloud Map, or may soon be."""
    has_pods: bool = False
    """Some of those in Cloud Map are pods."""
    protected: int = 0
    """How many of its instances only protection keeps."""


class Report(NamedTuple):
    """The statuses that one reconcile has worked out."""

    sources: Mapping[SourceKey, SourceStatus]
    instances: InstanceStatuses
    complete: bool
    """It has all of the service's. Otherwise, those that it leaves out are as they were."""


def status_of(
    keys: Iterable[SourceKey],
    desired: DesiredService,
    state: ServiceState,
    progress: Progress,
    protected: Mapping[SourceKey, int],
    catalog: Catalog,
) -> dict[SourceKey, SourceStatus]:
    """The status of each of these sources that is bound to the service."""
    service_error = error_of(desired, state)
    statuses = {}
    for key in sorted(key for key in keys if key in desired.sources):
        source, own = desired.sources[key], progress.of(key)
        error = service_error or _record_error(source, state) or own.error
        unfinished = error or own.pending or own.clashes or own.unplaced
        condition = _condition(source, own, error, desired, state)
        if kept := protected.get(key, 0):
            # The record is enough to follow the pods of a source that has gone.
            can_go = state.is_recorded(key) and not own.pending and source.is_deleted
            condition = not_synced(_protection(source, kept, error), condition.fields)
            condition = condition._replace(needs_finalizer=not can_go)
        statuses[key] = SourceStatus(
            revision=catalog.entries[key].revision if source.source else 0,
            target=source.target,
            role=source.role,
            condition=condition,
            error=error,
            confirmed=state.is_listed and state.is_recorded(key) and not unfinished,
            listed=state.is_listed,
            has_instances=bool(own.registered or own.pending),
            has_pods=own.registered > own.podless,
            protected=kept,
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
    condition = conditions_in(stored_status).get(CLOUD_MAP_SYNCED, {})
    count = _count_sentence(target, entry.counts[PodState.REGISTRABLE])
    return (
        is_true(condition)
        and condition.get("message", "").startswith(count)
        and stored_status.get("observedGeneration", 0) == entry.source.generation
    )


def _condition(
    source: BoundSource,
    own: SourceProgress,
    error: Problem | None,
    desired: DesiredService,
    state: ServiceState,
) -> Condition:
    looking = Condition(
        CLOUD_MAP_SYNCED, None, "Pending", "Looking at Cloud Map.", needs_finalizer=True
    )
    if not (state.service and state.is_listed):
        return not_synced(error) if error else looking
    count = own.registered
    fields = {"cloudMap": {"serviceArn": state.service.arn, "registeredInstances": count}}
    if problem := error or _unfinished(own, source.target, nodes_lost=desired.nodes_lost):
        return not_synced(problem, fields)
    ttl_note = _ttl_note(state) if ttl_differs(desired, state) else None
    if not state.is_recorded(source.key) or (ttl_differs(desired, state) and not ttl_note):
        return looking
    notes = list(_notes(source, own, ttl_note))
    message = " ".join([_count_sentence(source.target, count), *(each.message for each in notes)])
    reason = notes[0].reason if notes else "Synced"
    return Condition(CLOUD_MAP_SYNCED, True, reason, message, fields, needs_finalizer=True)


def _protection(source: BoundSource, count: int, error: Problem | None) -> Problem:
    key = source.key
    fix = "Correct the source"
    if source.is_deleted:
        fix = "Apply the source again"
    elif source.spec and source.spec.target != source.target:
        fix = "Name that service again"
    message = (
        f"Keeping {count_of(count, 'instance')} in {source.target} that {name_of(key)} no "
        f"longer asks for, since the service would have no healthy one. {fix}, or if nothing "
        f"needs them, run: rollcall release {name_of(key)} -n {key.namespace}"
    )
    return Problem("Protected", f"{error.message} {message}" if error else message)


def _unfinished(own: SourceProgress, target: Target, *, nodes_lost: bool) -> Problem | None:
    if own.clashes:
        return clash(target, own.clashes)
    if own.held and nodes_lost:
        return Problem(
            "WithdrawalsHeld",
            f"Most Nodes are not Ready, so {count_of(own.held, 'instance')} on lost "
            f"Nodes will stay in {target}. Check the control plane's view of the Nodes.",
        )
    if own.unconfirmed:
        return Problem("Syncing", f"Waiting for {count_of(own.unconfirmed, 'change')} in {target}.")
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


def _notes(source: BoundSource, own: SourceProgress, ttl_note: Problem | None) -> Iterator[Problem]:
    """What its user should know about a source whose instances are in order."""
    if strays := some_of(own.unclaimed):
        yield Problem(
            UNCLAIMED,
            f"Instances with its App Mesh names match no pod here: {strays}. They "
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
