"""Which calls take one service from what is known of it to what is desired, and when.

These are pure functions, whose results a `Schedule` keeps. The operator, dry runs, `diff`,
`explain` and `cleanup` all use them.
"""

import math
from collections.abc import Iterable, Iterator, Sequence, Set

from rollcall.model.aws import Attributes, Namespace, NewService, Service
from rollcall.model.cloudmap import Target
from rollcall.model.kinds import kind_of
from rollcall.model.problems import Problem
from rollcall.publish.cloudmap import actions, attributes
from rollcall.publish.cloudmap.actions import Slot, Step, slot_of
from rollcall.publish.cloudmap.bindings import Role
from rollcall.publish.cloudmap.desired import DesiredInstance, DesiredService, UnwantedPod
from rollcall.publish.cloudmap.ownership import (
    ObservedInstance,
    Precondition,
    creator_prefix,
    is_out_of_scope,
)
from rollcall.publish.cloudmap.state import HEALTH_DELAY, NEVER, ServiceState

_LOOKUP_WAIT = 2.0
_RESOLVE_AGAIN = 60.0
_HEALTH_PAGE = 100  # the most instances whose health one request returns
_NOW = -math.inf
_LATER = math.inf
_WAIT = Step(None)


def instance_step(
    instance_id: str, desired: DesiredService, state: ServiceState, now: float
) -> Step | None:
    """What one instance needs when it is taken alone, if anything."""
    step = _instance_step(instance_id, desired, state, now) if state.is_listed else None
    retry = state.retry_of(instance_id)
    if step and retry and retry.awaits_room and retry.action == step.action:
        return step._replace(due=_LATER)  # the schedule tries one of these on behalf of all
    return step and _after_backoff(step, state)


def kept_step(instance_id: str, pod: UnwantedPod, state: ServiceState, now: float) -> Step | None:
    """What a displaced instance needs while it stays, if anything."""
    found = state.instance(instance_id).presumed
    assert found
    step = _keep(instance_id, pod, found.attributes, state, now)
    if pod.is_held(now):
        step = (step or _WAIT)._replace(expires=pod.held_until)
    return step and _after_backoff(step, state)


def read_steps(
    desired: DesiredService, state: ServiceState, reported: Set[str], *, has_clash: bool
) -> dict[Slot, Step]:
    """The reads that show how the instances stand. Those `reported` await a change of health."""
    return _by_slot(_steps_to_observe(desired, state, reported, has_clash=has_clash), state)


def upkeep_steps(desired: DesiredService, state: ServiceState) -> dict[Slot, Step]:
    """The calls that find, create, record, adjust and delete the service itself."""
    return _by_slot(_service_steps(desired, state), state)


def _by_slot(steps: Iterable[Step], state: ServiceState) -> dict[Slot, Step]:
    return {slot_of(step.action): _after_backoff(step, state) for step in steps if step.action}


def _after_backoff(step: Step, state: ServiceState) -> Step:
    retry = step.action and state.retry_of(slot_of(step.action))
    if retry and retry.action == step.action:
        return step._replace(due=max(step.due, retry.due))
    return step


# Instances.


def _instance_step(
    instance_id: str, desired: DesiredService, state: ServiceState, now: float
) -> Step | None:
    service, instance = state.service, state.instance(instance_id)
    assert service
    found = instance.presumed
    wanted = [
        each
        for each in desired.instances.get(instance_id, ())
        if each.applies(service, now) and (each.role is not Role.FROZEN or _is_own(found, each))
    ]
    if instance.is_foreign:
        step = _WAIT if any(each.description for each in wanted) else None
    elif choice := _choose(wanted, found):
        step = _keep(instance_id, *choice, state, now)
    else:
        step = _remove(instance_id, desired, state)
    if holds := [each.held_until for each in wanted if each.is_held(now)]:
        return (step or _WAIT)._replace(expires=min(holds))
    return step


def _is_own(found: ObservedInstance | None, desired: DesiredInstance) -> bool:
    """Whether the instance is this source's, for this pod. A frozen source has no say in others."""
    if found is None or found.owner != desired.source.key:
        return False
    return attributes.stands_for(found.attributes, desired.member.pod)


