"""The catalog by name. Several sources can stand behind one."""

from collections.abc import Iterable, Mapping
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


class Host(NamedTuple):
    """One name, with the ports and backends of every source behind it."""

    name: str
    namespaces: frozenset[str]
    ports: tuple[ContractPort, ...]
    """The TCP ones, each number or container port's name once."""
    is_service: bool
    """It is the name that Kubernetes gives a Service."""
    backends: tuple[Backend, ...]

    @property
    def outline(self) -> object:
        """Every field but the backends."""
        return self[:-1]

    def name_of(self, port: ContractPort) -> str:
        return f"{self.name}:{port.port.port}"

    def targets(self) -> list[tuple[Backend, Targets]]:
        return with_ports(self.backends, _targets)


def _targets(ports: Ports) -> Targets:
    return {each.port: number for each, number in ports.items()}


class Hosts:
    def __init__(self) -> None:
        self.by_name: dict[str, Host] = {}
        self._publications: dict[SourceKey, Publication] = {}
        self._sources: MultiMap[str, SourceKey] = MultiMap()

    def update(self, changed: Mapping[SourceKey, Publication | None]) -> dict[str, Host | None]:
        """Apply changed publications, and return what each affected host was before."""
        affected: set[str] = set()
        for key, new in changed.items():
            if old := self._publications.pop(key, None):
                affected.update(old.backends)
                for name in old.backends:
                    self._sources.discard(name, key)
            if new:
                self._publications[key] = new
                affected.update(new.backends)
                for name in new.backends:
                    self._sources.add(name, key)
        before = {name: self.by_name.pop(name, None) for name in affected}
        for name in affected:
            if keys := sorted(self._sources[name]):
                self.by_name[name] = _merged(name, [self._publications[key] for key in keys])
        return before


def _merged(name: str, publications: list[Publication]) -> Host:
    return Host(
        name=name,
        namespaces=frozenset(each.contract.key.namespace for each in publications),
        ports=_tcp_ports(port for each in publications for port in each.contract.ports),
        is_service=any(
            p.own_name == name and p.contract.key.kind == "service" for p in publications
        ),
        backends=tuple(backend for each in publications for backend in each.backends[name]),
    )


def _tcp_ports(ports: Iterable[ContractPort]) -> tuple[ContractPort, ...]:
    first: dict[str, ContractPort] = {}
    for each in ports:
        if each.port.protocol == "TCP":
            first.setdefault(each.written, each)
    return tuple(first.values())
