"""The catalog: every source with its members, kept up to date one event at a time."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from rollcall.catalog.by_name import ByNameIndex
from rollcall.catalog.dependencies import Dependencies
from rollcall.catalog.index import LabelIndex
from rollcall.catalog.reselections import POD_LABELS_CHANGED, Reselections, cause_of_edit
from rollcall.catalog.sources import LastValid, Sources
from rollcall.model.contracts import Contract, usable_contract_of
from rollcall.model.kinds import EVERYTHING, SOURCE_KINDS, Scope, kind_of
from rollcall.model.members import Member, PodState, resolve
from rollcall.model.nodes import Node
from rollcall.model.pods import Pod
from rollcall.model.problems import Problem
from rollcall.model.slices import Slice
from rollcall.model.source_kind import SourceKind
from rollcall.model.sources import Source, SourceKey, Stored
from rollcall.runtime.multimap import MultiMap
from rollcall.runtime.signals import Signal


@dataclass(slots=True)
class Entry:
    """A source and the pods that it selects."""

    source: Source
    members: dict[str, Member] = field(default_factory=dict)
    """Every selected pod by UID, the ignored ones too."""
    counts: Counter[PodState] = field(default_factory=Counter)
    ready: int = 0
    """How many members Kubernetes counts as ready, which one that waits on a gate is not."""
    revision: int = 0
    """Rises with each change to the source or its members, and is never reused."""
    _contract: Contract | None = field(default=None, compare=False)

    @property
    def contract(self) -> Contract:
        """The source's usable contract, which is worked out once."""
        self._contract = self._contract or usable_contract_of(self.source)
        return self._contract

    def redefine(self, source: Source) -> None:
        self.source, self._contract = source, None

    def count(self, member: Member, sign: int) -> None:
        self.counts[member.state] += sign
        if member.ready:
            self.ready += sign


