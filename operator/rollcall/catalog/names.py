"""Who owns each name. A name has one owner, and a claim that is refused affects nobody else."""

from rollcall.catalog.store import Catalog
from rollcall.model.contracts import contract_of
from rollcall.model.names import NameClaim, NameRules, refused
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.sources import Source, SourceKey
from rollcall.runtime.multimap import MultiMap
from rollcall.runtime.signals import Signal


class Names:
    """Decides between the sources that claim a name."""

    def __init__(self, catalog: Catalog, rules: NameRules) -> None:
        self.rules = rules
        self.changed: Signal[SourceKey] = Signal()
        """A source has won or lost a name because of another."""
        self._catalog = catalog
        self._asked: dict[SourceKey, tuple[Source, list[NameClaim], list[Problem]]] = {}
        self._families: MultiMap[str, NameClaim] = MultiMap()
        self._outranked: dict[NameClaim, NameClaim] = {}
        catalog.entry_changed.subscribe(self._on_entry)

    def granted(self, key: SourceKey) -> list[NameClaim]:
        claims = self._asked[key][1] if key in self._asked else ()
        return [claim for claim in claims if claim not in self._outranked]

    def problems(self, key: SourceKey) -> list[Problem]:
        """Return why a source lacks a name or a port that it asks for."""
        if key not in self._asked:
            return []
        source, claims, denials = self._asked[key]
        lost = (_held(each, self._outranked[each]) for each in claims if each in self._outranked)
        return [*denials, *lost, *_faults(source)]

    def _on_entry(self, key: SourceKey) -> None:
        entry = self._catalog.entries.get(key)
        source = entry.source if entry and entry.source.is_served else None
        before, old, _ = self._asked.get(key, (None, [], []))
        if source is before:
            return
        self._asked.pop(key, None)
        asked = list(self.rules.claims(source)) if source else []
        new = [each for each in asked if isinstance(each, NameClaim)]
        if source:
            self._asked[key] = source, new, [each for each in asked if isinstance(each, Problem)]
        for claim in set(old).difference(new):
            self._families.discard(self.rules.family(claim.name), claim)
            self._outranked.pop(claim, None)
        for claim in new:
            self._families.add(self.rules.family(claim.name), claim)
        for family in {self.rules.family(claim.name) for claim in set(old) ^ set(new)}:
            self._arbitrate(family)

    def _arbitrate(self, family: str) -> None:
        """Grant the claims of one family in order of precedence, and announce what changed."""
        winners: list[NameClaim] = []
        for claim in sorted(self._families[family]):
            before = self._outranked.pop(claim, None)
            if rival := next((each for each in winners if each.excludes(claim)), None):
                self._outranked[claim] = rival
            else:
                winners.append(claim)
            if rival != before:
                self.changed.emit(claim.key)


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
