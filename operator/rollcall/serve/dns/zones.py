"""The names that exist, and their records."""

import struct
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from rollcall.model.kinds import subdomains
from rollcall.model.names import CLUSTER_SET_DOMAIN, CLUSTER_SET_ZONE
from rollcall.serve.dns import wire
from rollcall.serve.dns.cache import MAX_SIZE, NodeCache, Ring, ZoneNode
from rollcall.serve.dns.endpoints import EndpointSet
from rollcall.serve.dns.wire import Record


class Config(NamedTuple):
    cluster_domain: str
    zones: tuple[str, ...]
    ttl: int


class Zones:
    """Holds each owner's records and endpoint sets, and builds answers from them on demand."""

    def __init__(self, config: Config, cache_size: int = MAX_SIZE) -> None:
        self.loaded = False
        self.cache = NodeCache(cache_size)
        self.ttl = config.ttl
        self.soa = b""
        """All but its owner, which is the zone."""
        self._domain = config.cluster_domain
        self.unknown: tuple[bytes, ...] = ()
        """Names at and under which nothing may be denied."""
        self._apexes = set(
            map(wire.name, (config.cluster_domain, CLUSTER_SET_DOMAIN, *config.zones))
        )
        self._owned_records: dict[Hashable, frozenset[Record]] = {}
        self._owned_sets: dict[Hashable, list[EndpointSet]] = {}
        self._records: dict[bytes, Counter[Record]] = {}  # several owners can give the same one
        self._sets: dict[bytes, dict[Hashable, EndpointSet]] = {}  # by name, and then by owner
        self._users: Counter[bytes] = Counter()  # how many of those are at or under each name
        # CoreDNS forwards these as zones, so they always exist.
        for zone in (CLUSTER_SET_ZONE, *(f"{s}.{self._domain}" for s in subdomains())):
            self._users[wire.name(zone)] += 1

    def update(
        self,
        changes: Mapping[Hashable, Sequence[Record | EndpointSet]],
        serial: int,
        unknown: Iterable[str] = (),
    ) -> None:
        """Replace the records of some owners. No query is answered in between."""
        for owner, items in changes.items():
            self._replace_records(owner, (each for each in items if isinstance(each, Record)))
            self._replace_sets(owner, [each for each in items if isinstance(each, EndpointSet)])
        self._replace_records(None, self._fixed_records(serial))
        self.loaded, self.unknown = True, tuple(map(wire.name, unknown))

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
            records = (wire.after_name(kind, self.ttl, data) for data in node.data[kind])
            node.rings[key] = Ring([wire.QUESTION + each for each in records])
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
        found = [(each.type, each.data) for each in held] if held else []
        suffix = name
        while suffix[0]:  # not `wire.suffixes`: every NXDOMAIN comes this way, and this is faster
            if suffix in self._sets:
                labels = name[: -len(suffix)]
                for endpoints in self._sets[suffix].values():
                    found += endpoints.records(labels, suffix)
                    exists = exists or endpoints.has_records_below(labels, suffix)
            suffix = suffix[suffix[0] + 1 :]
        if not (found or exists):
            return None
        data: dict[int, list[bytes]] = {}
        for kind, each in dict.fromkeys(found):
            data.setdefault(kind, []).append(each)
        return ZoneNode(data)

    def _replace_records(self, owner: Hashable, records: Iterable[Record]) -> None:
        old = self._owned_records.pop(owner, frozenset())
        new = frozenset(each for each in records if self.zone_of(each.name))
        for record in new - old:
            self._records.setdefault(record.name, Counter())[record] += 1
            self._use(record.name)
            self.cache.drop(record.name)
        for record in old - new:
            held = self._records[record.name]
            held[record] -= 1
            if not held[record]:
                del held[record]
            if not held:
                del self._records[record.name]
            self._release(record.name)
            self.cache.drop(record.name)
        if new:
            self._owned_records[owner] = new

    def _replace_sets(self, owner: Hashable, new: list[EndpointSet]) -> None:
        if new == self._owned_sets.get(owner, []):
            return
        for name in self._by_name(self._owned_sets.pop(owner, [])):
            del self._sets[name][owner]
            if not self._sets[name]:
                del self._sets[name]
            self._release(name)
            self.cache.drop_tree(name)
        for name, endpoints in self._by_name(new).items():
            self._sets.setdefault(name, {})[owner] = endpoints
            self._use(name)
            self.cache.drop_tree(name)
        if new:
            self._owned_sets[owner] = new

    def _by_name(self, sets: list[EndpointSet]) -> dict[bytes, EndpointSet]:
        return {name: each for each in sets for name in each.names if self.zone_of(name)}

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


def _question(kind: int) -> bytes:
    return struct.pack("!HH", kind, 1)
