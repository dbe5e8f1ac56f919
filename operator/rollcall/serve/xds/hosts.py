"""The catalog by name. Several sources can stand behind one."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from rollcall.catalog.snapshots import Publication
from rollcall.model.backends import Backend, Ports, with_ports
from rollcall.model.contracts import ContractPort
from rollcall.model.pods import PortRef
from rollcall.model.sources import SourceKey
from rollcall.runtime.multimap import MultiMap

Targets = Mapping[PortRef, int]
"""The number on which a backend takes each port that it offers.

Ports are matched by number, since two sources behind one name may describe a port differently.
"""


class Pool:
    """The backends behind a name. A source's names share one, and so what is built from it."""

    def __init__(self, backends: tuple[Backend, ...]) -> None:
        self._backends = backends
        self.assignments: dict[PortRef, bytes] = {}
        """Each port's EDS resource that has been read, serialised without its name."""

    @cached_property
    def targets(self) -> list[tuple[Backend, Targets]]:
        return with_ports(self._backends, _targets)


def _targets(ports: Ports) -> Targets:
    return {each.port: number for each, number in ports.items()}


class Host(NamedTuple):
    """One name, with the ports and backends of every source behind it."""

    name: str
    namespaces: frozenset[str]
    ports: tuple[ContractPort, ...]
    """The TCP ones, each number or container port's name once."""
    is_service: bool
    """It is the name that Kubernetes gives a Service."""
    pool: Pool

    @property
    def outline(self) -> object:
        """Every field but the backends."""
        return self[:-1]

    def name_of(self, port: ContractPort) -> str:
        return f"{self.name}:{port.port.port}"


class Hosts:
    def __init__(self) -> None:
        self.by_name: dict[str, Host] = {}
        self._publications: dict[SourceKey, Publication] = {}
        self._sources: MultiMap[str, SourceKey] = MultiMap()

    def update(self, changed: Mapping[SourceKey, Publication | None]) -> dict[str, Host | None]:
        """Apply changed publications, and return what each affected host was before."""
        affected: list[str] = []  # in order, so that the names of one pool stay together
        for key, new in changed.items():
            if old := self._publications.pop(key, None):
                affected += old.backends
                for name in old.backends:
                    self._sources.discard(name, key)
            if new:
                self._publications[key] = new
                affected += new.backends
                for name in new.backends:
                    self._sources.add(name, key)
        before = {name: self.by_name.pop(name, None) for name in dict.fromkeys(affected)}
        pools: dict[tuple[int, ...], Pool] = {}
        for name in before:
            if publications := [self._publications[key] for key in sorted(self._sources[name])]:
                parts = [each.backends[name] for each in publications]
                if (identity := tuple(map(id, parts))) not in pools:
                    pools[identity] = Pool(tuple(backend for part in parts for backend in part))
                self.by_name[name] = _merged(name, publications, pools[identity])
        return before


def _merged(name: str, publications: list[Publication], pool: Pool) -> Host:
    return Host(
        name=name,
        namespaces=frozenset(each.contract.key.namespace for each in publications),
        ports=_tcp_ports(port for each in publications for port in each.contract.ports),
        is_service=any(
            p.own_name == name and p.contract.key.kind == "service" for p in publications
        ),
        pool=pool,
    )


def _tcp_ports(ports: Iterable[ContractPort]) -> tuple[ContractPort, ...]:
    first: dict[str, ContractPort] = {}
    for each in ports:
        if each.port.protocol == "TCP":
            first.setdefault(each.written, each)
    return tuple(first.values())
