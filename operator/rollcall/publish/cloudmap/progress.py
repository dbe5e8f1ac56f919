"""How far one source has got in one Cloud Map service, and how that is put to its user."""

from dataclasses import dataclass, field

from rollcall.catalog.board import Report
from rollcall.catalog.store import Catalog
from rollcall.model.bodies import Body
from rollcall.model.cloudmap import Target
from rollcall.model.problems import Problem, count_of, some_of
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap.attributes import owner_of
from rollcall.publish.cloudmap.registry import Registry

CONDITION = "CloudMapSynced"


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
    dropped_labels: set[str] = field(default_factory=set)
    problem: Problem | None = None

    @property
    def confirmed(self) -> bool:
        return not (self.pending or self.clashes or self.unplaced or self.problem)


def measure(key: SourceKey, registry: Registry) -> Progress:
    """Call this after `registry.converge()`, when every step that is needed is under way."""
    desired, ours = registry.desired(), registry.ours()
    wished = {i: w for i, each in desired.wishes.items() for w in each if w.claim.source.key == key}
    owned = {instance_id for instance_id, found in ours.items() if owner_of(found) == key}
    progress = Progress(dropped_labels=desired.dropped_labels.get(key, set()))
    for instance_id in sorted(owned.union(wished)):
        wish = wished.get(instance_id)
        if registry.is_foreign(instance_id):
            if wish and wish.attributes:
                progress.clashes.append(instance_id)
            continue
        if instance_id in registry.busy:
            progress.pending.append(instance_id)
            progress.problem = progress.problem or registry.problem(instance_id)
        if found := registry.listing.instances.get(instance_id):
            progress.registered.append(instance_id)
            if wish and not wish.member.registrable:
                progress.held.append(instance_id)
            if (owner := owner_of(found)) and owner != key:
                progress.shared_with.add(owner)
        elif wish and not wish.member.registrable:
            progress.unplaced = True
    progress.problem = progress.problem or desired.problems.get(key)
    return progress


def failed(problem: Problem, fields: Body | None = None) -> Report:
    return Report(CONDITION, False, *problem, fields or {}, holds_source=True)


def undecided() -> Report:
    return Report(CONDITION, None, "Pending", "Looking at Cloud Map.", holds_source=True)


def removing(target: Target) -> Problem:
    return Problem("Syncing", f"It has yet to finish leaving {target}.")


def synced(progress: Progress, target: Target, fields: Body) -> Report:
    message = f"{target} has {count_of(len(progress.registered), 'instance')}."
    if progress.shared_with:
        rivals = some_of(sorted(map(str, progress.shared_with)))
        message += f" Some carry the attributes of {rivals}, which has the same addresses."
    if progress.dropped_labels:
        message += (
            f" Labels that cannot be attributes: {some_of(sorted(progress.dropped_labels), 20)}."
        )
    return Report(CONDITION, True, "Synced", message, fields, holds_source=True)


def shortfall(progress: Progress, target: Target, *, nodes_lost: bool) -> Problem | None:
    if progress.problem:
        return progress.problem
    if progress.clashes:
        return Problem(
            "InstanceClash",
            f"{target} has instances that are not this cluster's under the IDs "
            f"{some_of(progress.clashes)}. Rollcall leaves them alone; deregister them if stale.",
        )
    if progress.held and nodes_lost:
        return Problem(
            "WithdrawalsHeld",
            f"Most Nodes are not Ready, so {count_of(len(progress.held), 'instance')} on lost "
            f"Nodes will stay in {target}. Check the control plane's view of the Nodes.",
        )
    if waiting := len({*progress.pending, *progress.held}):
        return Problem("Syncing", f"Waiting for {count_of(waiting, 'change')} in {target}.")
    return None


def report_disabled(catalog: Catalog, key: SourceKey) -> Report | None:
    message = "Rollcall runs with --no-cloud-map (cloudMap.enabled in the chart); turn it on."
    wanted = catalog.entries[key].source.cloud_map
    return Report(CONDITION, False, "Disabled", message) if wanted else None
