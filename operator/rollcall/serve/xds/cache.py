"""The present resources of each type, and who is to hear when one changes."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from rollcall.catalog.snapshots import Snapshot, Unknown
from rollcall.model.contracts import ContractPort
from rollcall.runtime.multimap import MultiMap
from rollcall.runtime.pacing import finish
from rollcall.runtime.signals import Signal
from rollcall.serve.xds.defaults import OUTBOUND
from rollcall.serve.xds.fan_out import FanOut
from rollcall.serve.xds.hosts import Host, Hosts, Pool
from rollcall.serve.xds.resources import Resource, ResourceType

log = logging.getLogger(__name__)

WILDCARD = "*"
_KEPT = "%s keeps its old %s; please report this."

Reader = Callable[[str], None]
Builder = Callable[[], Resource]


class Resources(Mapping[str, Resource]):
    """Resources by name. One that is given as a builder is built when it is first read."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._built: dict[str, Resource | None] = {}
        self._builders: dict[str, Builder] = {}

    def __getitem__(self, name: str) -> Resource:
        if builder := self._builders.pop(name, None):
            try:
                self._built[name] = builder()
            except Exception:  # or one odd object would end every replica, at each start
                log.exception(_KEPT, name, self._label)
        if resource := self._built[name]:
            return resource
        del self._built[name]
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._built)

    def __len__(self) -> int:
        return len(self._built)

    def put(self, name: str, new: Resource | Builder | None) -> bool:
        """Set or delete a resource, and return whether it may have changed."""
        if callable(new):
            self._builders[name] = new
            self._built.setdefault(name, None)
            return True
        self._builders.pop(name, None)
        if new is None:
            self._built.pop(name, None)
            return True
        old, self._built[name] = self._built.get(name), new
        return new != old


class TypeCache:
    """The present resources of one type, and their subscribers."""

    def __init__(self, kind: ResourceType) -> None:
        self.type = kind
        self.resources = Resources(kind.label)
        self.readers: MultiMap[str, Reader] = MultiMap()
        """By the name that each reads, or WILDCARD."""
        self.unknown = Unknown()
        self.unknown_changed: Signal[None] = Signal()
        self.aggregate = kind.aggregate() if kind.aggregate else None
        self._names: dict[object, Iterable[str]] = {}

    def is_unknown(self, name: str) -> bool:
        """Whether nothing may be said of a name, or of a wildcard, for now."""
        if name == WILDCARD:
            return self.type.wildcard and bool(self.unknown.zones)
        return name.partition(":")[0].removesuffix(".").endswith(self.unknown.zones)

    def resource_for(self, name: str, namespaces: frozenset[str] | None) -> Resource | None:
        """Return a resource as a client gets it that may want only some namespaces."""
        if name == OUTBOUND and self.aggregate and namespaces:
            return self.aggregate.narrowed(namespaces)
        return self.resources.get(name)

    def lacks_backends(self, name: str) -> bool:
        """Whether the resource is empty only because its backends are unknown."""
        return self.type.reads_backends and name.partition(":")[0] in self.unknown.backends

    def replace(self, owner: object, resources: Iterable[Resource]) -> None:
        """Make these all of the owner's resources."""
        self.offer(owner, {resource.name: resource for resource in resources})

    def offer(self, owner: object, new: Mapping[str, Resource | Builder]) -> None:
        """Do as `replace` does, with resources that may be still to be built."""
        for name in {*self._names.pop(owner, ()), *new}:
            self.put(name, new.get(name))
        if new:
            self._names[owner] = tuple(new)

    def put(self, name: str, new: Resource | Builder | None) -> None:
        if self.resources.put(name, new):
            for reader in (*self.readers[name], *self.readers[WILDCARD]):
                reader(name)

    def renew_aggregate(self) -> None:
        if self.aggregate:
            self.put(OUTBOUND, self.aggregate.whole)


class _Refresh(NamedTuple):
    """What must be built again because a host's backends have changed."""

    cache: TypeCache
    name: str
    port: ContractPort | None
    """None for a type that is built a host at a time."""


