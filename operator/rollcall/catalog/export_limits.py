"""Which of a cluster's exports are left out when there is no room for all.

The exporter and its peers go by this one rule, and it depends on the sizes alone, so that every
replica agrees.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from rollcall.model.problems import Problem
from rollcall.model.sources import SourceKey
from rollcall.wire import peering


class Size(NamedTuple):
    """What one export takes of the room that all of a cluster's share."""

    endpoints: int
    bytes: int = 0


class Sizes:
    """The size of each export, with totals, so that a change costs little while all of them fit."""

    def __init__(self) -> None:
        self._sizes: dict[SourceKey, Size] = {}
        self._endpoints = 0
        self._bytes = 0

    def put(self, key: SourceKey, size: Size) -> None:
        self.drop(key)
        self._sizes[key] = size
        self._endpoints += size.endpoints
        self._bytes += size.bytes

    def drop(self, key: SourceKey) -> None:
        size = self._sizes.pop(key, Size(0))
        self._endpoints -= size.endpoints
        self._bytes -= size.bytes

    def spare_bytes(self, left_out: Iterable[SourceKey]) -> int:
        freed = sum(self._sizes[key].bytes for key in left_out)
        return peering.MAX_EXPORT_BYTES - self._bytes + freed

    def over_limits(self) -> dict[SourceKey, Problem]:
        fits = (
            self._bytes <= peering.MAX_EXPORT_BYTES
            and self._endpoints <= peering.MAX_ENDPOINTS
            and len(self._sizes) <= peering.MAX_EXPORTS
        )
        return {} if fits else over_limits(self._sizes)


def over_limits(sizes: Mapping[SourceKey, Size]) -> dict[SourceKey, Problem]:
    """Return the exports to leave out so that the rest fit, each with why."""
    in_bytes = f"{peering.MAX_MESSAGE_BYTES >> 20} MiB"
    in_endpoints = f"{peering.MAX_ENDPOINTS:,} endpoints"
    limits = (
        ({key: size.bytes for key, size in sizes.items()}, peering.MAX_EXPORT_BYTES, in_bytes),
        ({key: size.endpoints for key, size in sizes.items()}, peering.MAX_ENDPOINTS, in_endpoints),
        (dict.fromkeys(sizes, 1), peering.MAX_EXPORTS, f"{peering.MAX_EXPORTS:,} exports"),
    )
    left_out: dict[SourceKey, Problem] = {}
    # One that could never fit goes first, so that no other gives way to it in vain.
    for amounts, limit, words in limits:
        problem = Problem("Oversized", f"It is larger than the {words} that a cluster may export.")
        left_out |= {key: problem for key, amount in amounts.items() if amount > limit}
    for amounts, limit, words in limits:
        message = f"A cluster may offer {words} in all, and this namespace takes the most of that."
        remaining = {key: amount for key, amount in amounts.items() if key not in left_out}
        left_out |= dict.fromkeys(_excess(remaining, limit), Problem("Oversized", message))
    return left_out


def _excess(amounts: Mapping[SourceKey, int], limit: int) -> Iterator[SourceKey]:
    """Yield the largest export of the namespace that takes the most, until the rest fit."""
    total = sum(amounts.values())
    if total <= limit:
        return
    ascending = defaultdict(list)
    for key in sorted(amounts, key=lambda key: (amounts[key], key)):
        ascending[key.namespace].append(key)
    heap = [(-sum(amounts[key] for key in keys), name) for name, keys in ascending.items()]
    heapq.heapify(heap)
    while total > limit:
        negated, namespace = heap[0]
        key = ascending[namespace].pop()
        total -= amounts[key]
        heapq.heapreplace(heap, (negated + amounts[key], namespace))
        yield key
