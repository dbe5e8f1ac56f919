"""The name SERVICE.NAMESPACE, behind which are a Cloud Map service's sources and its imports."""

from collections.abc import Iterable, Set
from typing import NamedTuple

from rollcall.catalog.imports import Imports
from rollcall.catalog.store import Entry
from rollcall.model.backends import Backend, Backends
from rollcall.model.cloudmap import INSTANCE_PORT, parse_port
from rollcall.model.contracts import ContractPort
from rollcall.model.pods import PortRef
from rollcall.model.services import Service
from rollcall.model.sources import SourceKey

_INSTANCE_PORT = ContractPort("", PortRef(INSTANCE_PORT), "")
"""Stands for each instance's own port, under a name that no source here publishes to."""


class CloudMapName(NamedTuple):
    name: str
    port: ContractPort | None
    """The one that instances are registered with."""
    has_srv: bool


def published_name(name: str, entry: Entry) -> CloudMapName:
    source, ports = entry.source, entry.contract.ports
    assert source.cloud_map
    if isinstance(source, Service):
        ports = tuple(each for each in ports if each.name == source.cloud_map.port_name)
    return CloudMapName(name, next(iter(ports), None), "SRV" in source.cloud_map.record_types)


def imported_name(name: str, publishers: Iterable[Entry]) -> CloudMapName:
    """An import follows the oldest source, since its instances do not tell the record types."""
    oldest = min(publishers, key=lambda e: (e.source.created, e.source.key), default=None)
    return published_name(name, oldest) if oldest else CloudMapName(name, _INSTANCE_PORT, True)


def imported_backends(
    key: SourceKey, name: CloudMapName, publishers: Set[SourceKey], imports: Imports
) -> Backends:
    """Return an import's instances, but for the publishers', which the catalog knows of sooner."""
    merged, others = imports.merged(key), imports.from_elsewhere(key, publishers)
    return Backends(
        [
            tuple(
                _on_port(each, name.port, parse_port(others[each.uid].get(INSTANCE_PORT, "")))
                for each in (merged.backends if merged else ())
                if each.uid in others
            )
        ]
    )


def listed_backends(entry: Entry, name: CloudMapName) -> Backends:
    """Return what a Service registers from its hand-written slices."""
    listed = (
        _on_port(
            Backend(each.address, (each.address,), {}, zone=each.zone or ""), name.port, each.port
        )
        for each in entry.source.addresses or ()
    )
    return Backends([tuple(listed)])


def _on_port(backend: Backend, port: ContractPort | None, number: int | None) -> Backend:
    """With no port of its own, as under A records, an instance is called on the name's."""
    if port is None:
        return backend
    if number is None and isinstance(port.port.port, int):
        number = port.port.port
    return backend._replace(ports={**backend.ports, port: number}) if number else backend
