"""Who a client says it is."""

from typing import Any, NamedTuple

from rollcall.model.names import NAMESPACES_KEY
from rollcall.serve.xds.limits import check_names, invalid


class IstioId(NamedTuple):
    type: str
    ip: str
    workload: str
    domain: str


class ClientIdentity(NamedTuple):
    id: str
    agent: str
    istio: IstioId | None
    namespaces: frozenset[str] | None
    """Those that its wildcards are limited to."""


def identify(node: Any) -> ClientIdentity:
    if not node.id:
        raise invalid("The first request of a stream must have a node with an ID.")
    version, built = node.user_agent_version, node.user_agent_build_version.version
    if not version and built.major_number:
        version = f"{built.major_number}.{built.minor_number}.{built.patch}"
    agent, parts = f"{node.user_agent_name} {version}".strip(), node.id.split("~")
    check_names([node.id])
    istio = IstioId(*parts) if len(parts) == len(IstioId._fields) else None
    return ClientIdentity(node.id, agent[:100], istio, _namespaces(node.metadata))


def _namespaces(metadata: Any) -> frozenset[str] | None:
    if NAMESPACES_KEY not in metadata:
        return None
    value = metadata.fields[NAMESPACES_KEY]
    listed = [each.string_value for each in value.list_value.values]
    if not listed:
        listed = value.string_value.split(",")
    namespaces = frozenset(each.strip() for each in listed)
    if "" in namespaces:  # a typo must not read as "none", and delete every cluster
        raise invalid(f"The node metadata {NAMESPACES_KEY} must be a list of namespaces.")
    check_names(namespaces)
    return namespaces