def _choose(
    wanted: Sequence[DesiredInstance], found: ObservedInstance | None
) -> tuple[DesiredInstance, Attributes] | None:
    """The strongest reason to have the instance, and the attributes that it should then have."""
    for each in wanted:
        description = each.description
        if found is None or not attributes.stands_for(found.attributes, each.member.pod):
            if description:
                return each, description.attributes
        elif each.role is Role.FROZEN:
            return each, found.attributes
        elif each.role is Role.LEAVING or description is None:
            # Callers of the old service may filter on attributes that the new spec no longer has.
            return each, {**found.attributes, **each.marks}
        elif description.dropped and attributes.equivalent(
            {**description.dropped, **description.attributes}, found.attributes
        ):
            # An adopted instance can hold labels for which our marks would leave no room.
            return each, found.attributes
        else:
            return each, description.attributes
    return None


def _keep(
    instance_id: str,
    chosen: DesiredInstance | UnwantedPod,
    wanted: Attributes,
    state: ServiceState,
    now: float,
) -> Step | None:
    """The step for an instance that should be there."""
    service, instance = state.service, state.instance(instance_id)
    assert service
    precondition = Precondition(state.config.installation, instance.adoption)
    healthy: bool | None = chosen.member.registrable
    if chosen.is_held(now):  # a hold keeps the present health, whatever that is
        healthy = instance.expected_health if service.custom_health else True
    if healthy is None or (instance.uncertain and healthy and chosen.description is None):
        return _WAIT  # a write could only guess, and a listing will tell

    found = None if instance.uncertain else instance.observed
    if found is None or not attributes.equivalent(wanted, found.attributes):
        wanted = attributes.with_initial_health(wanted, healthy)
        register = actions.Register(service, instance_id, precondition, wanted)
        return Step(register, _NOW if state.records else _LATER)
    if not service.custom_health:
        return None
    if instance.expected_health is None and state.health_read_at < state.listed_at:
        return _WAIT
    unsure = instance.report is not None and not instance.report.certain
    if (instance.expected_health != healthy or unsure) and not (healthy and chosen.is_held(now)):
        return Step(actions.SetHealth(service, instance_id, precondition, healthy))
    return None


def _remove(instance_id: str, desired: DesiredService, state: ServiceState) -> Step | None:
    """The step for an instance that nothing wants. It stays if its owner's wish is unknown."""
    instance, config = state.instance(instance_id), state.config
    found = instance.presumed
    if found is None or is_out_of_scope(found, config.scope):
        return None
    owner = desired.sources.get(found.owner) if found.owner else None
    if owner and owner.role is Role.UNKNOWN:
        return None
    assert state.service
    precondition = Precondition(config.installation, instance.adoption, config.scope)
    return Step(actions.Deregister(state.service, instance_id, precondition))


# The service.


def may_delete(
    desired: DesiredService,
    state: ServiceState,
    creator: str | None,
    removed: Set[str] = frozenset(),
) -> bool:
    """Whether the service may be deleted, once the instances with these IDs have been removed."""
    if any(each.role is not Role.DRAINING for each in desired.sources.values()):
        return False
    left = (each for i, each in state.instances.items() if i not in removed)
    is_empty = not any(each.observed or each.uncertain for each in left)
    return is_empty and state.is_our_creator(creator) and not state.is_retained


def ttl_differs(desired: DesiredService, state: ServiceState) -> bool:
    return desired.ttl is not None and state.ttl not in (None, desired.ttl)


def why_not_created(desired: DesiredService, state: ServiceState) -> Problem | None:
    """What a missing service waits for, if it is wanted and cannot be created."""
    if desired.specs and state.namespace and state.missing_at is not None:
        return _creation_error(desired, state.namespace)
    return None


def _creation_error(desired: DesiredService, namespace: Namespace) -> Problem | None:
    target = desired.specs[0].target
    if not all(spec.create_service for spec in desired.specs):
        return Problem(
            "ServiceNotFound",
            f"Waiting for the Cloud Map service {target}, which Rollcall has been told not to "
            "create. Create it, or let Rollcall do so.",
        )
    if namespace.has_dns and not (desired.specs[0].record_types or desired.record_type):
        return Problem(
            "Pending",
            f"{target} will be created once a pod has an IP, which tells whether it needs A or "
            "AAAA records. To have it now, give the record types.",
        )
    return None


