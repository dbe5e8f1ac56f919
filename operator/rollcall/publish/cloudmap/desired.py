"""The instances that one service should have, kept up to date one pod at a time. No I/O."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from rollcall.catalog.store import Catalog
from rollcall.model.aws import Attributes, Service
from rollcall.model.cloudmap import POD_NAME, CloudMapSpec, FixedAddress
from rollcall.model.kinds import SOURCE_KINDS, kind_of
from rollcall.model.members import Member, PodState
from rollcall.model.pods import NO_POD, Family, Pod, family_of
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.services import Service as KubeService
from rollcall.model.sources import Source, SourceKey
from rollcall.publish.cloudmap.attributes import (
    ALIASES_ONLY,
    RECORD_TYPE,
    Description,
    describe,
    describe_address,
    full_name,
    marks_of,
    pod_of,
    recordable,
)
from rollcall.publish.cloudmap.bindings import BoundSource, Role
from rollcall.publish.cloudmap.instance_ids import HostIds, address_of, id_of_address
from rollcall.publish.cloudmap.nodeloss import NodeLoss
from rollcall.publish.cloudmap.ownership import ObservedInstance
from rollcall.publish.cloudmap.state import InstanceState, ServiceState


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

    @property
    def port(self) -> str | None:
        spec = self.source.cloud_map
        number = self.member.pod.port(spec.port) if spec and spec.port else None
        return str(number) if number else None

    def applies(self, service: Service, now: float) -> bool:
        return self.member.registrable or service.custom_health or self.is_held(now)


class UnwantedPod(NamedTuple):
    """The running pod of an instance that its owner no longer asks for."""

    owner: SourceKey
    member: Member
    held_until: float
    description: None = None
    """Its instance may stay, but is never created."""

    def is_held(self, now: float) -> bool:
        return self.held_until > now


class _Follower(NamedTuple):
    """A source whose pods the service follows."""

    source: Source
    role: Role
    marks: Attributes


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
        self.frozen_pods = _frozen_pods(sources, state, state.instances)
        self.instances: dict[str, list[DesiredInstance]] = {}
        """By instance ID. Pods can share an IP and sources a pod, so the strongest is first."""
        self.specs: list[CloudMapSpec] = [
            each.spec for each in sources.values() if each.role is Role.ACTIVE and each.spec
        ]
        """Those of the sources that name the service, the oldest first."""
        self.ttl = next((spec.ttl for spec in self.specs if spec.ttl is not None), None)
        self.is_draining = any(each.role is Role.DRAINING for each in sources.values())
        """Some source's instances are being removed."""
        self.inheritors = [e.source for e in sources.values() if e.source and e.has_app_mesh_name]
        self.nodes_lost = node_loss.widespread
        self._catalog = catalog
        self._node_loss = node_loss
        self._ids: dict[str, str] = {}  # by pod UID
        self._host_ids = HostIds(state, catalog)
        self._following = {
            key: _Follower(each.source, each.role, marks_of(key, state.config.installation))
            for key, each in sources.items()
            if each.source and each.role <= Role.FROZEN and service and not self.problem
        }
        for follower in self._following.values():
            for member in self._members(follower):
                self._add(follower, member, now)
            assert service
            for fixed in recordable(follower.source.addresses or (), service):
                self._add_address(follower, fixed)
        self.record_type = None if service else self._default_record_type()
        """For a service that is still to be created. None until there is some address."""

    @property
    def hostname(self) -> FixedAddress | None:
        """A load balancer that one of the sources registers by name."""
        sources = (each.source for each in self.sources.values() if each.source)
        addresses = (fixed for source in sources for fixed in source.addresses or ())
        return next((each for each in addresses if each.is_hostname), None)

    @property
    def problem(self) -> Problem | None:
        has_cname = self.service and "CNAME" in self.service.record_types
        return ALIASES_ONLY if has_cname and not self.hostname else None

    def is_for(self, sources: Mapping[SourceKey, BoundSource], state: ServiceState) -> bool:
        same = sources == self.sources and state.service == self.service
        same = same and not self._host_ids.are_in_use  # which a listing may have changed
        return same and _frozen_pods(sources, state, state.instances) == self.frozen_pods

    def outlasts(self, ids: Iterable[str], state: ServiceState) -> bool:
        """Whether this still holds after the outcomes of calls about these instances.

        It does no harm to go on following a frozen source's pod whose instance has gone.
        """
        frozen = _frozen_pods(self.sources, state, ids)
        known = all(owners <= self.frozen_pods.get(name, set()) for name, owners in frozen.items())
        return known and state.service == self.service

    def update(self, uids: Iterable[str], now: float) -> set[str]:
        """Take in changes to these pods, and return the IDs of the instances that they affect."""
        affected = set()
        for uid in uids:
            affected.add(self._remove(uid))
            for follower in self._followers_of(uid):
                if member := self._member(follower, uid):
                    self._add(follower, member, now)
            affected.add(self._ids.get(uid))
        return {instance_id for instance_id in affected if instance_id}

    def rivals_for(self, instance_id: str) -> Sequence[DesiredInstance]:
        """Those that want an instance, with a problem for each pod whose port it leaves out."""
        rivals = self.instances.get(instance_id, [])
        if len(rivals) < 2:
            return rivals
        return [
            each._replace(problem=each.problem or _outranked(each, rivals[0])) for each in rivals
        ]

    def member_for(self, address: str, instance: ObservedInstance) -> Member | None:
        """The pod that an instance stands for, selected or not, if it still has that IP."""
        namespace, _, name = pod_of(instance.attributes).partition("/")
        pod = self._catalog.pod_named(namespace, name)
        if pod is None or (pod.ips and pod.ips[0] != address_of(address)):
            return None
        kind = SOURCE_KINDS.get(instance.owner.kind) if instance.owner else None
        return kind.member(self._catalog.resolve(pod)) if kind else self._catalog.resolve(pod)

    def unwanted_pod(self, address: str, instance: InstanceState, now: float) -> UnwantedPod | None:
        """The pod of an instance that is to be removed, unless that is dead."""
        found = instance.presumed
        if not (found and found.owner and found.owner in self.sources):
            return None
        if POD_NAME in found.attributes:
            member = self.member_for(address, found)
        else:
            member = self._found_at(address, found.owner)
        if member is None or member.state in (PodState.IGNORED, PodState.TERMINATING):
            return None
        return UnwantedPod(found.owner, member, self._node_loss.hold(member, now))

    def _found_at(self, instance_id: str, owner: SourceKey) -> Member | None:
        """What is behind an instance that names no pod.

        That is its owner's load balancer, or the pod by whose second address it was adopted.
        """
        source = self.sources[owner].source
        if isinstance(source, KubeService) and source.deleted is None:
            for fixed in (FixedAddress(each, None) for each in source.ingress or ()):
                if id_of_address(fixed) == instance_id:
                    return stand_in(source, fixed)
        uid = self._second_addresses.get(instance_id)
        return self._catalog.member_of(owner, uid) if source and uid else None

    @cached_property
    def _second_addresses(self) -> dict[str, str]:
        """The UID of the pod that has each."""
        pods = (each.member.pod for rivals in self.instances.values() for each in rivals)
        return {ip: pod.uid for pod in pods for ip in pod.ips[1:]}

    def _followers_of(self, uid: str) -> list[_Follower]:
        if (pod := self._catalog.pods.get(uid)) is None:
            return []
        keys = {*self._catalog.selected_by(pod), *self.frozen_pods.get(full_name(pod), ())}
        followers = [self._following[key] for key in keys if key in self._following]
        return sorted(followers, key=lambda each: (each.source.created, each.source.key))

    def _members(self, follower: _Follower) -> Iterable[Member]:
        key = follower.source.key
        if follower.role is not Role.FROZEN:
            return self._selected(follower).values()
        pods = self._catalog.pods_in(key.namespace) if self.frozen_pods else ()
        return filter(None, (self._member(follower, pod.uid) for pod in pods))

    def _selected(self, follower: _Follower) -> Mapping[str, Member]:
        source = follower.source
        return self._catalog.entries[source.key].members if source.addresses is None else {}

    def _member(self, follower: _Follower, uid: str) -> Member | None:
        key = follower.source.key
        if follower.role is not Role.FROZEN:
            return self._selected(follower).get(uid)
        pod = self._catalog.pods[uid]
        if pod.namespace == key.namespace and key in self.frozen_pods.get(full_name(pod), ()):
            return kind_of(key).member(self._catalog.resolve(pod))
        return None

    def _add(self, follower: _Follower, member: Member, now: float) -> None:
        source, role, marks = follower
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
        desired = DesiredInstance(source, role, member, marks, description, problem, held_until)
        self._ids[member.pod.uid] = instance_id = self._id_for(desired)
        self._insert(instance_id, desired)

    def _add_address(self, follower: _Follower, fixed: FixedAddress) -> None:
        source, role, marks = follower
        assert self.service
        description = problem = None
        if role is not Role.FROZEN:
            try:
                description = describe_address(fixed, source, marks, self.service)
            except RollcallError as error:
                problem = error.problem
        member = stand_in(source, fixed)
        desired = DesiredInstance(source, role, member, marks, description, problem, -math.inf)
        self._insert(id_of_address(fixed), desired)

    def _id_for(self, desired: DesiredInstance) -> str:
        assert self.service
        pod, records = desired.member.pod, self.service.record_types
        if pod.uid in self._ids:  # by another source, whose port may differ
            return self._ids[pod.uid]
        if not pod.host_network or (records and "SRV" not in records):
            return pod.ips[0]
        others = (e for e in self.instances.get(pod.ips[0], ()) if e.member.pod.uid != pod.uid)
        return self._host_ids.assign(pod, desired.port, (each.port for each in others))

    def _insert(self, instance_id: str, desired: DesiredInstance) -> None:
        rivals = self.instances.setdefault(instance_id, [])
        rivals.append(desired)
        if len(rivals) > 1:
            rivals.sort(key=_precedence)

    def _remove(self, uid: str) -> str | None:
        if (old_id := self._ids.pop(uid, None)) is None:
            return None
        self.instances[old_id] = [e for e in self.instances[old_id] if e.member.pod.uid != uid]
        if not self.instances[old_id]:
            del self.instances[old_id]
        return old_id

    def _default_record_type(self) -> str | None:
        if hostname := self.hostname:
            return "A" if hostname.is_elastic_load_balancer else "CNAME"
        family = self._primary_family()
        return RECORD_TYPE[family] if family else None

    def _primary_family(self) -> Family | None:
        """That of a pod's first IP: one of the sources' own pods, or else any in the cluster."""

        def pods() -> Iterator[Pod]:
            for each in self.sources.values():
                if each.source and each.role is Role.ACTIVE:
                    yield from (stand_in(each.source, a).pod for a in each.source.addresses or ())
                    yield from (m.pod for m in self._catalog.entries[each.key].members.values())
            # A Node's own address can be of another family than the pod network's.
            yield from (pod for pod in self._catalog.pods.values() if not pod.host_network)

        return next((family_of(pod.ips[0]) for pod in pods() if pod.ips), None)


