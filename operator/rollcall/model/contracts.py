"""A contract: what an entry is and which ports it offers, whatever its endpoints are just now."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from rollcall.model.pods import PortRef
from rollcall.model.problems import RollcallError
from rollcall.model.services import Service
from rollcall.model.sources import Source, SourceKey
from rollcall.model.virtualnodes import Listening

MAX_XDS_PORTS = 1000
"""Each is a cluster for every Envoy, all of which are built and sent in one step."""

_PROTOCOLS = {
    **dict.fromkeys(("http", "kubernetes.io/ws", "grpc-web"), "http"),
    **dict.fromkeys(("http2", "h2c", "kubernetes.io/h2c"), "http2"),
    "grpc": "grpc",
}


class ContractPort(NamedTuple):
    name: str
    port: PortRef
    """As callers write it: a Service's `port`, or a listener's."""
    app_protocol: str

    @property
    def written(self) -> str:
        return f"{self.port.port}/{self.port.protocol}"

    @property
    def protocol(self) -> str:
        """http, http2, grpc, tcp or udp. With no appProtocol, a name such as `grpc-api` tells."""
        if self.port.protocol != "TCP":
            return self.port.protocol.lower()
        said = self.app_protocol.lower() or self.name.partition("-")[0]
        if not self.app_protocol and self.name.startswith("grpc-web"):
            return "http"
        return _PROTOCOLS.get(said, "tcp")


@dataclass(frozen=True)
class Contract:
    """A source's identity and ports. Creating an invalid one raises RollcallError."""

    key: SourceKey
    ports: tuple[ContractPort, ...]

    def __post_init__(self) -> None:
        if not all(self.key):
            raise _invalid("its kind, namespace and name must not be empty")
        for each in self.ports:
            if isinstance(each.port.port, int) and not 0 < each.port.port < 65536:
                raise _invalid(f"{each.port.port} is not a port from 1 to 65535")
        names = [each.name for each in self.ports if each.name]
        numbers = [each.written for each in self.ports]
        for values in (names, numbers):
            if repeated := next((each for each, n in Counter(values).items() if n > 1), None):
                raise _invalid(f"the port {repeated} is given twice")

    @cached_property
    def named_ports(self) -> list[str]:
        """The ports given as a container port's name, which means nothing elsewhere."""
        return [each.port.port for each in self.ports if isinstance(each.port.port, str)]

    @cached_property
    def tcp_ports(self) -> list[ContractPort]:
        return [each for each in self.ports if each.port.protocol == "TCP"]

    @cached_property
    def digest(self) -> str:
        """A hash that is the same in every process, whatever the order of the ports."""
        ports = sorted(json.dumps(each) for each in self.ports)
        return hashlib.sha512(json.dumps([self.key, ports]).encode()).hexdigest()


def xds_name(host: str, port: ContractPort) -> str:
    return f"{host}:{port.port.port}"


def _invalid(cause: str) -> RollcallError:
    return RollcallError("InvalidContract", f"Its ports are invalid: {cause}.")


def contract_of(source: Source) -> Contract:
    return Contract(source.key, tuple(_ports_of(source)))


def usable_contract_of(source: Source) -> Contract:
    """Return a source's contract, leaving out any port that is given twice.

    A condition reports such a port, and it must not cost the source its others.
    """
    kept: dict[str, ContractPort] = {}
    names: set[str] = set()
    for port in _ports_of(source):
        if port.written in kept or port.name in names:
            continue
        kept[port.written] = port
        if port.name:
            names.add(port.name)
    return Contract(source.key, tuple(kept.values()))


def _ports_of(source: Source) -> Iterator[ContractPort]:
    if isinstance(source, Service):
        for each in source.ports:
            yield ContractPort(
                each.name, each.target._replace(port=each.port), each.app_protocol or ""
            )
    elif isinstance(source, Listening):
        yield from (ContractPort(*listener) for listener in source.listeners)