class Cache:
    """Keeps a `TypeCache` for each type. A type costs nothing until some client asks for it.

    Work that can be long is done by generators, which yield wherever the caller may pause.
    """

    def __init__(self, types: Sequence[ResourceType], *others: TypeCache) -> None:
        """`others` are filled by their owners, and not from the catalog's names."""
        self.fan_out = FanOut()
        self._others = {cache.type.url: cache for cache in others}
        self._unknown = Unknown()
        self._types = {kind.url: kind for kind in types}
        self._hosts = Hosts()
        self._type_caches: dict[str, TypeCache] = {}
        self._unfilled: dict[str, list[str]] = {}  # the names that a new type has yet to take in
        self._read_ports: dict[tuple[TypeCache, str], set[ContractPort]] = {}
        self._backlog: OrderedDict[Pool, OrderedDict[_Refresh, None]] = OrderedDict()

    def rank(self, url: str) -> int:
        """Return a type's place in the order of additions. Removals go in the opposite order."""
        return [*self._types, url].index(url)

    def of_type(self, url: str, *, with_others: bool = True) -> TypeCache:
        """Return a type's cache, which is empty if the type is not served."""
        if with_others and url in self._others:
            return self._others[url]
        if url not in self._types:
            return TypeCache(ResourceType(url, "other"))
        finish(self.filling(url))
        return self._type_caches[url]

    def filling(self, url: str) -> Iterator[None]:
        """Take in the hosts that there were before a type was first asked for."""
        if url in self._types and url not in self._type_caches:
            self._type_caches[url] = TypeCache(self._types[url])
            self._type_caches[url].unknown = self._unknown
            self._type_caches[url].renew_aggregate()  # built when it is read, which is after this
            self._unfilled[url] = list(self._hosts.by_name)
        while names := self._unfilled.get(url):
            self._rebuild(self._type_caches[url], names.pop())
            yield

    def update(self, snapshot: Snapshot) -> None:
        """Take in a snapshot. Where only backends have changed, the rest is left to `refreshing`.

        Names and ports change in one step, so that a stream can put additions before removals.
        """
        affected = self._hosts.update(snapshot.changed)
        for name, reshaped in affected.items():
            for cache in self._type_caches.values():
                if reshaped:
                    self._rebuild(cache, name)
                elif cache.type.reads_backends and name in self._hosts.by_name:
                    self._outdate(cache, name)
        if any(affected.values()):
            for cache in self._type_caches.values():
                cache.renew_aggregate()
        if snapshot.unknown != self._unknown:
            finish(self.refreshing())  # or what was empty because it was unknown would be sent
            self._unknown = snapshot.unknown
            for cache in self._type_caches.values():
                cache.unknown = snapshot.unknown
                cache.unknown_changed.emit(None)

    def refreshing(self) -> Iterator[None]:
        """Bring backends up to date. Sources take turns, so a wide one delays no other."""
        while self._backlog:
            pool, waiting = self._backlog.popitem(last=False)
            (cache, name, port), _ = waiting.popitem(last=False)
            if waiting:
                self._backlog[pool] = waiting
            if port is None:
                self._rebuild(cache, name)
            elif port in self._read_ports.get((cache, name), ()):  # or it has been rebuilt since
                self._read_ports[cache, name].remove(port)
                host = self._hosts.by_name[name]
                for each, builder in self._builders(cache, host, port):
                    cache.put(each, builder)
            yield

    def _outdate(self, cache: TypeCache, name: str) -> None:
        ports = self._read_ports.get((cache, name), ()) if cache.type.build_port else [None]
        if ports:
            waiting = self._backlog.setdefault(self._hosts.by_name[name].pool, OrderedDict())
            waiting.update((_Refresh(cache, name, port), None) for port in ports)

    def _rebuild(self, cache: TypeCache, name: str) -> None:
        self._read_ports.pop((cache, name), None)
        host = self._hosts.by_name.get(name)
        try:
            if cache.aggregate:
                cache.aggregate.put(name, host)
            new = dict(self._resources_of(cache, host)) if host else {}
        except Exception:  # or one odd object would end every replica, at each start
            log.exception(_KEPT, name, cache.type.label)
        else:
            cache.offer(name, new)

    def _resources_of(
        self, cache: TypeCache, host: Host
    ) -> Iterator[tuple[str, Resource | Builder]]:
        for name, payload in cache.type.build(host):
            yield name, Resource.of(name, payload, host.audience)
        for port in host.ports if cache.type.build_port else ():
            yield from self._builders(cache, host, port)

    def _builders(
        self, cache: TypeCache, host: Host, port: ContractPort
    ) -> Iterator[tuple[str, Builder]]:
        for name in cache.type.names(host, port):
            yield name, partial(self._build_port, cache, name, host, port)

    def _build_port(self, cache: TypeCache, name: str, host: Host, port: ContractPort) -> Resource:
        assert cache.type.build_port
        if cache.type.reads_backends:
            self._read_ports.setdefault((cache, host.name), set()).add(port)
        return Resource.of(name, cache.type.build_port(name, host, port), host.audience)
