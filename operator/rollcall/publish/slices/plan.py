"""The fewest writes that give a Service its endpoints. No I/O.

The aim is few writes, not full slices: nothing is ever moved just to balance them.
"""

import ipaddress
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

from rollcall.model.bodies import Labels
from rollcall.model.endpoints import endpoints_of
from rollcall.model.members import Member
from rollcall.model.services import Service
from rollcall.model.slices import (
    HEADLESS,
    MANAGED_BY,
    MANAGER,
    NO_TARGET,
    SERVICE_NAME,
    Content,
    Endpoint,
    Group,
    Slice,
)
from rollcall.publish.slices.external import Addresses, External, OfferedEndpoints

MAX_ENDPOINTS = 100

_UID, _ADDRESSES = attrgetter("uid"), attrgetter("addresses")


class DesiredEndpoints(NamedTuple):
    """The endpoints that a Service's slices should hold."""

    endpoints: Mapping[Group, Sequence[Endpoint]]
    refused: Sequence[str]
    """Addresses that the API server would reject a whole slice for."""


class Write(NamedTuple):
    """One change to a slice. A creation has no `old`, and a deletion has no `new`."""

    old: Slice | None
    new: Content | None


class Changed(NamedTuple):
    """What has changed since a Service's slices were right."""

    pods: Set[str]
    """By UID."""
    addresses: Set[Addresses] = frozenset()
    """Those at which an endpoint from outside may have come, gone or changed."""

    def covers(self, endpoint: Endpoint) -> bool:
        if endpoint.pod == NO_TARGET:
            return endpoint.addresses in self.addresses
        return endpoint.uid in self.pods


@dataclass
class _Draft:
    old: Slice | None
    endpoints: list[Endpoint]
    dirty: bool

    @property
    def room(self) -> int:
        return MAX_ENDPOINTS - len(self.endpoints)

    def take(self, waiting: list[Endpoint]) -> None:
        room, self.dirty = self.room, True
        self.endpoints += waiting[:room]
        del waiting[:room]


def desired_endpoints(
    service: Service, members: Iterable[Member], external: External | None = None
) -> DesiredEndpoints:
    pairs = [pair for member in members for pair in endpoints_of(member, service)]
    if external:
        # A pod of ours can come back from outside, with older news of itself.
        own = {endpoint.addresses for _, endpoint in pairs}
        pairs += [
            (group, each) for (group, _), each in external.items() if each.addresses not in own
        ]
    endpoints, refused = defaultdict(list), []
    for group, endpoint in pairs:
        if _is_allowed(endpoint.addresses[0]):
            endpoints[group].append(endpoint)
        else:
            refused.append(endpoint.addresses[0])
    return DesiredEndpoints(endpoints, sorted(refused))


def plan(
    service: Service, desired: DesiredEndpoints, existing: Sequence[Slice], manager: str = MANAGER
) -> list[Write]:
    """Return the writes that turn the existing slices into the desired ones.

    Creations come first and deletions last, so that no endpoint is missing in between.
    """
    labels = _labels(service, manager)
    # A slice of an earlier Service with this name is never reused: it is about to be collected.
    owned = [each for each in existing if each.content.owner == service.uid]
    wanted: list[tuple[Slice | None, Content]] = []
    for group, endpoints in desired.endpoints.items():
        in_group = [each for each in owned if each.content.group == group]
        for draft in _pack(endpoints, in_group, labels):
            wanted.append((draft.old, Content(labels, service.uid, group, tuple(draft.endpoints))))
    for family in service.families:
        if all(group.family != family for group in desired.endpoints):
            wanted.append((None, Content(labels, service.uid, Group(family, frozenset()), ())))
    kept = {old.uid for old, _ in wanted if old}
    spare = [each for each in existing if each.uid not in kept]
    writes = [Write(old or _recycle(spare, new), new) for old, new in wanted]
    creations = [write for write in writes if not write.old and service.deleted is None]
    updates = [w for w in writes if w.old and w.new and not _is_current(w.old.content, w.new)]
    return [*creations, *updates, *(Write(each, None) for each in spare)]


