"""What one Cloud Map service should hold, and the step that takes an instance there. No I/O."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rollcall.clients.cloudmap import Attributes, Service
from rollcall.clients.installation import Installation
from rollcall.model.members import Member
from rollcall.model.pods import Pod
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap import attributes
from rollcall.publish.cloudmap.claims import Claim, Standing


class Wish(NamedTuple):
    """One source's wish for one pod."""

    claim: Claim
    member: Member
    marks: Attributes
    attributes: Attributes | None
    """None if the instance may stay but not be created."""


class Register(NamedTuple):
    attributes: Attributes


class Deregister(NamedTuple):
    pass


Step = Register | Deregister


@dataclass
class Desired:
    wishes: dict[str, list[Wish]] = field(default_factory=dict)
    """By instance ID, the strongest first."""
    problems: dict[SourceKey, Problem] = field(default_factory=dict)
    dropped_labels: dict[SourceKey, set[str]] = field(default_factory=dict)


def desire(
    claims: Iterable[tuple[Claim, Iterable[Member]]],
    held: Container[str],
    service: Service,
    installation: Installation,
) -> Desired:
    """`held` has the UIDs of pods that are not registrable but may not be withdrawn yet."""
    desired = Desired()
    for claim, members in claims:
        marks = attributes.marks_of(claim.source.key, installation)
        for member in members:
            if member.registrable or member.pod.uid in held:
                wish = Wish(claim, member, marks, _describe(desired, claim, member, marks, service))
                desired.wishes.setdefault(instance_id(member.pod), []).append(wish)
    for rivals in desired.wishes.values():
        if len(rivals) > 1:
            rivals.sort(key=_precedence)
    return desired


def instance_id(pod: Pod) -> str:
    return pod.ips[0]


def next_step(wishes: Sequence[Wish], found: Attributes | None, *, sure: bool) -> Step | None:
    """`found` is an instance of ours, or None. Unless `sure`, it is only what may be there."""
    wanted = next(filter(None, (_grant(wish, found) for wish in wishes)), None)
    if wanted is None:
        return None if found is None else Deregister()
    if sure and found is not None and attributes.equivalent(wanted, found):
        return None
    return Register(wanted)


def _describe(
    desired: Desired, claim: Claim, member: Member, marks: Attributes, service: Service
) -> Attributes | None:
    key, spec = claim.source.key, claim.source.cloud_map
    if spec is None or claim.standing is Standing.FROZEN or not member.registrable:
        return None
    try:
        description = attributes.describe(member, spec, marks, service)
    except RollcallError as error:
        # The least, so that the message does not depend on the order in which pods were seen.
        desired.problems[key] = min(error.problem, desired.problems.get(key, error.problem))
        return None
    if description.dropped_labels:
        desired.dropped_labels.setdefault(key, set()).update(description.dropped_labels)
    return description.attributes


def _precedence(wish: Wish) -> tuple[object, ...]:
    pod, source = wish.member.pod, wish.claim.source
    between_pods = not wish.member.registrable, -pod.created, pod.uid
    between_sources = wish.attributes is None, wish.claim.standing, source.created, source.key
    return between_pods + between_sources


def _grant(wish: Wish, found: Attributes | None) -> Attributes | None:
    """The attributes that a wish comes to, given what is there."""
    if found is None or not attributes.stands_for(found, wish.member.pod):
        return wish.attributes
    if wish.claim.standing is Standing.FROZEN:
        return found if attributes.owner_of(found) == wish.claim.source.key else None
    if wish.claim.standing is Standing.LEAVING or wish.attributes is None:
        # Callers of the old service may filter on attributes that the new spec no longer has.
        return {**found, **wish.marks}
    return wish.attributes
