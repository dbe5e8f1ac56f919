"""The present resources of each type, and who is to hear when one changes."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from google.protobuf.message import Message

from rollcall.catalog.snapshots import Snapshot, Unknown
from rollcall.model.contracts import ContractPort
from rollcall.runtime.multimap import MultiMap
from rollcall.runtime.signals import Signal
from rollcall.serve.xds.hosts import Host, Hosts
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
        self._names: dict[object, Iterable[str]] = {}

    def is_unknown(self, name: str) -> bool:
        """Whether nothing may be said of a name, or of a wildcard, for now."""
        if name == WILDCARD:
            return self.type.wildcard and bool(self.unknown.zones)
        return name.partition(":")[0].endswith(self.unknown.zones)

    def lacks_backends(self, name: str) -> bool:
        """Whether the resource is empty only because its backends are unknown."""
        return self.type.reads_backends and name.partition(":")[0] in self.unknown.backends

    def replace(self, owner: object, resources: Iterable[Resource]) -> None:
        """Make these all of the owner's resources."""
        self.offer(owner, {resource.name: resource for resource in resources})

    def offer(self, owner: object, new: Mapping[str, Resource | Builder]) -> None:
        """Do as `replace` does, with resources that may be still to be built."""
        for name in {*self._names.pop(owner, ()), *new}:
            if self.resources.put(name, new.get(name)):
                for reader in (*self.readers[name], *self.readers[WILDCARD]):
                    reader(name)
        if new:
            self._names[owner] = tuple(new)


class Cache:
    """Keeps a `TypeCache` for each type. A type costs nothing until some client asks for it."""

    def __init__(self, types: Sequence[ResourceType], *others: TypeCache) -> None:
        """`others` are filled by their owners, and not from the catalog's names."""
        self._others = {cache.type.url: cache for cache in others}
        self._unknown = Unknown()
        self._types = {kind.url: kind for kind in types}
        self._hosts = Hosts()
        self._type_caches: dict[str, TypeCache] = {}

    def rank(self, url: str) -> int:
        """Return a type's place in the order of additions. Removals go in the opposite order."""
        return [*self._types, url].index(url)

    def of_type(self, url: str) -> TypeCache:
        if url not in self._types:
            return self._others.get(url) or TypeCache(ResourceType(url, "other"))
        if url not in self._type_caches:
            self._type_caches[url] = TypeCache(self._types[url])
            self._type_caches[url].unknown = self._unknown
            for name, host in self._hosts.by_name.items():
                _rebuild(self._type_caches[url], name, host)
        return self._type_caches[url]

    def update(self, snapshot: Snapshot) -> None:
        for name, old in self._hosts.update(snapshot.changed).items():
            new = self._hosts.by_name.get(name)
            reshaped = not (old and new and old.outline == new.outline)
            for cache in self._type_caches.values():
                if reshaped or cache.type.reads_backends:
                    _rebuild(cache, name, new)
        if snapshot.unknown != self._unknown:
            self._unknown = snapshot.unknown
            for cache in self._type_caches.values():
                cache.unknown = snapshot.unknown
                cache.unknown_changed.emit(None)


def _rebuild(cache: TypeCache, name: str, host: Host | None) -> None:
    if host and (build := cache.type.build_port):
        cache.offer(name, {host.name_of(p): partial(_of_port, build, host, p) for p in host.ports})
        return
    try:
        built = (
            [Resource.of(*each, host.namespaces) for each in cache.type.build(host)] if host else []
        )
    except Exception:  # or one odd object would end every replica, at each start
        log.exception(_KEPT, name, cache.type.label)
    else:
        cache.replace(name, built)


def _of_port(
    build: Callable[[Host, ContractPort], Message], host: Host, port: ContractPort
) -> Resource:
    return Resource.of(host.name_of(port), build(host, port), host.namespaces)