def amend(
    service: Service,
    changed: Changed,
    members: Sequence[Member],
    existing: Sequence[Slice],
    offered: OfferedEndpoints | None = None,
) -> list[Write] | None:
    """Plan for a few changes, reading only the slices concerned.

    `members` are the changed pods that are still selected. Returns None if the full plan is needed.
    """
    touched = [s for s in existing if not changed.pods.isdisjoint(map(_UID, s.content.endpoints))]
    external: External = {}
    if offered is not None and (offered or changed.addresses):
        # A pod hides what is offered at its address, so there too an endpoint may come or go.
        held = {e.addresses for s in touched for e in s.content.endpoints if e.uid in changed.pods}
        held.update((ip,) for member in members for ip in member.pod.ips)
        changed = changed._replace(addresses=held.union(changed.addresses))
        touched = [s for s in existing if _has_any(s, changed.addresses)]
        staying = (e for each in touched for e in each.content.endpoints if not changed.covers(e))
        external = offered.at(changed.addresses - set(map(_ADDRESSES, staying)))
    fresh = desired_endpoints(service, members, external)
    for group, endpoints in fresh.endpoints.items():
        in_group = [each for each in existing if each.content.group == group]
        if not in_group:
            return None
        room = sum(_room(each, changed) for each in touched if each.content.group == group)
        if room < len(endpoints):
            others = (each for each in in_group if len(each.content.endpoints) < MAX_ENDPOINTS)
            touched += [each for each in others if each not in touched]
    wanted = defaultdict(list, {group: list(each) for group, each in fresh.endpoints.items()})
    for each in touched:
        wanted[each.content.group] += (e for e in each.content.endpoints if not changed.covers(e))
    if fresh.refused or not all(wanted.values()):  # a family may now need its placeholder
        return None
    families = tuple(each for each in service.families if any(g.family == each for g in wanted))
    return plan(replace(service, families=families), DesiredEndpoints(wanted, ()), touched)


def _is_current(old: Content, new: Content) -> bool:
    """Whether a slice needs no write. An origin that it has yet to record is not worth one."""
    if old == new:
        return True
    if len(old.endpoints) != len(new.endpoints):
        return False
    as_recorded = (
        now._replace(origins=was.origins) if now.origins and not was.origins else now
        for was, now in zip(old.endpoints, new.endpoints, strict=True)
    )
    return old == new._replace(endpoints=tuple(as_recorded))


def _has_any(old: Slice, addresses: Set[Addresses]) -> bool:
    return not addresses.isdisjoint(map(_ADDRESSES, old.content.endpoints))


def _room(old: Slice, changed: Changed) -> int:
    return MAX_ENDPOINTS - sum(not changed.covers(each) for each in old.content.endpoints)


def _pack(endpoints: Sequence[Endpoint], existing: Sequence[Slice], labels: Labels) -> list[_Draft]:
    unplaced = {endpoint.identity: endpoint for endpoint in endpoints}
    drafts = []
    for old in existing:
        present = (
            unplaced.pop(each.identity, None) for each in old.content.endpoints[:MAX_ENDPOINTS]
        )
        if still := [endpoint for endpoint in present if endpoint]:
            new = old.content._replace(labels=labels, endpoints=tuple(still))
            drafts.append(_Draft(old, still, dirty=not _is_current(old.content, new)))
    waiting = sorted(unplaced.values(), key=lambda endpoint: endpoint.pod)
    # Slices that are being written anyway take new endpoints for free.
    for draft in sorted((draft for draft in drafts if draft.dirty), key=lambda draft: draft.room):
        draft.take(waiting)
    while waiting:
        fitting = [draft for draft in drafts if draft.room >= len(waiting)]
        if not fitting:
            drafts.append(_Draft(None, [], dirty=True))
        min(fitting or drafts[-1:], key=lambda draft: draft.room).take(waiting)
    return drafts


def _recycle(spare: list[Slice], new: Content) -> Slice | None:
    """Turn a deletion and a creation into one update, or into nothing if they cancel out."""
    fitting = [
        s
        for s in spare
        if (s.content.owner, s.content.group.family) == (new.owner, new.group.family)
    ]
    if chosen := max(fitting, key=lambda each: each.content == new, default=None):
        spare.remove(chosen)
    return chosen


def _labels(service: Service, manager: str) -> Labels:
    labels = {key: value for key, value in service.labels.items() if key != HEADLESS}
    ours = {SERVICE_NAME: service.key.name, MANAGED_BY: manager}
    return labels | ours | ({HEADLESS: ""} if service.headless else {})


def _is_allowed(ip: str) -> bool:
    # Parsing is slow, and almost no address starts like one that is refused.
    if not ip.startswith(("0.", "127.", "169.254.", "224.0.0.", "::", "fe", "ff")):
        return True
    address = ipaddress.ip_address(ip)
    return not (
        address.is_unspecified
        or address.is_loopback
        or address.is_link_local
        or address.is_multicast
    )
