"""Who owns each name. A name has one owner, and a claim that is refused affects nobody else."""

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rollcall.catalog.store import Catalog
from rollcall.model.contracts import contract_of
from rollcall.model.names import NameClaim, NameRules, refused
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.sources import Source, SourceKey
from rollcall.runtime.multimap import MultiMap
from rollcall.runtime.signals import Signal


class _Asked(NamedTuple):
    source: Source
    claims: list[NameClaim]
    denials: list[Problem]
    faults: list[Problem]
    """In its ports."""


class _ClaimIndex:
    """A set of claims, which finds those that may conflict with one without reading the others."""

    def __init__(self, rules: NameRules) -> None:
        self._rules = rules
        # Both are by a name, and by whether the claim is shared.
        self._at: MultiMap[tuple[str, bool], NameClaim] = MultiMap()
        self._under: MultiMap[tuple[str, bool], NameClaim] = MultiMap()

    def __contains__(self, claim: NameClaim) -> bool:
        return claim in self._at[claim.name, claim.shared]

    def add(self, claim: NameClaim) -> None:
        self._at.add((claim.name, claim.shared), claim)
        for name in self._rules.ancestors(claim.name):
            self._under.add((name, claim.shared), claim)

    def discard(self, claim: NameClaim) -> None:
        self._at.discard((claim.name, claim.shared), claim)
        for name in self._rules.ancestors(claim.name):
            self._under.discard((name, claim.shared), claim)

    def shared_at(self, name: str) -> Iterable[NameClaim]:
        return self._at[name, True]

    def near(self, claim: NameClaim) -> Iterator[NameClaim]:
        """Yield the claims to the same name, and to names above and below it."""
        names = [claim.name, *self._rules.ancestors(claim.name)]
        for shared in (False,) if claim.shared else (False, True):  # shared ones never conflict
            yield from self._under[claim.name, shared]
            for name in names:
                yield from self._at[name, shared]


class Names:
    """Decides between the sources that claim a name.

    A claim is granted unless a granted one that takes precedence excludes it.
    """

    def __init__(self, catalog: Catalog, rules: NameRules) -> None:
        self.rules = rules
        self.changed: Signal[SourceKey] = Signal()
        """A source has won or lost a name because of another."""
        self._catalog = catalog
        self._asked: dict[SourceKey, _Asked] = {}
        self._claims = _ClaimIndex(rules)
        self._granted = _ClaimIndex(rules)
        self._outranked: dict[NameClaim, NameClaim] = {}
        """Each claim that is not granted, with the first that excludes it."""
        catalog.entry_changed.subscribe(self._on_entry)

    def granted(self, key: SourceKey) -> list[NameClaim]:
        claims = self._asked[key].claims if key in self._asked else ()
        return [claim for claim in claims if claim not in self._outranked]

    def held_alone(self, key: SourceKey) -> list[str]:
        """Return a source's own name and then its hostnames, but not its Cloud Map name."""
        return [claim.name for claim in self.granted(key) if not claim.shared]

    def sharing(self, name: str) -> list[SourceKey]:
        """Return the sources and imports that have a Cloud Map name."""
        return [claim.key for claim in self._granted.shared_at(name)]

    def problems(self, key: SourceKey) -> list[Problem]:
        """Return why a source lacks a name or a port that it asks for."""
        if key not in self._asked:
            return []
        _, claims, denials, faults = self._asked[key]
        outranked = (each for each in claims if each in self._outranked and not each.is_optional)
        lost = (_held(each, self._outranked[each]) for each in outranked)
        return [*denials, *lost, *faults]

    def _on_entry(self, key: SourceKey) -> None:
        source = self._catalog.served_source(key)
        before, old, *_ = self._asked.get(key, (None, []))
        if source is before:
            return
        self._asked.pop(key, None)
        asked = list(self.rules.claims(source)) if source else []
        new = [each for each in asked if isinstance(each, NameClaim)]
        if source:
            denials = [each for each in asked if isinstance(each, Problem)]
            self._asked[key] = _Asked(source, new, denials, _faults(source))
        unsettled = set(new).difference(old)
        for claim in unsettled:
            self._claims.add(claim)
        withdrawn = set(old).difference(new)
        for claim in withdrawn:
            self._claims.discard(claim)
        for claim in withdrawn:
            if self._outranked.pop(claim, None) is None:
                self._granted.discard(claim)
                unsettled.update(self._affected_by(claim))
        self._arbitrate(unsettled)

    def _arbitrate(self, unsettled: set[NameClaim]) -> None:
        """Decide these claims and all that depend on them, and announce what changed.

        A decision affects only claims that come later, so in order of precedence each is made once.
        """
        heap = sorted(unsettled)
        while heap:
            claim = heapq.heappop(heap)
            before, rival = self._outranked.pop(claim, None), self._rival_of(claim)
            was_granted = claim in self._granted
            if rival:
                self._outranked[claim] = rival
                self._granted.discard(claim)
            else:
                self._granted.add(claim)
            if was_granted != (rival is None):
                for later in set(self._affected_by(claim)).difference(unsettled):
                    unsettled.add(later)
                    heapq.heappush(heap, later)
            if rival != before:
                self.changed.emit(claim.key)

    def _rival_of(self, claim: NameClaim) -> NameClaim | None:
        near = self._granted.near(claim)
        return min((each for each in near if each < claim and each.excludes(claim)), default=None)

    def _affected_by(self, claim: NameClaim) -> Iterable[NameClaim]:
        """Return the later claims that this one excludes, unless an earlier one does so too."""
        later = (each for each in self._claims.near(claim) if claim < each and claim.excludes(each))
        return (each for each in later if self._outranked.get(each, claim) >= claim)


def _held(claim: NameClaim, rival: NameClaim) -> Problem:
    return refused(
        claim.name, f"{rival.key} holds {'it' if rival.name == claim.name else rival.name}"
    )


def _faults(source: Source) -> list[Problem]:
    try:
        contract_of(source)
    except RollcallError as error:
        return [error.problem]
    return []
