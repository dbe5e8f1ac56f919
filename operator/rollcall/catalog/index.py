"""Matching pods and selectors without scanning either."""

from collections.abc import Iterable, Iterator, Sequence, Set

from rollcall.model.pods import Pod
from rollcall.model.selectors import Selector
from rollcall.model.sources import SourceKey
from rollcall.runtime.multimap import MultiMap

# (namespace,) or (namespace, key) or (namespace, key, value): something true of a pod.
IndexKey = tuple[str, ...]


class LabelIndex:
    """Finds the pods that a source selects, and the sources that select a pod.

    The index narrows each search to candidates, and `Selector.matches` decides among them.
    """

    def __init__(self) -> None:
        self._pods: MultiMap[IndexKey, str] = MultiMap()
        self._sources: MultiMap[IndexKey, SourceKey] = MultiMap()
        self._indexed: dict[SourceKey, tuple[Sequence[Selector], Sequence[IndexKey]]] = {}

    def add_pod(self, pod: Pod) -> None:
        for index_key in _stored_keys(pod):
            self._pods.add(index_key, pod.uid)

    def remove_pod(self, pod: Pod) -> None:
        for index_key in _stored_keys(pod):
            self._pods.discard(index_key, pod.uid)

    def set_selectors(self, key: SourceKey, selectors: Sequence[Selector]) -> None:
        """Make the source select every pod that any of these selectors matches."""
        for index_key in self._indexed.pop(key, ((), ()))[1]:
            self._sources.discard(index_key, key)
        index_keys = [
            index_key for each in selectors for index_key in self._rarest(key.namespace, each)
        ]
        for index_key in index_keys:
            self._sources.add(index_key, key)
        if selectors:
            self._indexed[key] = selectors, index_keys

    def selectors(self, key: SourceKey) -> Sequence[Selector]:
        return self._indexed[key][0] if key in self._indexed else ()

    def selects(self, key: SourceKey, pod: Pod) -> bool:
        return any(selector.matches(pod.labels) for selector in self.selectors(key))

    def sources_selecting(self, pod: Pod) -> set[SourceKey]:
        return {
            k
            for index_key in _matching_keys(pod)
            for k in self._sources[index_key]
            if self.selects(k, pod)
        }

    def pods_in(self, namespace: str) -> Iterable[str]:
        return self._pods[(namespace,)]

    def candidate_pods(self, key: SourceKey) -> Iterable[str]:
        index_keys = self._indexed[key][1] if key in self._indexed else ()
        return (uid for index_key in index_keys for uid in self._candidates(index_key))

    def _candidates(self, index_key: IndexKey) -> Set[str]:
        return self._pods[index_key[:1] if len(index_key) == 2 else index_key]

    def _rarest(self, namespace: str, selector: Selector) -> list[IndexKey]:
        """Return the index keys of the selector's least crowded requirement.

        That avoids filing it under a label which every selector shares.
        """
        return min(
            _alternatives(namespace, selector),
            key=lambda index_keys: sum(
                len(self._sources[t]) + len(self._candidates(t)) for t in index_keys
            ),
        )


def _stored_keys(pod: Pod) -> Iterator[IndexKey]:
    """Yield the index keys under which a pod is stored.

    Bare label keys are left out: few selectors ask for one, and most pods of a namespace have the
    same.
    """
    yield (pod.namespace,)
    for key, value in pod.labels.items():
        yield pod.namespace, key, value


def _matching_keys(pod: Pod) -> Iterator[IndexKey]:
    """Yield every index key that is true of a pod."""
    yield from _stored_keys(pod)
    for key in pod.labels:
        yield pod.namespace, key


def _alternatives(namespace: str, selector: Selector) -> list[list[IndexKey]]:
    """Return lists of index keys, such that a matching pod has exactly one key of each list."""
    alternatives: list[list[IndexKey]] = [
        [(namespace, each.key)]
        if each.values is None
        else [(namespace, each.key, value) for value in each.values]
        for each in selector.requirements
        if not each.negated
    ]
    return alternatives or [[(namespace,)]]
