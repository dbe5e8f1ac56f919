"""The names that exist, and their records."""

import itertools
import struct
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from rollcall.model.kinds import subdomains
from rollcall.model.names import CLUSTER_SET_DOMAIN, CLUSTER_SET_ZONE
from rollcall.serve.dns import wire
from rollcall.serve.dns.cache import MAX_SIZE, NodeCache, Ring, ZoneNode
from rollcall.serve.dns.endpoints import Endpoint, EndpointSet, decrement, parents_of
from rollcall.serve.dns.wire import Record


class Config(NamedTuple):
    cluster_domain: str
    zones: tuple[str, ...]
    ttl: int


class SetChange(NamedTuple):
    """A change to the endpoints that some names share."""

    names: tuple[bytes, ...]
    removed: Sequence[Endpoint]
    added: Sequence[Endpoint]


class Change(NamedTuple):
    """A change to one owner's records and endpoints."""

    whole: bool
    """All that the owner had goes first."""
    removed: Sequence[Record] = ()
    added: Sequence[Record] = ()
    sets: Sequence[SetChange] = ()


class Zones:
    """Holds each owner's records and endpoint sets, and builds answers from them on demand."""

    def __init__(self, config: Config, cache_size: int = MAX_SIZE) -> None:
        self.loaded = False
        self.cache = NodeCache(cache_size)
        self.ttl = config.ttl
        self.soa = b""
        """All but its owner, which is the zone."""
        self._serial: int | None = None
        self._domain = config.cluster_domain
        self.unknown: tuple[bytes, ...] = ()
        """Names at and under which nothing may be denied."""
        self._apexes = set(
            map(wire.name, (config.cluster_domain, CLUSTER_SET_DOMAIN, *config.zones))
        )
        self._owned_records: dict[Hashable, Counter[Record]] = {}
        self._owned_sets: dict[Hashable, dict[tuple[bytes, ...], EndpointSet]] = {}
        self._records: dict[bytes, Counter[Record]] = {}  # several owners can give the same one
        self._sets: dict[bytes, dict[Hashable, EndpointSet]] = {}  # by name, and then by owner
        self._users: Counter[bytes] = Counter()  # how many of those are at or under each name
        # CoreDNS forwards these as zones, so they always exist.
        for zone in (CLUSTER_SET_ZONE, *(f"{s}.{self._domain}" for s in subdomains())):
            self._users[wire.name(zone)] += 1

    def update(
        self, changes: Mapping[Hashable, Change], serial: int, unknown: Iterable[str] | None = None
    ) -> None:
        """Apply the changes of some owners, and any to `unknown`, with no query in between."""
        for owner, change in changes.items():
            self._apply(owner, change)
        if serial != self._serial:
            self._serial = serial
            self._apply(None, Change(whole=True, added=list(self._fixed_records(serial))))
        if unknown is not None:
            self.unknown = tuple(map(wire.name, unknown))
        self.loaded = True

    def find(self, name: bytes) -> ZoneNode | None:
        """Return a name's node, or None if the name does not exist."""
        node = self.cache.nodes.get(name)
        if node is None and (node := self._build(name)):
            self.cache.put(name, node)
        return node

    def zone_of(self, name: bytes) -> int:
        """Return the length of the closest zone's name, or 0 if the name is in none."""
        apexes = self._apexes
        while name not in apexes:
            if not name[0]:
                return 0
            name = name[name[0] + 1 :]
        return len(name)

    def ring(self, node: ZoneNode, kind: int) -> Ring:
        if (key := _question(kind)) not in node.rings:
            node.rings[key] = Ring(
                node.data[kind], lambda size: wire.QUESTION + wire.before_data(kind, self.ttl, size)
            )
        return node.rings[key]

    def _fixed_records(self, serial: int) -> Iterable[Record]:
        server, timers = wire.name(f"ns.dns.{self._domain}"), (7200, 1800, 86400, self.ttl)
        soa = server + wire.name(f"hostmaster.{self._domain}") + struct.pack("!5I", serial, *timers)
        self.soa = wire.after_name(wire.SOA, self.ttl, soa)
        yield Record(wire.name(f"dns-version.{self._domain}"), wire.TXT, b"\x051.1.0")
        yield Record(wire.name(f"dns-version.{CLUSTER_SET_DOMAIN}"), wire.TXT, b"\x051.0.0")
        for apex in self._apexes:
            yield from (Record(apex, wire.SOA, soa), Record(apex, wire.NS, server))

    def _build(self, name: bytes) -> ZoneNode | None:
        held, exists = self._records.get(name), name in self._users
        found: list[tuple[int, Iterable[bytes]]] = [(r.type, [r.data]) for r in held or ()]
        suffix = name
        while suffix[0]:  # not `wire.suffixes`: every NXDOMAIN comes this way, and this is faster
            if suffix in self._sets:
                labels = name[: -len(suffix)]
                for endpoints in self._sets[suffix].values():
                    found += (each for each in endpoints.records(labels, suffix) if each[1])
                    exists = exists or endpoints.has_records_below(labels, suffix)
            suffix = suffix[suffix[0] + 1 :]
        if not (found or exists):
            return None
        parts: dict[int, list[Iterable[bytes]]] = {}
        for kind, data in found:
            parts.setdefault(kind, []).append(data)
        return ZoneNode({kind: _union(each) for kind, each in parts.items()})

    def _apply(self, owner: Hashable, change: Change) -> None:
        if change.whole:
            for record in self._owned_records.pop(owner, Counter()).elements():
                self._remove_record(record)
            for names in self._owned_sets.pop(owner, {}):
                self._unlist(owner, names)
        self._change_records(owner, change)
        self._change_sets(owner, change)

    def _change_records(self, owner: Hashable, change: Change) -> None:
        records = self._owned_records.pop(owner, Counter())
        for record in change.added:
            if self.zone_of(record.name):
                records[record] += 1
                self._add_record(record)
        for record in change.removed:
            if record in records:
                decrement(records, record)
                self._remove_record(record)
        if records:
            self._owned_records[owner] = records

    def _change_sets(self, owner: Hashable, change: Change) -> None:
        sets = self._owned_sets.pop(owner, {})
        for each in change.sets:
            if each.names not in sets:
                sets[each.names] = EndpointSet()
                self._list(owner, each.names, sets[each.names])
            self._amend(sets[each.names], each)
            if not sets[each.names]:
                del sets[each.names]
                self._unlist(owner, each.names)
        if sets:
            self._owned_sets[owner] = sets

    def _add_record(self, record: Record) -> None:
        self._records.setdefault(record.name, Counter())[record] += 1
        self._use(record.name)
        self.cache.drop(record.name)

    def _remove_record(self, record: Record) -> None:
        decrement(self._records[record.name], record)
        if not self._records[record.name]:
            del self._records[record.name]
        self._release(record.name)
        self.cache.drop(record.name)

    def _list(self, owner: Hashable, names: Iterable[bytes], endpoints: EndpointSet) -> None:
        for name in filter(self.zone_of, names):
            self._sets.setdefault(name, {})[owner] = endpoints
            self._use(name)

    def _unlist(self, owner: Hashable, names: Iterable[bytes]) -> None:
        for name in filter(self.zone_of, names):
            del self._sets[name][owner]
            if not self._sets[name]:
                del self._sets[name]
            self._release(name)
            self.cache.drop_tree(name)

    def _amend(self, endpoints: EndpointSet, change: SetChange) -> None:
        """Change a set, and drop the cached answers that its changed endpoints are in."""
        for each in change.added:
            endpoints.add(each)
        changed = [*change.added, *change.removed]
        trees = {labels for each in changed for labels in endpoints.trees_of(each)}
        hosts = {up for e in changed if e.host for up in (e.host, *parents_of(e.host))}
        for each in change.removed:
            endpoints.remove(each)
        for name in filter(self.cache.has_tree, change.names):
            self.cache.drop(name)
            for labels in hosts:
                self.cache.drop(labels + name)
            for labels in trees:
                self.cache.drop_tree(labels + name)

    def _use(self, name: bytes) -> None:
        for each in self._lineage(name):
            self._users[each] += 1

    def _release(self, name: bytes) -> None:
        for each in self._lineage(name):
            self._users[each] -= 1
            if not self._users[each]:
                del self._users[each]
                self.cache.drop(each)

    def _lineage(self, name: bytes) -> Iterable[bytes]:
        """Yield a name and its ancestors up to its zone, all of which exist because of it."""
        while name not in self._apexes:
            yield name
            name = wire.parent(name)
        yield name
        if self.zone_of(above := wire.parent(name)):  # one zone inside another
            yield from self._lineage(above)


def _union(parts: Sequence[Iterable[bytes]]) -> list[bytes]:
    """Join some records' data, of which no one part has a repeat."""
    return list(parts[0] if len(parts) == 1 else dict.fromkeys(itertools.chain(*parts)))


def _question(kind: int) -> bytes:
    return struct.pack("!HH", kind, 1)
