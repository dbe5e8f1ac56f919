"""The catalog: every source with its members, kept up to date one event at a time."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field

from rollcall.catalog.index import LabelIndex
from rollcall.catalog.namesakes import Namesakes
from rollcall.model.members import Member, resolve
from rollcall.model.nodes import Node
from rollcall.model.pods import Pod
from rollcall.model.sources import Source, SourceKey, Stored
from rollcall.runtime.multimap import MultiMap
from rollcall.runtime.signals import Signal


@dataclass(slots=True)
class Entry:
    source: Source
    members: dict[str, Member] = field(default_factory=dict)
    """Every selected pod by UID, the ignored ones too."""


class Catalog:
    """Its content depends only on the latest record of each UID, never on the order of events."""

    def __init__(self) -> None:
        self.entry_changed: Signal[SourceKey] = Signal()
        self.stored_changed: Signal[SourceKey] = Signal()
        self.pod_changed: Signal[Pod] = Signal()
        self.node_changed: Signal[str] = Signal()
        self._entries: dict[SourceKey, Entry] = {}
        self._pods: dict[str, Pod] = {}
        self._nodes: dict[str, Node] = {}
        self._unready_nodes: set[str] = set()
        self._stored: dict[str, Stored] = {}
        self._source_records: Namesakes[SourceKey, Source] = Namesakes()
        self._node_records: Namesakes[str, Node] = Namesakes()
        self._labels = LabelIndex()
        self._pods_by_node: MultiMap[str | None, str] = MultiMap()
        self._selected_by: MultiMap[str, SourceKey] = MultiMap()

    @property
    def entries(self) -> Mapping[SourceKey, Entry]:
        return self._entries

    @property
    def pods(self) -> Mapping[str, Pod]:
        return self._pods

    @property
    def nodes(self) -> Mapping[str, Node]:
        return self._nodes

    @property
    def unready_nodes(self) -> Set[str]:
        return self._unready_nodes

    def stored(self, source: Source) -> Stored:
        return self._stored[source.uid]

    def selected_by(self, pod: Pod) -> Set[SourceKey]:
        return self._selected_by[pod.uid]

    def pods_on(self, node: str) -> Iterable[Pod]:
        return (self._pods[uid] for uid in self._pods_by_node[node])

    def members_in(self, namespace: str) -> Iterable[Member]:
        """Every pod of a namespace, whether or not anything selects it."""
        return (self._resolve(self._pods[uid]) for uid in self._labels.pods_in(namespace))

    def put_pod(self, pod: Pod) -> None:
        old = self._pods.get(pod.uid)
        if pod == old:
            return
        self._pods[pod.uid] = pod
        if old and old.node != pod.node:
            self._pods_by_node.discard(old.node, pod.uid)
        self._pods_by_node.add(pod.node, pod.uid)
        if old and old.labels == pod.labels:
            self._place(pod, self._selected_by[pod.uid])
        else:
            if old:
                self._labels.remove_pod(old)
            self._labels.add_pod(pod)
            self._place(pod, set(self._labels.sources_selecting(pod)))
        self.pod_changed.emit(pod)

    def drop_pod(self, uid: str) -> None:
        if pod := self._pods.pop(uid, None):
            self._pods_by_node.discard(pod.node, uid)
            self._labels.remove_pod(pod)
            self._place(pod, frozenset())
            self.pod_changed.emit(pod)

    def put_node(self, node: Node) -> None:
        self._node_records.put(node.name, node)
        self._refresh_node(node.name)

    def drop_node(self, uid: str) -> None:
        if name := self._node_records.drop(uid):
            self._refresh_node(name)

    def put_source(self, source: Source, stored: Stored) -> None:
        self._stored[source.uid] = stored
        self._source_records.put(source.key, source)
        self._refresh_source(source.key)
        self.stored_changed.emit(source.key)

    def drop_source(self, uid: str) -> None:
        if key := self._source_records.drop(uid):
            del self._stored[uid]
            self._refresh_source(key)

    def _resolve(self, pod: Pod) -> Member:
        return resolve(pod, self._nodes.get(pod.node or ""))

    def _place(self, pod: Pod, keys: Set[SourceKey]) -> None:
        """Make the pod a member of exactly these entries."""
        left = self._selected_by[pod.uid] - keys
        for key in left:
            self._leave(key, pod.uid)
        member = self._resolve(pod)
        for key in keys:
            self._join(key, member)
        for key in (*left, *keys):
            self.entry_changed.emit(key)

    def _join(self, key: SourceKey, member: Member) -> None:
        self._entries[key].members[member.pod.uid] = member
        self._selected_by.add(member.pod.uid, key)

    def _leave(self, key: SourceKey, uid: str) -> None:
        del self._entries[key].members[uid]
        self._selected_by.discard(uid, key)

    def _refresh_node(self, name: str) -> None:
        node = self._node_records.current(name)
        if node == self._nodes.get(name):
            return
        self._unready_nodes.discard(name)
        if node is None:
            del self._nodes[name]
        else:
            self._nodes[name] = node
            if not node.ready:
                self._unready_nodes.add(name)
        for pod in self.pods_on(name):
            self._place(pod, self._selected_by[pod.uid])
        self.node_changed.emit(name)

    def _refresh_source(self, key: SourceKey) -> None:
        source, entry = self._source_records.current(key), self._entries.get(key)
        old = entry.source if entry else None
        if source == old:
            return
        if source:
            self._entries.setdefault(key, Entry(source)).source = source
        if (old and old.selector) != (source and source.selector):
            self._reselect(key, source)
        if not source:
            del self._entries[key]
        self.entry_changed.emit(key)

    def _reselect(self, key: SourceKey, source: Source | None) -> None:
        self._labels.remove_source(key)
        selected: set[str] = set()
        if source and (selector := source.selector) is not None:
            self._labels.add_source(key, selector)
            candidates = self._labels.candidate_pods(key)
            selected = {uid for uid in candidates if selector.matches(self._pods[uid].labels)}
        members = self._entries[key].members.keys()
        for uid in members ^ selected:
            if uid in selected:
                self._join(key, self._resolve(self._pods[uid]))
            else:
                self._leave(key, uid)
            self.pod_changed.emit(self._pods[uid])
