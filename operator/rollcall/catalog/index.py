"""Matching pods and selectors without scanning either."""

from collections.abc import Iterable, Iterator, Sequence, Set

from rollcall.model.pods import Pod
from rollcall.model.selectors import Selector
from rollcall.model.sources import SourceKey
from rollcall.runtime.multimap import MultiMap

# (namespace,) or (namespace, key) or (namespace, key, value): something true of a pod.
Term = tuple[str, ...]


class LabelIndex:
    """Finds the pods that a source selects, and the sources that select a pod.

    The index narrows each search to candidates, and `Selector.matches` decides among them.
    """

    def __init__(self) -> None:
        self._pods: MultiMap[Term, str] = MultiMap()
        self._sources: MultiMap[Term, SourceKey] = MultiMap()
        self._filed: dict[SourceKey, tuple[Sequence[Selector], Sequence[Term]]] = {}

    def add_pod(self, pod: Pod) -> None:
        for term in _shelves(pod):
            self._pods.add(term, pod.uid)

    def remove_pod(self, pod: Pod) -> None:
        for term in _shelves(pod):
            self._pods.discard(term, pod.uid)

    def set_selectors(self, key: SourceKey, selectors: Sequence[Selector]) -> None:
        """Make the source select every pod that any of these selectors matches."""
        for term in self._filed.pop(key, ((), ()))[1]:
            self._sources.discard(term, key)
        terms = [term for each in selectors for term in self._rarest(key.namespace, each)]
        for term in terms:
            self._sources.add(term, key)
        if selectors:
            self._filed[key] = selectors, terms

    def selectors(self, key: SourceKey) -> Sequence[Selector]:
        return self._filed[key][0] if key in self._filed else ()

    def selects(self, key: SourceKey, pod: Pod) -> bool:
        return any(selector.matches(pod.labels) for selector in self.selectors(key))

    def sources_selecting(self, pod: Pod) -> set[SourceKey]:
        return {k for term in _terms(pod) for k in self._sources[term] if self.selects(k, pod)}

    def pods_in(self, namespace: str) -> Iterable[str]:
        return self._pods[(namespace,)]

    def candidate_pods(self, key: SourceKey) -> Iterable[str]:
        terms = self._filed[key][1] if key in self._filed else ()
        return (uid for term in terms for uid in self._candidates(term))

    def _candidates(self, term: Term) -> Set[str]:
        return self._pods[term[:1] if len(term) == 2 else term]

    def _rarest(self, namespace: str, selector: Selector) -> list[Term]:
        """Return the index keys of the selector's least crowded requirement.

        That avoids filing it under a label which every selector shares.
        """
        return min(
            _alternatives(namespace, selector),
            key=lambda terms: sum(len(self._sources[t]) + len(self._candidates(t)) for t in terms),
        )


def _shelves(pod: Pod) -> Iterator[Term]:
    """Yield the index keys under which a pod is stored.

    Bare label keys are left out: few selectors ask for one, and most pods of a namespace have the
    same.
    """
    yield (pod.namespace,)
    for key, value in pod.labels.items():
        yield pod.namespace, key, value


def _terms(pod: Pod) -> Iterator[Term]:
    """Yield every index key that is true of a pod."""
    yield from _shelves(pod)
    for key in pod.labels:
        yield pod.namespace, key


def _alternatives(namespace: str, selector: Selector) -> list[list[Term]]:
    """Return lists of index keys, such that a matching pod has exactly one key of each list."""
    alternatives: list[list[Term]] = [
        [(namespace, each.key)]
        if each.values is None
        else [(namespace, each.key, value) for value in each.values]
        for each in selector.requirements
        if not each.negated
    ]
    return alternatives or [[(namespace,)]]
