"""Which sources are bound to a service, and what each may do there. No I/O."""

import enum
from collections.abc import Iterable, Set
from typing import NamedTuple

from rollcall.catalog.store import Catalog
from rollcall.model.cloudmap import CloudMapSpec, Target
from rollcall.model.kinds import kind_of
from rollcall.model.sources import Source, SourceKey
from rollcall.publish.cloudmap.actions import Resolve
from rollcall.publish.cloudmap.attributes import pod_of
from rollcall.publish.cloudmap.config import ControllerConfig
from rollcall.publish.cloudmap.state import Binding, ServiceState


class Role(enum.IntEnum):
    """Of two sources that select one pod, the one with the earlier role describes it."""

    ACTIVE = enum.auto()
    """The source names this service."""
    LEAVING = enum.auto()
    """It names another, which is not confirmed yet, so this one goes on following its pods."""
    FROZEN = enum.auto()
    """It is invalid or forbidden. It adds nothing, and loses an instance only with its pod."""
    DRAINING = enum.auto()
    """It is gone, or has finished with this service, so its instances are removed."""
    UNKNOWN = enum.auto()
    """It is not watched, or is another controller's for now, so its instances stay."""


class BoundSource(NamedTuple):
    key: SourceKey
    target: Target
    role: Role
    source: Source | None
    protected: bool = False
    awaits_crd: bool = False
    """It has been deleted, and is protected if its CRD turns out to be going too."""

    @property
    def spec(self) -> CloudMapSpec | None:
        return self.source.cloud_map if self.source else None

    @property
    def is_deleted(self) -> bool:
        return self.source is None or self.source.deleted is not None

    @property
    def inherits(self) -> bool:
        """It is an App Mesh source of this service, and may have instances from before our time."""
        spec, known = self.spec, self.role is not Role.UNKNOWN
        return known and spec is not None and bool(spec.app_mesh) and spec.target == self.target

    @property
    def has_app_mesh_name(self) -> bool:
        """It is one of App Mesh's sources, or has been converted from one."""
        converted = self.role is Role.ACTIVE and self.spec and self.spec.app_mesh_name
        return self.inherits or bool(converted)


def requested_target(source: Source, config: ControllerConfig) -> Target | None:
    """The service that a source asks to be in, if it may be."""
    if source.cloud_map and not (source.deleted is not None or source.paused):
        return None if config.error_of(source) else source.cloud_map.target
    return None


def target_to_bind(source: Source, config: ControllerConfig) -> Target | None:
    """The service that must hear of a source.

    One that is being deleted can still say Retain. One of App Mesh's can have instances to lose
    even if it is forbidden.
    """
    if source.cloud_map and not source.paused:
        refused = config.error_of(source) and not source.cloud_map.app_mesh
        return None if refused else source.cloud_map.target
    return None


def next_binding(
    before: Binding | None, source: Source | None, config: ControllerConfig, *, names_service: bool
) -> Binding | None:
    """A source's binding to a service, after a change to the source."""
    if source is None:
        return before and before._replace(draining=True)
    spec = source.cloud_map
    if spec and names_service and (before or target_to_bind(source, config)):
        before = before or Binding(spec.target)
        after = _naming(before, source, spec, config)
    elif before:
        after = _no_longer_naming(before, source)
    else:
        return None
    if names_service and requested_target(source, config):
        return after._replace(protect=source.protect)
    return _with_last_protection(before, after, source)


def _with_last_protection(before: Binding, after: Binding, source: Source) -> Binding:
    """Only "false" ends the protection of a source that has stopped asking for the service.

    The mistake that removed its other annotations may well have removed this one.
    """
    if source.protect is False:
        return after._replace(protect=False)
    if before.draining:  # it may have been released, or protected along with its CRD
        return after._replace(protect=before.protect, crd_checked=before.crd_checked)
    return after._replace(protect=source.protect or before.protect)


