"""The catalog by name. Several sources can stand behind one."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from rollcall.catalog.snapshots import Publication
from rollcall.model.backends import NO_BACKENDS, Backend, Backends, Ports, once_per_ports
from rollcall.model.contracts import MAX_XDS_PORTS, ContractPort, xds_name
from rollcall.model.names import NameRules
from rollcall.model.pods import PortRef
from rollcall.model.routes.attachment import NO_ROUTING, Routing
from rollcall.model.sources import IMPORT, SourceKey
from rollcall.runtime.multimap import MultiMap
from rollcall.serve.xds.defaults import DEFAULT_PORT
from rollcall.serve.xds.pieces import Follower

A = TypeVar("A", bound=Hashable)
T = TypeVar("T")


def target_of(backend: Backend, port: ContractPort) -> int | None:
    """Return the number on which a backend takes a port, if it offers it.

    Ports are matched by number, since two sources behind one name may describe a port differently.
    """
    return backend.ports.get(port) or _by_number(backend.ports).get(port.port)


@once_per_ports
def _by_number(ports: Ports) -> Mapping[PortRef, int]:
    return {each.port: number for each, number in ports.items()}


class Pool:
    """The backends behind a name. A source's names share one, and so what is built from it."""

    def __init__(self) -> None:
        self.backends = NO_BACKENDS
        self.followers: dict[Hashable, Any] = {}

    def made_by(self, kind: Callable[[A], Follower[T]], argument: A) -> T:
        """Return what the follower `kind(argument)` makes of the backends. It is created once."""
        follower: Follower[T] = self.followers.pop((kind, argument), None) or kind(argument)
        made = follower.made_from(self.backends)
        self.followers[kind, argument] = follower
        return made


class Host(NamedTuple):
    """One name, with the ports and backends of every source behind it."""

    name: str
    namespaces: frozenset[str]
    ports: tuple[ContractPort, ...]
    """The TCP ones, each number or container port's name once."""
    is_service: bool
    """It is the name that Kubernetes gives a Service."""
    pool: Pool
    routing: Routing

    @property
    def audience(self) -> frozenset[str]:
        """The namespaces whose clients need it, because it is theirs or their routes lead to it."""
        return self.namespaces | self.routing.callers if self.routing.callers else self.namespaces

    def name_of(self, port: ContractPort) -> str:
        return xds_name(self.name, port)

    def authorities(self, rules: NameRules, port: ContractPort) -> list[str]:
        """Return every way in which a caller may write this name and port."""
        forms = [self.name, f"{self.name}.", *rules.short_forms(self.name)]
        with_port = [xds_name(each, port) for each in forms]
        return with_port + forms if port.port.port == DEFAULT_PORT else with_port


class Hosts:
    def __init__(self) -> None:
        self.by_name: dict[str, Host] = {}
        self._publications: dict[SourceKey, Publication] = {}
        self._sources: MultiMap[str, SourceKey] = MultiMap()
        self._pools: WeakValueDictionary[Hashable, Pool] = WeakValueDictionary()

    def update(self, changed: Mapping[SourceKey, Publication | None]) -> dict[str, bool]:
        """Apply changed publications.

        Return each affected name, and whether more than its backends may have changed.
        """
        affected: dict[str, bool] = {}
        for key, new in changed.items():
            old = self._publications.pop(key, None)
            reshaped = not (old and new and old.outline == new.outline)
            for name in old.backends if old else ():
                self._sources.discard(name, key)
                affected[name] = reshaped or affected.get(name, False)
            if new:
                self._publications[key] = new
                for name in new.backends:
                    self._sources.add(name, key)
                    affected[name] = reshaped or affected.get(name, False)
        filled: set[Pool] = set()
        for name, reshaped in affected.items():
            if reshaped:
                affected[name] = self._reshape(name)
            if (host := self.by_name.get(name)) and host.pool not in filled:
                filled.add(host.pool)
                host.pool.backends = Backends.joined(
                    *(p.backends[name] for p in self._behind(name))
                )
        return affected

    def _behind(self, name: str) -> list[Publication]:
        return [self._publications[key] for key in sorted(self._sources[name])]

    def _reshape(self, name: str) -> bool:
        """Make a name's host again, and return whether it has changed."""
        old = self.by_name.pop(name, None)
        if publications := self._behind(name):
            identity = tuple((each.contract.key, each.is_listing(name)) for each in publications)
            pool = self._pools.setdefault(identity, Pool())
            self.by_name[name] = _merged(name, publications, pool)
            if old and old.ports != self.by_name[name].ports:
                pool.followers.clear()
        return old != self.by_name.get(name)


def _merged(name: str, publications: list[Publication], pool: Pool) -> Host:
    # Whoever may only import a service has no say in how its callers are configured.
    leading = [each for each in publications if each.contract.key.kind != IMPORT] or publications
    return Host(
        name=name,
        namespaces=frozenset(each.contract.key.namespace for each in publications),
        ports=_distinct(p for each in leading for p in each.contract.tcp_ports[:MAX_XDS_PORTS]),
        is_service=any(
            p.own_name == name and p.contract.key.kind == "service" for p in publications
        ),
        pool=pool,
        routing=next((p.routing for p in publications if name in p.routed_names), NO_ROUTING),
    )


def _distinct(ports: Iterable[ContractPort]) -> tuple[ContractPort, ...]:
    first: dict[str, ContractPort] = {}
    for each in ports:
        first.setdefault(each.written, each)
    return tuple(first.values())