def replaceable(source: Source, catalog: Catalog, service: Service) -> Iterator[Pod]:
    """The pods, or their stand-ins, for which a source has all that the service needs."""
    assert source.cloud_map
    for fixed in source.addresses or ():
        with contextlib.suppress(RollcallError):
            describe_address(fixed, source, {}, service)
            yield stand_in(source, fixed).pod
    for member in catalog.entries[source.key].members.values() if source.addresses is None else ():
        with contextlib.suppress(RollcallError):
            describe(member, source.cloud_map, {}, service)
            yield member.pod


def stand_in(source: Source, fixed: FixedAddress) -> Member:
    """A ready pod with no name, so that an address goes through the same plan as a pod does."""
    instance_id = id_of_address(fixed)
    pod = NO_POD._replace(
        uid=f"{source.uid}/{instance_id}", namespace=source.key.namespace, ips=(instance_id,)
    )
    return Member(pod, None, PodState.REGISTRABLE)


def _outranked(loser: DesiredInstance, winner: DesiredInstance) -> Problem | None:
    ours, theirs = loser.member.pod, winner.member.pod
    share_a_host = ours.host_network and theirs.host_network and ours.uid != theirs.uid
    if not (share_a_host and loser.description and loser.port != winner.port):
        return None
    return Problem(
        "SharedAddress",
        f"The pod {ours.name} is not registered, since {theirs.name} has the same address, "
        f"{ours.ips[0]}, and A and AAAA records cannot tell ports apart. Use a service with SRV "
        "records or in an HTTP namespace, or put the pods on different Nodes.",
    )


def _frozen_pods(
    sources: Mapping[SourceKey, BoundSource], state: ServiceState, ids: Iterable[str]
) -> dict[str, set[SourceKey]]:
    """By a pod's full name, the frozen sources that have one of these instances for it.

    A frozen source's selector cannot be trusted, so these pods stand in for its members.
    """
    pods: dict[str, set[SourceKey]] = {}
    for instance in map(state.instance, ids):
        found = instance.presumed
        owner = sources.get(found.owner) if found and found.owner else None
        if found and owner and owner.role is Role.FROZEN:
            pods.setdefault(pod_of(found.attributes), set()).add(owner.key)
    return pods


def _precedence(desired: DesiredInstance) -> tuple[object, ...]:
    pod, source = desired.member.pod, desired.source
    between_pods = not desired.member.registrable, -pod.created, pod.uid
    able = desired.description is None, desired.role
    # A migration hands each instance from App Mesh's source to the newer one of ours.
    legacy = kind_of(source.key).predecessor is not None
    return (*between_pods, *able, legacy, source.created, source.key)
