"""Keeps an order of rules that was given by priority, under Gateway API's order by specificity.

Where a later rule's match is more specific, and so would win, the earlier rule is given one more
match: the requests that both take. That ranks at least as high, and a tie goes to the earlier rule.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rollcall.model.routes.matches import ANY_PATH, EXACT, PREFIX, Match, Named, Pattern

MAX_MATCHES = 64
"""The CRD's limit for one rule."""


class InexpressibleError(Exception):
    """Some requests may meet both of two conditions, but no one condition says so."""


class Overtaken(NamedTuple):
    """The requests that two rules both take will go to the later. Each is given by its index."""

    earlier: int
    later: int


def keep_order(in_order: Sequence[Match]) -> tuple[list[list[Match]], list[Overtaken]]:
    """Return each rule's matches, starting with its own, and where that is not enough."""
    matches, overtaken = [[each] for each in in_order], set()
    for earlier in reversed(range(len(in_order))):
        own, kept = in_order[earlier], matches[earlier]
        rivals = ((n, m) for n in range(earlier + 1, len(in_order)) for m in matches[n])
        for later, rival in (each for each in rivals if each[1].rank > own.rank):
            try:
                both = intersection(own, rival)
            except InexpressibleError:
                overtaken.add(Overtaken(earlier, later))
                continue
            if both is None or both in kept:
                continue
            if len(kept) < MAX_MATCHES:
                kept.append(both)
            else:
                overtaken.add(Overtaken(earlier, later))
    return matches, sorted(overtaken)


def intersection(a: Match, b: Match) -> Match | None:
    """Return the match that takes what both take, or None if no request is taken by both."""
    if a.method and b.method and a.method != b.method:
        return None
    pairs = [(a.path, b.path), *_namesakes(a.headers, b.headers), *_namesakes(a.query, b.query)]
    if any(_are_disjoint(*pair) for pair in pairs):
        return None
    lengths = None
    if a.grpc_lengths and b.grpc_lengths:
        lengths = max(a.grpc_lengths, b.grpc_lengths)
    headers, query = _joined(a.headers, b.headers), _joined(a.query, b.query)
    return Match(_narrower(a.path, b.path), a.method or b.method, headers, query, lengths)


def _namesakes(a: Named, b: Named) -> list[tuple[Pattern, Pattern]]:
    others = dict(b)
    return [(pattern, others[name]) for name, pattern in a if name in others]


def _joined(a: Named, b: Named) -> Named:
    joined = dict(a)
    for name, pattern in b:
        joined[name] = _narrower(joined.get(name, pattern), pattern)
    return tuple(sorted(joined.items()))


def _are_disjoint(a: Pattern, b: Pattern) -> bool:
    """Whether nothing matches both. Of two regular expressions, that is not known."""
    if ANY_PATH in (a, b):
        return False
    if a.type == EXACT:
        return not b.matches(a.value)
    if b.type == EXACT:
        return not a.matches(b.value)
    return a.type == b.type == PREFIX and not (a.matches(b.value) or b.matches(a.value))


def _narrower(a: Pattern, b: Pattern) -> Pattern:
    """Of two patterns that are not disjoint, return the one that implies the other."""
    if a == b or a.type == EXACT or b == ANY_PATH:
        return a
    if b.type == EXACT or a == ANY_PATH:
        return b
    if a.type == b.type == PREFIX:
        return max(a, b)
    raise InexpressibleError