def _service_steps(desired: DesiredService, state: ServiceState) -> Iterator[Step]:
    if deleted := [key for key, each in desired.sources.items() if each.awaits_crd]:
        kind = kind_of(deleted[0])
        assert kind.crd_name
        of_kind = frozenset(key for key in deleted if key.kind == kind.name)
        yield Step(actions.ReadCrd(kind.crd_name, of_kind))
    if state.service is None:
        yield from _steps_to_find(desired, state)
        return
    retire_at = _retirement_time(state)
    yield from _steps_for_settings(state.service, desired, state, retire_at)
    checked = state.listed_at >= retire_at and state.described_at >= state.idle_since
    if not checked:
        yield from _record_steps(state, wanted=True)
    elif may_delete(desired, state, state.creator):
        yield Step(actions.DeleteService(state.service))
        yield from _record_steps(state, wanted=True)
    else:
        # The record of a retained service stays, so that no later source's departure deletes it.
        yield from _record_steps(state, wanted=state.is_ours and state.is_retained)


def _steps_to_find(desired: DesiredService, state: ServiceState) -> Iterator[Step]:
    """Resolve the namespace, look for the service, and create it or give it up."""
    if not state.bindings and (state.is_gone or not state.has_record):
        yield from _record_steps(state, wanted=actions.CreateService in state.sent_at)
        return
    create_at = _creation_time(desired, state)
    yield from _record_steps(state, wanted=state.has_record or create_at is not None)
    yield _resolve_step(desired, state)
    if state.namespace is None:
        return
    # A namespace that another account shares answers only to its ARN.
    by_arn = any(each.namespace == state.namespace.arn for each in state.aliases)
    namespace = state.namespace.by_arn() if by_arn else state.namespace
    if create_at is not None:
        create = actions.CreateService(namespace, _new_service(desired, state))
        yield Step(create, create_at if state.records else _LATER)
    if state.missing_at is None or create_at is None or actions.CreateService in state.retries:
        yield from _lookups(namespace, state)


def _resolve_step(desired: DesiredService, state: ServiceState) -> Step:
    names = sorted(each.namespace for each in state.aliases - {state.key})
    resolve = actions.Resolve(
        name=names[0] if names else state.key.namespace,
        recorded_arn=state.namespace_arn,
        # A record that only awaits cleanup must not be spent on another account's namesake.
        same_account=state.has_record and not desired.specs,
        since=state.lost_at,
    )
    if state.namespace:  # a service that stays missing may be in a successor to the namespace
        return Step(resolve, state.resolved_at + _RESOLVE_AGAIN)
    if state.missing_at is not None and not state.bindings:
        return Step(resolve, state.missing_at + state.config.settings.cloud_map_resync)
    return Step(resolve, state.lost.due if state.lost else _NOW)


def _creation_time(desired: DesiredService, state: ServiceState) -> float | None:
    """When to create the service, or None if that is not to be tried."""
    if not (desired.specs and state.namespace) or _creation_error(desired, state.namespace):
        return None
    if state.missing_at is not None:
        return _NOW
    # A new source need not wait for a slow lookup, since Cloud Map refuses a name that is taken.
    # A dry run gets no such answer.
    known_before = state.service_id or state.maybe_created_at > NEVER
    if known_before or desired.specs[0].app_mesh or state.config.settings.dry_run:
        return None
    return state.resolved_at + _LOOKUP_WAIT


def _lookups(namespace: Namespace, state: ServiceState) -> Iterator[Step]:
    only_to_confirm = state.missing_at is not None and not state.bindings
    due = state.miss_counts_from if only_to_confirm else _NOW
    yield Step(actions.FindService(namespace, state.key.service, max(state.lost_at, due)), due)
    if state.urgent and state.service_id:  # listing thousands of services takes many seconds
        yield Step(actions.FindServiceById(namespace, state.service_id))


def _new_service(desired: DesiredService, state: ServiceState) -> NewService:
    oldest, settings = desired.specs[0], state.config.settings
    return NewService(
        name=state.key.service,
        creator=creator_prefix(state.config.installation),
        record_types=oldest.record_types or frozenset(filter(None, [desired.record_type])),
        ttl=settings.default_ttl if desired.ttl is None else desired.ttl,
        custom_health=(oldest.health_check or settings.default_health_check) == "Custom",
        weighted=desired.hostname is not None,
        tags=settings.cloud_map_tag,
    )


