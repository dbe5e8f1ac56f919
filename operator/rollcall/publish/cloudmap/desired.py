"""The instances that one service should have, kept up to date one pod at a time. No I/O."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from rollcall.catalog.store import Catalog
from rollcall.model.aws import Attributes, Service
from rollcall.model.cloudmap import CloudMapSpec
from rollcall.model.kinds import kind_of
from rollcall.model.members import Member, PodState
from rollcall.model.pods import Family, Pod, family_of
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.sources import Source, SourceKey
from rollcall.publish.cloudmap.attributes import Description, describe, full_name, marks_of, pod_of
from rollcall.publish.cloudmap.bindings import BoundSource, Role
from rollcall.publish.cloudmap.nodeloss import NodeLoss
from rollcall.publish.cloudmap.state import ServiceState

_ALIASES_ONLY = Problem(
    "UnsupportedService",
    "The service has a CNAME record, which cannot point at a pod. Use another service.",
)


class DesiredInstance(NamedTuple):
    """One source's reason to have one pod in the service."""

    source: Source
    role: Role
    member: Member
    marks: Attributes
    description: Description | None
    """None if an instance may stay for the pod, but may not be created."""
    problem: Problem | None
    """Why a registrable pod has no description."""
    held_until: float
    """Until then the pod's Node is lost, and its instance must stay as it is."""

    def is_held(self, now: float) -> bool:
        return self.held_until > now

    def applies(self, service: Service, now: float) -> bool:
        return self.member.registrable or service.custom_health or self.is_held(now)


class DesiredService:
    """What the sources of one service want. Make a new one once `is_for` no longer holds."""

    def __init__(
        self,
        sources: Mapping[SourceKey, BoundSource],
        state: ServiceState,
        catalog: Catalog,
        node_loss: NodeLoss,
        now: float,
    ) -> None:
        self.sources = sources
        self.service = service = state.service
        self.frozen_pods = _frozen_pods(sources, state)
        self.instances: dict[str, list[DesiredInstance]] = {}
        """By instance ID. Pods can share an IP and sources a pod, so the strongest is first."""
        self.specs: list[CloudMapSpec] = [
            each.spec for each in sources.values() if each.role is Role.ACTIVE and each.spec
        ]
        """Those of the sources that name the service, the oldest first."""
        self.nodes_lost = node_loss.widespread
        self._catalog = catalog
        self._node_loss = node_loss
        self._ids: dict[str, str] = {}  # by pod UID
        self._following = [
            (each.source, each.role, marks_of(each.key, state.config.installation))
            for each in sources.values()
            if each.source and each.role <= Role.FROZEN and service and not self.problem
        ]
        for source, role, marks in self._following:
            for member in self._members(source, role):
                self._add(source, role, marks, member, now)
        self.family = None if service else self._primary_family()
        """For a service that is still to be created. None until some pod has an IP."""

    @property
    def problem(self) -> Problem | None:
        return _ALIASES_ONLY if self.service and "CNAME" in self.service.record_types else None

    @property
    def ttl(self) -> int | None:
        return next((spec.ttl for spec in self.specs if spec.ttl is not None), None)

    def is_for(self, sources: Mapping[SourceKey, BoundSource], state: ServiceState) -> bool:
        same = sources == self.sources and state.service == self.service
        return same and _frozen_pods(sources, state) == self.frozen_pods

    def update(self, uids: Iterable[str], now: float) -> set[str]:
        """Take in changes to these pods, and return the IDs of the instances that they affect."""
        affected = set()
        for uid in uids:
            affected.add(self._remove(uid))
            for source, role, marks in self._following:
                if member := self._member(source, role, uid):
                    self._add(source, role, marks, member, now)
            affected.add(self._ids.get(uid))
        return {instance_id for instance_id in affected if instance_id}

    def _members(self, source: Source, role: Role) -> Iterable[Member]:
        if role is not Role.FROZEN:
            return self._catalog.entries[source.key].members.values()
        pods = self._catalog.pods_in(source.key.namespace) if self.frozen_pods else ()
        return filter(None, (self._member(source, role, pod.uid) for pod in pods))

    def _member(self, source: Source, role: Role, uid: str) -> Member | None:
        if role is not Role.FROZEN:
            return self._catalog.entries[source.key].members.get(uid)
        pod = self._catalog.pods.get(uid)
        if pod and pod.namespace == source.key.namespace and full_name(pod) in self.frozen_pods:
            return kind_of(source.key).member(self._catalog.resolve(pod))
        return None

    def _add(
        self, source: Source, role: Role, marks: Attributes, member: Member, now: float
    ) -> None:
        assert self.service
        held_until = self._node_loss.hold(member, now)
        if member.state in (PodState.IGNORED, PodState.TERMINATING):
            return
        description = problem = None
        if member.registrable and source.cloud_map and role is not Role.FROZEN:
            try:
                description = describe(member, source.cloud_map, marks, self.service)
            except RollcallError as error:
                problem = error.problem
        self._ids[member.pod.uid] = instance_id(member.pod)
        rivals = self.instances.setdefault(instance_id(member.pod), [])
        rivals.append(
            DesiredInstance(source, role, member, marks, description, problem, held_until)
        )
        if len(rivals) > 1:
            rivals.sort(key=_precedence)

    def _remove(self, uid: str) -> str | None:
        if (old_id := self._ids.pop(uid, None)) is None:
            return None
        self.instances[old_id] = [e for e in self.instances[old_id] if e.member.pod.uid != uid]
        if not self.instances[old_id]:
            del self.instances[old_id]
        return old_id

    def _primary_family(self) -> Family | None:
        """That of a pod's first IP: one of the sources' own pods, or else any in the cluster."""

        def pods() -> Iterator[Pod]:
            for each in self.sources.values():
                if each.role is Role.ACTIVE:
                    yield from (m.pod for m in self._catalog.entries[each.key].members.values())
            # A Node's own address can be of another family than the pod network's.
            yield from (pod for pod in self._catalog.pods.values() if not pod.host_network)

        return next((family_of(pod.ips[0]) for pod in pods() if pod.ips), None)


def instance_id(pod: Pod) -> str:
    return pod.ips[0]


def _frozen_pods(sources: Mapping[SourceKey, BoundSource], state: ServiceState) -> set[str]:
    """The full names of the pods that frozen sources have instances for.

    A frozen source's selector cannot be trusted, so these stand in for its members.
    """
    frozen = {key for key, each in sources.items() if each.role is Role.FROZEN}
    found = (each.uncertain or each.observed for each in state.instances.values()) if frozen else ()
    return {pod_of(each.attributes) for each in found if each and each.owner in frozen}


def _precedence(desired: DesiredInstance) -> tuple[object, ...]:
    pod, source = desired.member.pod, desired.source
    between_pods = not desired.member.registrable, -pod.created, pod.uid
    able = desired.description is None, desired.role
    # A migration hands each instance from App Mesh's source to the newer one of ours.
    legacy = kind_of(source.key).predecessor is not None
    return (*between_pods, *able, legacy, source.created, source.key)