def _naming(
    before: Binding, source: Source, spec: CloudMapSpec, config: ControllerConfig
) -> Binding:
    deleted = source.deleted is not None
    if config.error_of(source) is None:
        return Binding(spec.target, source.uid, spec.retain, draining=deleted)
    retain = spec.retain if config.allows(source.key, spec.target) else before.retain
    return Binding(before.target, source.uid, retain, draining=before.draining or deleted)


def _no_longer_naming(before: Binding, source: Source) -> Binding:
    recreated = before.uid not in ("", source.uid)
    # A mistake must not empty a service. But a new object has no claim on its predecessor's.
    unreadable = source.problem is not None and not recreated
    finished = source.deleted is not None or not (source.cloud_map or unreadable)
    retain = before.retain and not recreated
    return Binding(before.target, source.uid, retain, draining=before.draining or finished)


def bound_sources(state: ServiceState, catalog: Catalog) -> dict[SourceKey, BoundSource]:
    """Each bound source with its role, the oldest first."""
    found = []
    for key, binding in state.bindings.items():
        source = catalog.source(key)
        role = _role(key, source, state)
        protected = state.is_protected(binding)
        in_force = protected and key not in state.releasing
        if in_force and role is Role.LEAVING and _selects_other_pods(key, state, catalog):
            role = Role.FROZEN  # or they would replace the old service's, and then be protected
        bound = BoundSource(key, binding.target, role, source, protected)
        if role is Role.DRAINING and bound.is_deleted and kind_of(key).crd_name:
            bound = bound._replace(awaits_crd=not (protected or binding.crd_checked))
        found.append(bound)
    found.sort(key=lambda each: (each.source.created if each.source else 0, each.key))
    return {each.key: each for each in found}


def _selects_other_pods(key: SourceKey, state: ServiceState, catalog: Catalog) -> bool:
    """Whether one of a source's instances is for a pod that it has stopped selecting."""
    found = (each.observed for each in state.instances.values())
    names = (pod_of(each.attributes) for each in found if each and each.owner == key)
    pods = (catalog.pod_named(*name.split("/", 1)) for name in names)
    return any(pod and pod.uid not in catalog.entries[key].members for pod in pods)


def is_unknown(key: SourceKey, source: Source | None, config: ControllerConfig) -> bool:
    """Whether it is not for this process to say what the source wants."""
    return not config.scope.covers(key) or (source is not None and source.paused)


def finished(sources: Iterable[BoundSource], state: ServiceState) -> list[BoundSource]:
    """The sources that have nothing left in the service, and so may be unbound."""
    owners = state.owners()
    return [each for each in sources if _may_unbind(each, state, owners)]


def _may_unbind(source: BoundSource, state: ServiceState, owners: Set[SourceKey]) -> bool:
    if source.role is Role.ACTIVE or _retain_is_unsaved(source.key, state):
        return False
    if state.service is None:
        # A record precedes the first write, so with none an AWS outage need hold nobody up.
        return state.missing_at is not None or not (state.has_record or source.inherits)
    drained = source.role is Role.DRAINING and source.key not in owners
    return drained and state.is_settled_for(source.key) and not source.awaits_crd


def _retain_is_unsaved(key: SourceKey, state: ServiceState) -> bool:
    """Once a source is unbound its finalizer goes, and only the record remembers its Retain.

    Protection retains a service too.
    """
    binding = state.bindings[key]
    if not (binding.retain or binding.protect) or state.is_recorded(key):
        return False
    # Until its name is resolved, the service may be one that has a record under its ARN.
    resolving = state.namespace is None and Resolve not in state.retries
    return bool(state.has_record or state.service or resolving)


def _role(key: SourceKey, source: Source | None, state: ServiceState) -> Role:
    binding, config = state.bindings[key], state.config
    if is_unknown(key, source, config):
        return Role.UNKNOWN
    if source is None or source.deleted is not None or not (source.cloud_map or source.problem):
        return Role.DRAINING
    if binding.draining:
        # A move empties the old service only once a restart could not fill it again.
        return Role.DRAINING if state.is_recorded(key) else Role.FROZEN
    if config.error_of(source) or not config.allows(key, binding.target):
        return Role.FROZEN
    return Role.ACTIVE if requested_target(source, config) == binding.target else Role.LEAVING
