"""Whether a source has anywhere to send traffic, which is not whether its outputs are in sync."""

from typing import NamedTuple

from rollcall.catalog.state import ClusterState
from rollcall.catalog.status import Condition
from rollcall.model.conditions import AVAILABLE
from rollcall.model.sources import Source


class EndpointCounts(NamedTuple):
    ready: int
    unready: int
    complete: bool
    """False while the source may have endpoints that this replica has yet to hear of."""

    @property
    def is_conclusive(self) -> bool:
        return self.complete or self.ready > 0


def count_endpoints(source: Source, state: ClusterState) -> EndpointCounts | None:
    """Count a source's pods and imported endpoints. None if it has no way of selecting any."""
    key, catalog = source.key, state.catalog
    external = [each for each in (key, *source.backends) if each.is_external]
    if source.reads_slices:
        return EndpointCounts(len(source.addresses or ()), 0, complete=True)
    if source.selector is None and not (source.backends or source.selector_invalid or external):
        return None
    if source.selector_invalid:
        members = catalog.members_of(key)
        pods, ready = len(members), sum(each.ready for each in members)
    else:
        pods, ready = len(catalog.entries[key].members), catalog.entries[key].ready
    outside = sum(len(each.backends) for each in filter(None, map(state.shards.merged, external)))
    unknown = catalog.members_unknown(key) or any(map(state.shards.unknown_reason, external))
    return EndpointCounts(ready + outside, pods - ready, complete=not unknown)


def availability(counts: EndpointCounts) -> Condition:
    """Return the condition. It has no number, since a write to a Service wakes every kube-proxy."""
    if counts.ready:
        return Condition(AVAILABLE, True, "EndpointsReady", "It has a ready endpoint.")
    if not counts.complete:
        return Condition(AVAILABLE, None, "Pending", "Some of its endpoints are unknown.")
    message = "None of its pods is ready." if counts.unready else "It has no endpoint at all."
    return Condition(AVAILABLE, False, "NoReadyEndpoints", message)
