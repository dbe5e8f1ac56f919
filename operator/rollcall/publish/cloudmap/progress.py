"""How far one source has got in one Cloud Map service, and how that is put to its user."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from rollcall.catalog.status import Condition
from rollcall.model.bodies import Body
from rollcall.model.cloudmap import Target
from rollcall.model.conditions import CLOUD_MAP_SYNCED
from rollcall.model.members import Member
from rollcall.model.problems import Problem, count_of, some_of
from rollcall.model.sources import Source, SourceKey
from rollcall.publish.cloudmap.adoption import unclaimed
from rollcall.publish.cloudmap.attributes import owner_of
from rollcall.publish.cloudmap.plan import instance_id
from rollcall.publish.cloudmap.registry import Registry


@dataclass
class Progress:
    """Lists hold instance IDs."""

    registered: list[str] = field(default_factory=list)
    pending: list[str] = field(default_factory=list)
    clashes: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)
    unplaced: bool = False
    """A pod whose withdrawal is held has no instance here, and cannot be given one."""
    shared_with: set[SourceKey] = field(default_factory=set)
    problem: Problem | None = None

    @property
    def confirmed(self) -> bool:
        return not (self.pending or self.clashes or self.unplaced or self.problem)


def measure(key: SourceKey, registry: Registry) -> Progress:
    """Call this after `registry.converge()`, when every step that is needed is under way."""
    desired, ours = registry.desired(), registry.ours()
    wished = {i: w for i, each in desired.wishes.items() for w in each if w.claim.source.key == key}
    owned = {each for each, found in ours.items() if owner_of(found) == key}
    progress = Progress()
    for each in sorted(owned.union(wished)):
        wish = wished.get(each)
        if registry.is_foreign(each):
            progress.clashes += [each] if wish and wish.description else []
            continue
        if registry.is_pending(each):
            progress.pending.append(each)
            progress.problem = progress.problem or registry.problem(each)
        if found := registry.listing.instances.get(each):
            progress.registered.append(each)
            progress.held += [each] if wish and wish.held else []
            progress.shared_with |= {owner_of(found) or key} - {key}
        elif wish and wish.held:
            progress.unplaced = True
    progress.problem = progress.problem or min(desired.problems.get(key, {}).values(), default=None)
    return progress


def verdict(key: SourceKey, member: Member, registry: Registry, target: Target) -> Problem:
    """How one registrable pod stands, for its readiness gate."""
    each, problems = instance_id(member.pod), registry.desired().problems.get(key, {})
    wishes = registry.desired().wishes.get(each)
    if problem := problems.get("") or problems.get(each) or registry.problem(each):
        return problem
    if registry.is_foreign(each):
        return _clash(target, [each])
    if registry.is_pending(each) or not (wishes and each in registry.listing.instances):
        return Problem("Syncing", f"Waiting for Cloud Map to confirm {each} in {target}.")
    return Problem("Registered", f"Cloud Map has confirmed {each}.")


def shortfall(progress: Progress, target: Target, *, nodes_lost: bool) -> Problem | None:
    if progress.problem:
        return progress.problem
    if progress.clashes:
        return _clash(target, progress.clashes)
    if progress.held and nodes_lost:
        return Problem(
            "WithdrawalsHeld",
            f"Most Nodes are not Ready, so {count_of(len(progress.held), 'instance')} on lost "
            f"Nodes will stay in {target}. Check the control plane's view of the Nodes.",
        )
    if waiting := len({*progress.pending, *progress.held}):
        return Problem("Syncing", f"Waiting for {count_of(waiting, 'change')} in {target}.")
    return None


def notes(source: Source, progress: Progress, registry: Registry) -> Iterator[Problem]:
    """What its user should know about a source whose instances are in order."""
    if strays := unclaimed(source, registry.listing.instances):
        yield Problem(
            "UnclaimedInstances",
            f"Instances with its App Mesh names match no pod here: {some_of(sorted(strays))}. They "
            "may be another cluster's. If there is no other, --app-mesh-only-cluster removes them.",
        )
    if dropped := registry.desired().dropped_labels.get(source.key):
        yield Problem(
            "LabelsDropped", f"These labels are not attributes: {some_of(sorted(dropped), 20)}."
        )
    if registry.review.note and source.cloud_map and source.cloud_map.ttl is not None:
        yield registry.review.note
    if rivals := some_of(sorted(map(str, progress.shared_with))):
        yield Problem("Synced", f"Some carry the attributes of {rivals}, which has the same IPs.")


def synced(progress: Progress, target: Target, fields: Body, remarks: list[Problem]) -> Condition:
    count = f"{target} has {count_of(len(progress.registered), 'instance')} from this source."
    message = " ".join([count, *(remark.message for remark in remarks)])
    reason = remarks[0].reason if remarks else "Synced"
    return Condition(CLOUD_MAP_SYNCED, True, reason, message, fields, needs_finalizer=True)


def failed(problem: Problem, fields: Body | None = None) -> Condition:
    return Condition(CLOUD_MAP_SYNCED, False, *problem, fields or {}, needs_finalizer=True)


def undecided() -> Condition:
    return Condition(
        CLOUD_MAP_SYNCED, None, "Pending", "Looking at Cloud Map.", needs_finalizer=True
    )


def _clash(target: Target, ids: list[str]) -> Problem:
    return Problem(
        "InstanceClash",
        f"{target} has instances that are not this cluster's under the IDs {some_of(ids)}. "
        "Rollcall leaves them alone; deregister them if they are stale.",
    )
