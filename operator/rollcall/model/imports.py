"""The CloudMapImport source kind, and the instances that an import brings in."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from rollcall.model import outputs
from rollcall.model.addresses import Network, admitted
from rollcall.model.backends import Backend
from rollcall.model.bodies import CLOUD_MAP_IMPORT, Body
from rollcall.model.cloudmap import INSTANCE_PORT, Target, parse_port
from rollcall.model.contracts import Contract
from rollcall.model.pods import PortRef
from rollcall.model.selectors import is_label_value
from rollcall.model.source_kind import SourceKind, StatusShape
from rollcall.model.sources import IMPORT, Source, identify
from rollcall.model.virtualnodes import Listener, Listening

Instances = Mapping[str, Mapping[str, str]]
"""The attributes of each, by ID."""


class Query(NamedTuple):
    target: Target
    attributes: tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class CloudMapImport(Listening):
    """A Cloud Map service whose instances are brought into the cluster.

    A listener whose port is a name stands for each instance's AWS_INSTANCE_PORT.
    """

    query: Query


def parse_import(body: Body) -> CloudMapImport:
    spec = body["spec"]
    attributes = tuple((each["key"], each["value"]) for each in spec.get("attributes") or ())
    return CloudMapImport(
        **identify(IMPORT, body),
        query=Query(Target(spec["namespaceName"], spec["serviceName"]), attributes),
        listeners=tuple(map(_listener, spec.get("listeners") or [{}])),
    )


def cloud_map_service_of(source: Source) -> Target | None:
    """Return the Cloud Map service that a source publishes to, or imports from."""
    if isinstance(source, CloudMapImport):
        return source.query.target
    return source.cloud_map.target if source.cloud_map else None


def _listener(raw: Body) -> Listener:
    mapping, name = raw.get("portMapping") or {}, raw.get("name", "")
    protocol = mapping.get("protocol", "tcp")
    port = PortRef(mapping.get("port") or name or "default", "UDP" if protocol == "udp" else "TCP")
    return Listener(name, port, protocol)


def usable_instances(
    contract: Contract, instances: Instances, ranges: Sequence[Network]
) -> Iterator[Backend]:
    for instance_id, attributes in instances.items():
        if ips := tuple(_addresses(attributes, ranges)):
            own = parse_port(attributes.get(INSTANCE_PORT, ""))
            numbers = (p.port.port if isinstance(p.port.port, int) else own for p in contract.ports)
            yield Backend(
                uid=instance_id,
                ips=ips,
                ports={port: n for port, n in zip(contract.ports, numbers, strict=True) if n},
                region=_place(attributes.get("REGION", "")),
                zone=_place(attributes.get("AVAILABILITY_ZONE", "")),
            )


def _addresses(attributes: Mapping[str, str], ranges: Sequence[Network]) -> Iterator[str]:
    for key in ("AWS_INSTANCE_IPV4", "AWS_INSTANCE_IPV6"):
        with suppress(KeyError, ValueError):
            yield admitted(attributes[key], ranges)


def _place(text: str) -> str:
    """Return a region or zone if it is valid, and otherwise nothing.

    Anyone can write anything in an attribute, and a slice would be refused for it.
    """
    return text if is_label_value(text) else ""


IMPORTS = SourceKind(
    name=IMPORT,
    api=CLOUD_MAP_IMPORT,
    parse=parse_import,
    outputs=(outputs.IMPORTED_INSTANCES, outputs.NAMES, outputs.ISTIO),
    status=StatusShape(),
    # An installation whose CRDs or roles are kept by hand may have been upgraded without it.
    optional=True,
    is_backend=True,
    subdomain="import",
)
