"""Matching pods and selectors without scanning either."""

from collections.abc import Iterable, Iterator

from rollcall.model.pods import Pod
from rollcall.model.selectors import Selector
from rollcall.model.sources import SourceKey
from rollcall.runtime.multimap import MultiMap

# (namespace,) or (namespace, key) or (namespace, key, value): something true of a pod.
Term = tuple[str, ...]


class LabelIndex:
    """Narrows both questions to candidates; `Selector.matches` has the last word."""

    def __init__(self) -> None:
        self._pods: MultiMap[Term, str] = MultiMap()
        self._sources: MultiMap[Term, SourceKey] = MultiMap()
        self._filed: dict[SourceKey, tuple[Selector, list[Term]]] = {}

    def add_pod(self, pod: Pod) -> None:
        for term in _terms(pod):
            self._pods.add(term, pod.uid)

    def remove_pod(self, pod: Pod) -> None:
        for term in _terms(pod):
            self._pods.discard(term, pod.uid)

    def add_source(self, key: SourceKey, selector: Selector) -> None:
        # The least crowded requirement, so that a label which every selector shares is avoided.
        terms = min(
            _alternatives(key.namespace, selector),
            key=lambda terms: sum(len(self._sources[t]) + len(self._pods[t]) for t in terms),
        )
        self._filed[key] = selector, terms
        for term in terms:
            self._sources.add(term, key)

    def remove_source(self, key: SourceKey) -> None:
        if key in self._filed:
            for term in self._filed.pop(key)[1]:
                self._sources.discard(term, key)

    def sources_selecting(self, pod: Pod) -> list[SourceKey]:
        candidates = (key for term in _terms(pod) for key in self._sources[term])
        return [key for key in candidates if self._filed[key][0].matches(pod.labels)]

    def pods_in(self, namespace: str) -> Iterable[str]:
        return self._pods[(namespace,)]

    def candidate_pods(self, key: SourceKey) -> Iterable[str]:
        return (uid for term in self._filed[key][1] for uid in self._pods[term])


def _terms(pod: Pod) -> Iterator[Term]:
    yield (pod.namespace,)
    for key, value in pod.labels.items():
        yield pod.namespace, key
        yield pod.namespace, key, value


def _alternatives(namespace: str, selector: Selector) -> list[list[Term]]:
    """Lists of terms such that a matching pod has exactly one term of each list."""
    alternatives: list[list[Term]] = [
        [(namespace, each.key)]
        if each.values is None
        else [(namespace, each.key, value) for value in each.values]
        for each in selector.requirements
        if not each.negated
    ]
    return alternatives or [[(namespace,)]]
