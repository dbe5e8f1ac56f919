"""Each source's backends, brought up to date by reading only what has changed."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rollcall.catalog.store import Catalog
from rollcall.model.backends import NO_BACKENDS, Backend, Backends, Converter, order_of, slice_ports
from rollcall.model.contracts import Contract
from rollcall.model.pods import Pod, canonical_ip
from rollcall.model.slices import Endpoint, Slice
from rollcall.model.sources import Source, SourceKey

_PART_SIZE = 32


class BackendTable:
    """Backends by key, in a hash table whose buckets are the parts of `current`."""

    def __init__(self) -> None:
        self.current = NO_BACKENDS
        self._buckets: list[dict[Hashable, Backend]] = [{}]
        self._parts: list[tuple[Backend, ...]] = [()]

    def update(self, changes: Mapping[Hashable, Backend | None]) -> None:
        """Set some backends, where None removes one. If that changes nothing, `current` stays."""
        changed = set()
        for key, backend in changes.items():
            bucket = self._buckets[index := hash(key) % len(self._buckets)]
            if bucket.get(key) == backend:
                continue
            changed.add(index)
            if backend:
                bucket[key] = backend
            else:
                del bucket[key]
        for index in changed:
            self._parts[index] = tuple(self._buckets[index].values())
        if changed:
            self.current = Backends(self._parts)
        if len(self.current) > _PART_SIZE * len(self._buckets):
            self._grow()

    def _grow(self) -> None:
        old = self._buckets
        self._buckets = [{} for _ in range(2 * len(self.current) // _PART_SIZE)]
        for bucket in old:
            for key, backend in bucket.items():
                self._buckets[hash(key) % len(self._buckets)][key] = backend
        self._parts = [tuple(bucket.values()) for bucket in self._buckets]
        self.current = Backends(self._parts)


@dataclass(slots=True)
class _Followed:
    convert: Converter
    changed: set[str]
    """The UIDs of the pods that the table has yet to take in."""
    table: BackendTable = field(default_factory=BackendTable)


class PodBackends:
    """Follows the members of each source that it has been asked about, until that is redefined."""

    def __init__(
        self, catalog: Catalog, converter: Callable[[Source, Contract], Converter]
    ) -> None:
        self._catalog = catalog
        self._converter = converter
        self._followed: dict[SourceKey, _Followed] = {}
        catalog.member_changed.subscribe(self._on_member)
        catalog.kept_member_changed.subscribe(self._on_member)
        catalog.redefined.subscribe(self.forget)

    def of(self, key: SourceKey, contract: Contract) -> Backends:
        followed = self._followed.pop(key, None)  # if this fails, the next call starts afresh
        if followed is None:
            convert = self._converter(self._catalog.entries[key].source, contract)
            followed = _Followed(convert, self._catalog.member_uids(key))
        members = ((uid, self._catalog.member_of(key, uid)) for uid in followed.changed)
        followed.table.update({uid: followed.convert(m) if m else None for uid, m in members})
        followed.changed = set()
        self._followed[key] = followed
        return followed.table.current

    def forget(self, key: SourceKey) -> None:
        self._followed.pop(key, None)

    def _on_member(self, change: tuple[SourceKey, Pod]) -> None:
        key, pod = change
        if followed := self._followed.get(key):
            followed.changed.add(pod.uid)
            # Nobody is reading it, and starting afresh would now be cheaper.
            if len(followed.changed) > 2 * len(self._catalog.entries[key].members) + _PART_SIZE:
                self.forget(key)


class _Listing(NamedTuple):
    """What one slice says of a ready endpoint."""

    slice_uid: str
    ip: str
    hostname: str
    zone: str
    node: str


class SliceBackends:
    """Follows the ready endpoints in a Service's slices. A dual-stack pod counts once."""

    def __init__(self, contract: Contract) -> None:
        self.contract = contract
        self._slices: dict[str, Slice] = {}
        self._listings: dict[tuple[str, int], list[_Listing]] = {}
        self._table = BackendTable()

    def of(self, slices: Iterable[Slice]) -> Backends:
        """Return the backends, given all of the slices as they are now."""
        before, self._slices = self._slices, {each.uid: each for each in slices}
        for uid, old in before.items():
            if (new := self._slices.get(uid)) is not old:
                self._replace(old, new)
        for uid in self._slices.keys() - before.keys():
            self._replace(None, self._slices[uid])
        return self._table.current

    def _replace(self, old: Slice | None, new: Slice | None) -> None:
        gone, come = _endpoints(old), _endpoints(new)
        if old and new and old.content.group == new.content.group:
            gone, come = gone - come, come - gone
        if old and gone:
            self._change(old, gone, list.remove)
        if new and come:
            self._change(new, come, list.append)

    def _change(
        self,
        within: Slice,
        endpoints: Iterable[Endpoint],
        change: Callable[[list[_Listing], _Listing], None],
    ) -> None:
        ports = slice_ports(self.contract, within.content.group.ports)
        changes: dict[Hashable, Backend | None] = {}
        for uid, listing in _ready(within, endpoints):
            key = uid, id(ports)  # equal ports are one object, which the table keeps alive
            change(listings := self._listings.setdefault(key, []), listing)
            if listings:
                ips = tuple(sorted({each.ip for each in listings}, key=_ipv4_first))
                _, _, hostname, zone, node = max(listings)
                changes[key] = Backend(uid, ips, ports, hostname or None, zone=zone, node=node)
            else:
                del self._listings[key]
                changes[key] = None
        self._table.update(changes)


def listed_in_slices(contract: Contract, slices: Iterable[Slice], cluster: str) -> Backends:
    """Return the ready endpoints in some slices as an export's: once each, on its own ports."""
    found: dict[Hashable, Backend] = {}
    for each in SliceBackends(contract).of(slices):
        ports = {port: number for port, number in each.ports.items() if port in contract.ports}
        if other := found.get(order_of(each)):
            ports = {**ports, **other.ports}
        found[order_of(each)] = each._replace(ports=ports, cluster=cluster)
    return Backends([tuple(found.values())])


def _endpoints(of: Slice | None) -> set[Endpoint]:
    if of is None or of.deleting or of.content.group.family == "FQDN":
        return set()
    return set(of.content.endpoints)


def _ready(within: Slice, endpoints: Iterable[Endpoint]) -> Iterator[tuple[str, _Listing]]:
    for each in endpoints:
        if each.is_ready:
            ip = canonical_ip(each.addresses[0])
            place = each.zone or "", each.node or ""
            yield each.uid or ip, _Listing(within.uid, ip, each.hostname or "", *place)


def _ipv4_first(ip: str) -> tuple[bool, str]:
    return ":" in ip, ip