class Catalog:
    """Holds the pods, Nodes and sources, and which source selects which pod.

    Its content depends only on the latest record of each UID, never on the order of events.
    """

    def __init__(self, scope: Scope = EVERYTHING) -> None:
        self.scope = scope
        self.unwatched: dict[str, Problem] = {}
        """The optional source kinds that could not be listed at the start, and why."""
        self.reselections = Reselections()
        self.dependencies = Dependencies()
        self.dependencies.changed.subscribe(self._refresh_dependents)
        self.entry_changed: Signal[SourceKey] = Signal()
        self.member_changed: Signal[tuple[SourceKey, Pod]] = Signal()
        self.redefined: Signal[SourceKey] = Signal()
        """One of these two comes before `entry_changed`: for one pod, or for anything at all."""
        self.kept_member_changed: Signal[tuple[SourceKey, Pod]] = Signal()
        """For a pod that a source selected until its selector became invalid."""
        self.stored_changed: Signal[SourceKey] = Signal()
        self.pod_changed: Signal[Pod] = Signal()
        self.node_changed: Signal[str] = Signal()
        self._entries: dict[SourceKey, Entry] = {}
        self._revisions = itertools.count(1)
        self._pods: dict[str, Pod] = {}
        self._uids: dict[str, dict[str, str]] = {}  # by namespace and name
        self._nodes: dict[str, Node] = {}
        self._unready_nodes: set[str] = set()
        self._stored: dict[str, Stored] = {}
        self._sources = Sources(self.dependencies)
        self._node_records: ByNameIndex[str, Node] = ByNameIndex()
        self._labels = LabelIndex()
        self._pods_by_node: MultiMap[str | None, str] = MultiMap()
        self._selected_by: MultiMap[str, SourceKey] = MultiMap()
        self._with_invalid_selector: MultiMap[str, SourceKey] = MultiMap()
        self._last_selected: dict[SourceKey, set[str]] = {}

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

    def source(self, key: SourceKey) -> Source | None:
        entry = self._entries.get(key)
        return entry.source if entry else None

    def served_source(self, key: SourceKey) -> Source | None:
        """Return a source, unless its names and its export have ended."""
        source = self.source(key)
        return source if source and source.is_served else None

    def stored(self, source: Source) -> Stored:
        return self._stored[source.uid]

    def selected_by(self, pod: Pod) -> Set[SourceKey]:
        return self._selected_by[pod.uid]

    def pod_named(self, namespace: str, name: str) -> Pod | None:
        return self._pods.get(self._uids.get(namespace, {}).get(name, ""))

    def pods_on(self, node: str) -> Iterable[Pod]:
        return (self._pods[uid] for uid in self._pods_by_node[node])

    def pods_in(self, namespace: str) -> Iterable[Pod]:
        return (self._pods[uid] for uid in self._labels.pods_in(namespace))

    def resolve(self, pod: Pod) -> Member:
        """Return the pod with its Node and its state, by the rules that most kinds have."""
        return resolve(pod, self._nodes.get(pod.node or ""))

    def members_in(self, namespace: str, kind: str) -> Iterable[Member]:
        """Return every pod of a namespace, as it would be if a source of this kind selected it."""
        rules = SOURCE_KINDS[kind]
        return (rules.member(self.resolve(pod)) for pod in self.pods_in(namespace))

    def members_of(self, key: SourceKey) -> list[Member]:
        """Return a source's members. While its selector is invalid, its last ones stay."""
        return [member for uid in self.member_uids(key) if (member := self.member_of(key, uid))]

    def member_uids(self, key: SourceKey) -> set[str]:
        """Return the UIDs for which `member_of` may have a member."""
        return self._entries[key].members.keys() | self._last_selected.get(key, ())

    def member_of(self, key: SourceKey, uid: str) -> Member | None:
        if member := self._entries[key].members.get(uid):
            return member
        if uid in self._last_selected.get(key, ()) and uid in self._pods:
            return kind_of(key).member(self.resolve(self._pods[uid]))
        return None

    def members_unknown(self, key: SourceKey) -> bool:
        """Whether a source's selector is invalid and this process never saw its pods."""
        entry = self._entries[key]
        return entry.source.selector_invalid and not (entry.members or self._last_selected[key])

    def services_using(self, backend: SourceKey) -> Set[SourceKey]:
        return self._sources.services_using(backend)

    def is_serving(self, kind: str) -> bool:
        """Whether sources of this kind are watched, with no other controller in charge."""
        return kind in self.scope.kinds and not self.dependencies.is_paused(kind)

    def set_unwatched(self, kind: SourceKind, why: Problem) -> None:
        self.unwatched[kind.name] = why

    def put_pod(self, pod: Pod) -> None:
        old = self._pods.get(pod.uid)
        if pod == old:
            return
        # A pod's successor can be heard of before its own deletion is.
        if (self.pod_named(pod.namespace, pod.name) or pod).created <= pod.created:
            self._uids.setdefault(pod.namespace, {})[pod.name] = pod.uid
        self._pods[pod.uid] = pod
        if old and self.resolve(old).state is not self.resolve(pod).state:
            self.reselections.forget(pod.uid)
        if old and old.node != pod.node:
            self._pods_by_node.discard(old.node, pod.uid)
        self._pods_by_node.add(pod.node, pod.uid)
        if old and old.labels == pod.labels:
            self._place(pod, self._selected_by[pod.uid])
        else:
            if old:
                self._labels.remove_pod(old)
            self._labels.add_pod(pod)
            selecting = self._labels.sources_selecting(pod)
            for key in selecting ^ self._selected_by[pod.uid] if old else ():
                self.reselections.note(pod.uid, key, POD_LABELS_CHANGED)
            self._place(pod, selecting)
        self.pod_changed.emit(pod)

    def drop_pod(self, uid: str) -> None:
        if pod := self._pods.pop(uid, None):
            self._drop_name(pod)
            self.reselections.forget(uid)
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
        old, self._stored[source.uid] = self._stored.get(source.uid), stored
        self._sources.records.put(source.key, source)
        self._refresh_source(source.key)
        if old is None or (old.finalizers, old.status) != (stored.finalizers, stored.status):
            self.stored_changed.emit(source.key)

    def drop_source(self, uid: str) -> None:
        if key := self._sources.records.drop(uid):
            del self._stored[uid]
            self._refresh_source(key)

    def set_hand_written(self, key: SourceKey, slices: Sequence[Slice]) -> None:
        before = self._sources.hand_written.pop(key, ())
        if slices:
            self._sources.hand_written[key] = slices
        if slices or before:
            self._refresh_source(key)

    def recall(self, key: SourceKey, last_valid: LastValid) -> None:
        """Take a Service's last valid annotations from a time before this process."""
        self._sources.last_valid[key] = last_valid
        self._refresh_source(key)

    def _drop_name(self, pod: Pod) -> None:
        uids = self._uids.get(pod.namespace, {})
        if uids.get(pod.name) == pod.uid:
            del uids[pod.name]
            if not uids:
                del self._uids[pod.namespace]

    def _place(self, pod: Pod, keys: Set[SourceKey]) -> None:
        """Make the pod a member of exactly these entries."""
        left = self._selected_by[pod.uid] - keys
        for key in left:
            self._leave(key, pod.uid)
        member = self.resolve(pod)
        for key in keys:
            self._join(key, member)
        for key in (*left, *keys):
            self.member_changed.emit((key, pod))
        # A source with an invalid selector cannot tell which pods were its own, yet it must lose
        # those that die.
        for key in self._with_invalid_selector[pod.namespace]:
            if pod.uid in self._last_selected[key]:
                self.kept_member_changed.emit((key, pod))
        for key in (*left, *keys, *self._with_invalid_selector[pod.namespace]):
            self._touch(key)

    def _join(self, key: SourceKey, member: Member) -> None:
        member = kind_of(key).member(member)
        entry = self._entries[key]
        if old := entry.members.get(member.pod.uid):
            entry.count(old, -1)
        entry.members[member.pod.uid] = member
        entry.count(member, +1)
        self._selected_by.add(member.pod.uid, key)

    def _leave(self, key: SourceKey, uid: str) -> None:
        entry = self._entries[key]
        entry.count(entry.members.pop(uid), -1)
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

    def _refresh_dependents(self, affected: tuple[str, str | None]) -> None:
        kind, namespace = affected
        keys = [k for k in self._entries if k.kind == kind and namespace in (None, k.namespace)]
        for key in keys:
            self._refresh_source(key)

    def _refresh_source(self, key: SourceKey) -> None:
        if self._update_entry(key):
            self._announce(key)
            for service in list(self._sources.services_using(key)):
                self._update_entry(service, backend=self._sources.records.current(key))
                self._announce(service)  # if only because its backend has come or gone

    def _announce(self, key: SourceKey) -> None:
        self.redefined.emit(key)
        self._touch(key)

    def _touch(self, key: SourceKey) -> None:
        if entry := self._entries.get(key):
            entry.revision = next(self._revisions)
        self.entry_changed.emit(key)

    def _update_entry(self, key: SourceKey, backend: Source | None = None) -> bool:
        source, selectors = self._sources.settle(key)
        before = self.source(key)
        reselect = selectors != self._labels.selectors(key)
        if source == before and not reselect:
            return False
        self._with_invalid_selector.discard(key.namespace, key)
        kept = self._last_selected.pop(key, set())
        if source:
            self._entries.setdefault(key, Entry(source)).redefine(source)
            if source.selector_invalid:
                self._with_invalid_selector.add(key.namespace, key)
                self._last_selected[key] = kept.union(self._entries[key].members)
        self._labels.set_selectors(key, selectors)
        moved = self._reselect(key) if reselect else ()
        if not source:
            del self._entries[key]
        cause = cause_of_edit(before, source, backend) if before and source else None
        for uid in moved:
            if cause:
                self.reselections.note(uid, key, cause)
            self.pod_changed.emit(self._pods[uid])
        return True

    def _reselect(self, key: SourceKey) -> set[str]:
        """Return the UIDs of the pods that joined or left."""
        candidates = self._labels.candidate_pods(key)
        selected = {uid for uid in candidates if self._labels.selects(key, self._pods[uid])}
        moved = self._entries[key].members.keys() ^ selected
        for uid in moved:
            if uid in selected:
                self._join(key, self.resolve(self._pods[uid]))
            else:
                self._leave(key, uid)
        return moved
