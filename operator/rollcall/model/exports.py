"""Exports, and how those that several clusters make under one name are merged. No state."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from rollcall.model.backends import Backend, Backends, Ports
from rollcall.model.bodies import Body, changed_at, conditions_in, is_true
from rollcall.model.conditions import EXPORT_MERGED, EXPORTED
from rollcall.model.contracts import Contract, ContractPort, usable_contract_of
from rollcall.model.kinds import exportable_kinds
from rollcall.model.multicluster.terms import Agreement, Proposal, Terms, agree
from rollcall.model.names import is_label
from rollcall.model.problems import Problem, RollcallError, some_of
from rollcall.model.services import Service
from rollcall.model.sources import CLUSTER_SET, Source, SourceKey

MAX_PORTS = 100


class Export(NamedTuple):
    contract: Contract
    since: float
    backends: Collection[Backend]
    unknown: bool = False
    """This replica cannot tell which pods are meant, so peers should keep those that they have."""
    in_conflict: bool = False
    """It is this cluster's, and its status says that an older export has other ports."""
    terms: Terms | None = None
    """If a ServiceExport offers it."""
    annotated: bool = True
    """`rollcall.dev/export` offers it, as that may beside a ServiceExport."""
    trigger: float | None = None
    """With `terms`, the trigger time of the last change to its backends, if that had one."""


class Shard(NamedTuple):
    """One cluster's export."""

    cluster: str
    export: Export

    @property
    def seniority(self) -> tuple[float, str, SourceKey]:
        """The key that orders exports, oldest first.

        It is made only of what every cluster is told, so that all of them agree.
        """
        return self.export.since, self.cluster, self.export.contract.key

    @property
    def ports(self) -> list[str]:
        """The ports, in the form in which two exports must agree on them."""
        ports = self.export.contract.ports
        return sorted(f"{each.name}:{each.port.port}/{each.protocol}".lstrip(":") for each in ports)


class Merged(NamedTuple):
    contract: Contract
    backends: Backends
    agreement: Agreement | None = None
    """If it is a name in the cluster set that has a ServiceExport."""


def set_key(source: SourceKey) -> SourceKey:
    return source._replace(kind=CLUSTER_SET)


def exporter_keys(key: SourceKey) -> list[SourceKey]:
    """Return the keys of the sources that could export this name in the cluster set."""
    return [key._replace(kind=kind) for kind in exportable_kinds()]


def exported_contract(source: Source) -> Contract:
    """Return the contract that peers are sent. Raises RollcallError if there is none."""
    whole = usable_contract_of(source)
    numbered = tuple(each for each in whole.ports if isinstance(each.port.port, int))
    if whole.ports and not numbered:
        raise RollcallError("NamedPort", unexported_ports(whole))
    if len(numbered) > MAX_PORTS:
        raise RollcallError("InvalidExport", f"An export may have {MAX_PORTS} ports.")
    check_ports(numbered)
    if not is_label(source.key.name):
        raise RollcallError("InvalidExport", "Only a name that is one DNS label can be exported.")
    if wrong_type := wrong_service_type(source):
        raise RollcallError("InvalidExport", wrong_type)
    return Contract(source.key, numbered)


def wrong_service_type(source: Source) -> str | None:
    """Say why a Service is of a type that cannot be exported, if it is."""
    if not isinstance(source, Service):
        return None
    if source.external_name is not None:
        return "An ExternalName has no endpoints to export."
    if source.is_marked_as_derived:
        return "It stands for a ServiceImport, and what is imported is never passed on."
    return None


def check_ports(ports: Iterable[ContractPort]) -> None:
    """Raise RollcallError for a port that no export may have."""
    for each in ports:
        if each.port.protocol not in ("TCP", "UDP", "SCTP") or not is_label(each.name or "none"):
            cause = f"The port {each.port.port} has an invalid name or protocol."
            raise RollcallError("InvalidExport", cause)


def unexported_ports(contract: Contract) -> str:
    return (
        f"A port that is a name cannot be exported: give {some_of(contract.named_ports)} a number."
    )


def exported_since(status: Body) -> float:
    """Return when a source was exported. Until its status says so, it is the youngest."""
    condition = conditions_in(status).get(EXPORTED)
    since = changed_at(condition) if is_true(condition) else None
    return since if since and since > 0 else math.inf  # peers refuse a time before 1970


def was_held_back(status: Body) -> Problem | None:
    """Return why a status says that there was no room for its export, if it does."""
    condition = conditions_in(status).get(EXPORTED, {})
    if condition.get("reason") != "Oversized":
        return None
    return Problem("Oversized", condition.get("message", ""))


def was_in_conflict(status: Body) -> bool:
    condition = conditions_in(status).get(EXPORT_MERGED, {})
    return bool(condition.get("reason") == "PortConflict")


def owner_of(shards: Iterable[Shard]) -> Shard:
    return min(shards, key=lambda shard: shard.seniority)


def merge(key: SourceKey, shards: Sequence[Shard]) -> Merged:
    """Combine the oldest export's ports with the backends of every export that has the same."""
    owner = owner_of(shards)
    agreeing = sorted((s for s in shards if s.ports == owner.ports), key=lambda s: s.seniority[1:])
    backends = Backends.joined(*(shard.export.backends for shard in agreeing))
    return Merged(Contract(key, owner.export.contract.ports), backends)


def agreement_of(shards: Iterable[Shard]) -> Agreement | None:
    """Return what the ServiceExports among these come to, if there are any."""
    proposals = [
        Proposal(cluster, export.terms, export.contract.ports)
        for cluster, export in shards
        if export.terms
    ]
    return agree(proposals) if proposals else None


def merge_under(agreement: Agreement, key: SourceKey, shards: Sequence[Shard]) -> Merged:
    """Combine the agreed ports with the backends of every export, annotated ones too."""
    in_order = sorted(shards, key=lambda shard: shard.seniority[1:])
    backends = Backends.joined(*(backends_under(agreement, shard) for shard in in_order))
    return Merged(Contract(key, agreement.ports), backends, agreement)


def backends_under(agreement: Agreement, shard: Shard) -> Collection[Backend]:
    """Return a shard's backends, on the agreed ports that it has under the same name and number."""
    if set(agreement.ports).issuperset(shard.export.contract.ports):
        return shard.export.backends
    agreed = {(each.name, each.port): each for each in agreement.ports}

    def kept(ports: Ports) -> Ports:
        return {agreed[p.name, p.port]: n for p, n in ports.items() if (p.name, p.port) in agreed}

    return [each._replace(ports=kept(each.ports)) for each in shard.export.backends]
