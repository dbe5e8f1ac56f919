"""What one Cloud Map service should hold, and the step that takes an instance there. No I/O."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rollcall.clients.installation import Installation
from rollcall.model.aws import Attributes, Service
from rollcall.model.members import Member, PodState
from rollcall.model.pods import Pod
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.sources import APP_MESH, SourceKey
from rollcall.publish.cloudmap import attributes
from rollcall.publish.cloudmap.attributes import Description
from rollcall.publish.cloudmap.claims import Claim, Standing

_ALIASES_ONLY = Problem(
    "UnsupportedService",
    "The service has a CNAME record, which cannot point at a pod. Use another service.",
)


class Wish(NamedTuple):
    """One source's wish for one pod."""

    claim: Claim
    member: Member
    marks: Attributes
    healthy: bool
    description: Description | None
    """None if the instance may stay but not be created."""

    @property
    def held(self) -> bool:
        return self.healthy and not self.member.registrable


class Register(NamedTuple):
    attributes: Attributes


class Deregister(NamedTuple):
    pass


class ReportHealth(NamedTuple):
    healthy: bool


Step = Register | Deregister | ReportHealth


class Found(NamedTuple):
    """An instance of ours."""

    attributes: Attributes
    sure: bool = True
    """If not, this is only what a write with no known outcome may have left."""
    healthy: bool | None = None


@dataclass
class Desired:
    wishes: dict[str, list[Wish]] = field(default_factory=dict)
    """By instance ID, the strongest first."""
    problems: dict[SourceKey, dict[str, Problem]] = field(default_factory=dict)
    """By source, then by instance ID; under "" if about the service as a whole."""
    dropped_labels: dict[SourceKey, set[str]] = field(default_factory=dict)


def desire(
    claims: Iterable[tuple[Claim, Iterable[Member]]],
    held: Container[str],
    service: Service,
    installation: Installation,
) -> Desired:
    """`held` has the UIDs of pods that are not registrable but may not be withdrawn yet."""
    desired = Desired()
    staying = (PodState.UNREADY, PodState.NODE_LOST) if service.custom_health else ()
    for claim, members in claims:
        if "CNAME" in service.record_types:
            desired.problems[claim.source.key] = {"": _ALIASES_ONLY}
            continue
        marks = attributes.marks_of(claim.source.key, installation)
        for member in members:
            healthy = member.registrable or member.pod.uid in held
            if healthy or member.state in staying:
                description = _describe(desired, claim, member, marks, service)
                wish = Wish(claim, member, marks, healthy, description)
                desired.wishes.setdefault(instance_id(member.pod), []).append(wish)
    for rivals in desired.wishes.values():
        if len(rivals) > 1:
            rivals.sort(key=_precedence)
    return desired


def instance_id(pod: Pod) -> str:
    return pod.ips[0]


def next_step(
    wishes: Sequence[Wish],
    found: Found | None,
    service: Service,
    is_unknown: Callable[[SourceKey], bool] = lambda owner: False,
) -> Step | None:
    """An instance stays if what its owner wants is unknown."""
    for wish in wishes:
        if wanted := _grant(wish, found.attributes if found else None):
            break
    else:
        owner = attributes.owner_of(found.attributes) if found else None
        return Deregister() if found and not (owner and is_unknown(owner)) else None
    if not (found and found.sure and attributes.equivalent(wanted, found.attributes)):
        return Register(attributes.with_initial_health(wanted, wish.healthy))
    if service.custom_health and found.healthy != wish.healthy:
        return ReportHealth(wish.healthy)
    return None


def _describe(
    desired: Desired, claim: Claim, member: Member, marks: Attributes, service: Service
) -> Description | None:
    key, spec = claim.source.key, claim.source.cloud_map
    if spec is None or claim.standing is Standing.FROZEN or not member.registrable:
        return None
    try:
        description = attributes.describe(member, spec, marks, service)
    except RollcallError as error:
        desired.problems.setdefault(key, {})[instance_id(member.pod)] = error.problem
        return None
    if description.dropped:
        desired.dropped_labels.setdefault(key, set()).update(description.dropped)
    return description


def _precedence(wish: Wish) -> tuple[object, ...]:
    pod, source = wish.member.pod, wish.claim.source
    between_pods = not wish.member.registrable, not wish.healthy, -pod.created, pod.uid
    able = wish.description is None, wish.claim.standing
    return (*between_pods, *able, source.key.kind == APP_MESH, source.created, source.key)


def _grant(wish: Wish, found: Attributes | None) -> Attributes | None:
    """The attributes that a wish comes to, given what is there."""
    description = wish.description
    if found is None or not attributes.stands_for(found, wish.member.pod):
        return description.attributes if description else None
    if wish.claim.standing is Standing.FROZEN:
        return found if attributes.owner_of(found) == wish.claim.source.key else None
    if wish.claim.standing is Standing.LEAVING or description is None:
        # Callers of the old service may filter on attributes that the new spec no longer has.
        return {**found, **wish.marks}
    # An adopted instance can hold labels for which our marks would leave no room.
    whole = {**description.dropped, **description.attributes} if description.dropped else {}
    return found if whole and attributes.equivalent(whole, found) else description.attributes
