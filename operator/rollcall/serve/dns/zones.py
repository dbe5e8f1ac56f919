"""The names that exist, and their answers as bytes that are ready to send."""

import itertools
import struct
from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from rollcall.model.kinds import subdomains
from rollcall.model.names import CLUSTER_SET_DOMAIN, CLUSTER_SET_ZONE
from rollcall.serve.dns import wire
from rollcall.serve.dns.wire import Record


class Config(NamedTuple):
    cluster_domain: str
    zones: tuple[str, ...]
    ttl: int


class Ring:
    """A set of records laid end to end twice, so that any rotation of it is one slice."""

    __slots__ = ("_bytes", "_offsets", "_turn", "count", "size", "span")

    def __init__(self, records: list[bytes]) -> None:
        self.size = len(records)
        self._bytes = b"".join(records) * 2
        self._offsets = [0, *itertools.accumulate(map(len, records * 2))]
        self._turn = 0
        self.count = self.size.to_bytes(4)[2:]
        self.span = self._offsets[self.size]

    def turn(self) -> bytes:
        """Return all of the records, starting one further on than last time."""
        self._turn = (self._turn + 1) % self.size
        start = self._offsets[self._turn]
        return self._bytes[start : start + self.span]

    def take(self, room: int) -> tuple[int, bytes]:
        """Return as many records as fit, starting one further on than last time."""
        first = self._turn = (self._turn + 1) % self.size
        offsets, last = self._offsets, first + self.size
        if offsets[last] - offsets[first] > room:
            last = max(bisect_right(offsets, offsets[first] + room) - 1, first)
        return last - first, self._bytes[offsets[first] : offsets[last]]


class ZoneNode:
    """A name that has records, or has names below it."""

    __slots__ = ("data", "rings", "users")

    def __init__(self) -> None:
        self.data: dict[int, Counter[bytes]] = {}  # several entries can give the same record
        self.rings: dict[bytes, Ring] = {}  # by type and class; made when first asked for
        self.users = 0


class Zones:
    def __init__(self, config: Config) -> None:
        self.loaded = False
        self.nodes: dict[bytes, ZoneNode] = {}
        self.ttl = config.ttl
        self.soa = b""
        """All but its owner, which is the zone."""
        self._domain = config.cluster_domain
        self.unknown: tuple[bytes, ...] = ()
        """Names at and under which nothing may be denied."""
        self._apexes = set(
            map(wire.name, (config.cluster_domain, CLUSTER_SET_DOMAIN, *config.zones))
        )
        self._owned: dict[Hashable, frozenset[Record]] = {}
        # CoreDNS forwards these as zones, so they always exist.
        for zone in (CLUSTER_SET_ZONE, *(f"{s}.{self._domain}" for s in subdomains())):
            self.nodes.setdefault(wire.name(zone), ZoneNode()).users += 1

    def update(
        self, changes: Mapping[Hashable, Iterable[Record]], serial: int, unknown: Iterable[str] = ()
    ) -> None:
        """Replace the records of some owners. No query is answered in between."""
        for owner, records in {**changes, None: self._fixed_records(serial)}.items():
            old = self._owned.pop(owner, frozenset())
            new = frozenset(each for each in records if self.zone_of(each.name))
            for record in new - old:
                self._add(record)
            for record in old - new:
                self._remove(record)
            if new:
                self._owned[owner] = new
        self.loaded, self.unknown = True, tuple(map(wire.name, unknown))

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

    def _add(self, record: Record) -> None:
        for name in self._lineage(record.name):
            (self.nodes.get(name) or self.nodes.setdefault(name, ZoneNode())).users += 1
        node = self.nodes[record.name]
        node.data.setdefault(record.type, Counter())[record.data] += 1
        node.rings.pop(_question(record.type), None)

    def _remove(self, record: Record) -> None:
        node = self.nodes[record.name]
        data = node.data[record.type]
        data[record.data] -= 1
        if not data[record.data]:
            del data[record.data]
        if not data:
            del node.data[record.type]
        node.rings.pop(_question(record.type), None)
        for name in self._lineage(record.name):
            self.nodes[name].users -= 1
            if not self.nodes[name].users:
                del self.nodes[name]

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