def _record_steps(state: ServiceState, *, wanted: bool) -> Iterator[Step]:
    """Keep a record under each alias that a source uses, or with no source, under one."""
    stored = {*state.records, *state.unconfirmed_records}
    targets: set[Target] = set()
    if wanted:
        targets = {binding.target for binding in state.bindings.values()} or set(sorted(stored)[:1])
    outdated = [
        actions.SaveRecord(record.target, record)
        for record in map(state.record_for, sorted(targets))
        if record != state.records.get(record.target) or record.target in state.unconfirmed_records
    ]
    yield from map(Step, outdated)
    if not outdated:  # so that the service is never without a record
        yield from (Step(actions.DropRecord(target)) for target in sorted(stored - targets))


def _retirement_time(state: ServiceState) -> float:
    """From when a listing can show that nothing of ours is left in a service with no source."""
    if state.bindings or state.unsettled or _has_instances_of_ours(state):
        return math.inf
    return max(state.idle_since, state.written_at + state.config.settle_time)


def _has_instances_of_ours(state: ServiceState) -> bool:
    return any(
        (each.observed and each.observed.ours) or each.uncertain or each.operation
        for each in state.instances.values()
    )


def _steps_to_observe(
    desired: DesiredService, state: ServiceState, reported: Set[str], *, has_clash: bool
) -> Iterator[Step]:
    """List the instances, ask after operations that we cannot follow, and read custom health."""
    if (service := state.service) is None:
        return
    settle_time, check = state.config.settle_time, state.operation_check
    retiring = not state.bindings and not state.is_retained
    routine = not (state.urgent or desired.is_draining or retiring)

    # A recent write outranks a listing, so a resync lists again once none can be recent.
    wanted_at = [_retirement_time(state), state.resynced_at + settle_time]
    if check:
        wanted_at.append(check.asked_at + settle_time)
    if has_clash:
        wanted_at.append(state.listed_at + settle_time)  # nothing else would show a clash's end
    if not state.bindings and _has_instances_of_ours(state):
        # They are another installation's. Look for their removal, less and less often.
        wanted_at.append(
            state.listed_at + max(settle_time, (state.listed_at - state.idle_since) / 4)
        )
    due = min(state.list_due, *(at if at > state.listed_at else _LATER for at in wanted_at))
    yield Step(actions.ListInstances(service), due, routine)
    if not state.is_listed:
        return

    if state.unsettled and check is None:
        # A request whose reply was lost gets a moment to arrive.
        due = min(state.unsettled.values()) + settle_time / 10
        yield Step(actions.ListOperations(service), due, routine)
    elif (
        check and check.finished_at == math.inf and state.listed_at >= check.asked_at + settle_time
    ):
        yield Step(actions.ListOperations(service), _NOW, routine)
    if service.custom_health:
        yield _health_step(service, state, reported, routine)


def _health_step(service: Service, state: ServiceState, reported: Set[str], routine: bool) -> Step:
    read_all = actions.ReadHealth(service)
    if state.health_read_at < state.listed_at:
        return Step(read_all, _NOW, routine and not reported)
    # An earlier leader's last reports may not have taken effect when we first looked.
    recheck_at = state.health_first_read_at + HEALTH_DELAY
    if recheck_at <= state.health_read_at:
        recheck_at = _LATER
    if not reported:
        return Step(read_all, recheck_at, routine=True)
    if state.health_problem:
        return Step(read_all, state.reports_read_at + 3.0)
    # A report's effect is looked for often at first, and then every 3 s.
    read_at = state.reports_read_at
    due = read_at + min(max((read_at - state.reported_at) / 4, 0.25), 3.0)
    if due >= recheck_at or len(reported) > _HEALTH_PAGE:
        return Step(read_all, due)
    return Step(actions.ReadHealth(service, frozenset(reported)), due)


def _steps_for_settings(
    service: Service, desired: DesiredService, state: ServiceState, retire_at: float
) -> Iterator[Step]:
    """Keep the TTL of a service that we created, and notice changes that are made by hand."""
    about_to_retire = retire_at < math.inf and state.described_at < state.idle_since
    if ttl_differs(desired, state) and state.creator is None:
        yield Step(actions.Describe(service))
    elif about_to_retire:
        yield Step(actions.Describe(service), routine=state.is_retained)
    else:
        yield Step(actions.Describe(service), state.describe_due, routine=True)
    if ttl_differs(desired, state) and state.is_ours and desired.ttl is not None:
        yield Step(actions.UpdateTtl(service, desired.ttl), _NOW if state.records else _LATER)
