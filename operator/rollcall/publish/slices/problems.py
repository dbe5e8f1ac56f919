"""What can be wrong with a Service's slices, as it is put to its user. No I/O."""

from collections.abc import Collection, Mapping, Sequence

from rollcall.catalog.store import Catalog
from rollcall.model.exports import Merged
from rollcall.model.kinds import SOURCE_KINDS, kind_of
from rollcall.model.problems import Problem, some_of
from rollcall.model.services import Service
from rollcall.model.sources import CLUSTER_SET, IMPORT, SourceKey, name_of
from rollcall.publish.slices.external import matched_ports


def backend_unknown(unknown: Mapping[SourceKey, Problem], other: Problem | None) -> Problem:
    """Say which backends are unknown and why, followed by any `other` problem."""
    lasting = {key: why for key, why in unknown.items() if why.reason != "Pending"}
    named = lasting or unknown
    names = some_of([name_of(each) for each in named])
    message = (
        f"The endpoints of {names} are unknown, and stay as they were. "
        f"Any others are followed. {next(iter(named.values())).message}"
    )
    if other:
        message += f" {other.message}"
    return Problem("BackendUnknown" if lasting else "Pending", message)


def refused_addresses(addresses: Sequence[str]) -> Problem | None:
    message = f"Kubernetes allows no loopback or link-local endpoint: {some_of(list(addresses))}."
    return Problem("AddressRefused", message) if addresses else None


def backend_missing(
    catalog: Catalog, service: Service, merged: Sequence[Merged], unknown: Collection[SourceKey]
) -> Problem | None:
    entries, found = catalog.entries, {each.contract.key for each in merged}
    found |= {b for b in service.backends if b in entries and entries[b].source.is_served}
    if absent := [b for b in service.backends if b not in found and b not in unknown]:
        names = some_of([f"{_noun(each)} {each.name}" for each in absent])
        message = f"There is no {names} in {service.key.namespace}."
        if off := [b.kind for b in absent if not (b.is_external or b.kind in catalog.scope.kinds)]:
            flag = str(SOURCE_KINDS[off[0]].setting).replace("_", "-")
            return Problem("BackendNotFound", f"A backend of the kind {off[0]} needs --{flag}.")
        return Problem("BackendNotFound", f"{message} Create it, or correct the name.")
    for contract in (each.contract for each in merged):
        if unmatched := set(service.ports) - matched_ports(service, contract).keys():
            names = some_of(sorted(port.name or str(port.port) for port in unmatched))
            backend = name_of(contract.key)
            return Problem("MissingPort", f"{backend} has no port with the name of {names}.")
    for each in (each for each in merged if each.contract.key.kind == IMPORT and service.ports):
        if each.backends and not any(instance.ports for instance in each.backends):
            return Problem(
                "MissingPort",
                f"No instance of {IMPORT}/{each.contract.key.name} has an AWS_INSTANCE_PORT. "
                "Give its listener a port.",
            )
    return None


def _noun(backend: SourceKey) -> str:
    if backend.kind == CLUSTER_SET:
        return "export"
    kind = kind_of(backend)
    return f"{kind.predecessor.product} {kind.api.name}" if kind.predecessor else kind.api.name
