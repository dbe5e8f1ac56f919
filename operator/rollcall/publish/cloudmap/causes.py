"""Why each write to Cloud Map is made, and what the audit trail says of it. No I/O."""

from dataclasses import replace

from rollcall.catalog.reselections import at_generation
from rollcall.catalog.store import Catalog
from rollcall.model.audit import (
    DRIFT_REPAIRED,
    POD_NOT_SELECTED,
    POD_READY,
    SOURCE_DELETED,
    AuditEntry,
    Effect,
    Outcome,
    Why,
    cause_in_pod,
)
from rollcall.model.cloudmap import POD_NAME
from rollcall.publish.cloudmap import actions
from rollcall.publish.cloudmap.actions import Event, InstanceAction, Step, slot_of
from rollcall.publish.cloudmap.attributes import pod_of, stands_for
from rollcall.publish.cloudmap.bindings import BoundSource, Role
from rollcall.publish.cloudmap.desired import DesiredService
from rollcall.publish.cloudmap.ownership import identify
from rollcall.publish.cloudmap.state import ServiceState

_ATTRIBUTES_CHANGED = "attributes changed"


def with_cause(step: Step, desired: DesiredService, state: ServiceState, catalog: Catalog) -> Step:
    """Add its cause to a write that is due, since that may have passed by the time it ends."""
    action = step.action
    if not isinstance(action, actions.CloudMapWrite):
        return step
    retry = state.retry_of(slot_of(action))
    if retry and retry.action == action and isinstance(retry.action, actions.CloudMapWrite):
        why = retry.action.why
    elif isinstance(action, InstanceAction):
        why = _of_instance(action, desired, state, catalog)
    else:
        why = _of_service(action, desired, state)
    return step._replace(action=replace(action, why=why))


def audit_entry(event: Event) -> AuditEntry | None:
    """Describe an event, if it is the end of a write that was sent."""
    action, error = event.action, ""
    outcome: Outcome = "succeeded"
    if isinstance(event, actions.Failed | actions.OutcomeUnknown):
        outcome = "failed" if isinstance(event, actions.Failed) else "unknown"
        error = str(event.error)
    elif not isinstance(event, actions.Succeeded):
        return None
    if not isinstance(action, actions.CloudMapWrite):
        return None
    if isinstance(action, actions.CreateService):
        service = f"{action.namespace.name}/{action.new.name}"
    else:
        service = str(action.service)
    address = action.instance_id if isinstance(action, InstanceAction) else ""
    operation, effect = _named(action)
    return AuditEntry(
        "cloud-map", operation, effect, service, address, action.why, outcome, error, bool(address)
    )


def _named(action: actions.CloudMapWrite) -> tuple[str, Effect]:
    match action:
        case actions.Register(why=why):
            is_update = why.cause == _ATTRIBUTES_CHANGED
            return "RegisterInstance", "updated" if is_update else "published"
        case actions.Deregister():
            return "DeregisterInstance", "withdrawn"
        case actions.SetHealth(healthy=healthy):
            return "UpdateInstanceCustomHealthStatus", "published" if healthy else "withdrawn"
        case actions.CreateService():
            return "CreateService", "created"
        case actions.DeleteService():
            return "DeleteService", "deleted"
    return "UpdateService", "updated"


def _of_service(action: actions.CloudMapWrite, desired: DesiredService, state: ServiceState) -> Why:
    if isinstance(action, actions.DeleteService):
        return Why("last source left", state.last_to_leave)
    active = [each for each in desired.sources.values() if each.role is Role.ACTIVE]
    if isinstance(action, actions.CreateService):
        return Why(DRIFT_REPAIRED if state.lost else "service missing", active[0].key)
    setter = next(each for each in active if each.spec and each.spec.ttl is not None)
    return Why(DRIFT_REPAIRED if state.ttl_drifted else f"TTL set to {desired.ttl}", setter.key)


def _of_instance(
    action: InstanceAction, desired: DesiredService, state: ServiceState, catalog: Catalog
) -> Why:
    instance = state.instance(action.instance_id)
    found = subject = instance.presumed
    if isinstance(action, actions.Register):
        subject = identify(action.attributes, state.config.installation)
    assert subject
    member = desired.member_for(action.instance_id, subject)
    source = desired.sources.get(subject.owner) if subject.owner else None
    reselection = member and source and catalog.reselections.cause(member.pod.uid, source.key)
    pod = pod_of(subject.attributes) if POD_NAME in subject.attributes else ""
    if instance.drifted:
        cause = DRIFT_REPAIRED
    elif not pod:
        leaving = isinstance(action, actions.Deregister)
        cause = (_why_left(source) or "address removed") if leaving else "address listed"
    elif isinstance(action, actions.Deregister):
        cause = cause_in_pod(member) or _why_left(source) or reselection or POD_NOT_SELECTED
    elif isinstance(action, actions.SetHealth):
        cause = cause_in_pod(member) or POD_READY
    elif found and member and stands_for(found.attributes, member.pod):
        cause = _ATTRIBUTES_CHANGED
    else:
        cause = reselection or POD_READY
    return Why(cause, subject.owner, pod)


def _why_left(bound: BoundSource | None) -> str | None:
    """Say why a source has finished with the service, if it has."""
    source = bound.source if bound else None
    if bound is None or source is None or source.deleted is not None:
        return SOURCE_DELETED
    if bound.role is not Role.DRAINING:
        return None
    if source.cloud_map:
        return f"moved to {source.cloud_map.target}{at_generation(source)}"
    return f"Cloud Map settings removed{at_generation(source)}"
