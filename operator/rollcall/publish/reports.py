"""The conditions of what every replica serves, and of the outputs that are off. No I/O."""

from collections.abc import Iterator
from functools import partial

from rollcall.catalog.imports import PollResult
from rollcall.catalog.names import Names
from rollcall.catalog.state import ClusterState
from rollcall.catalog.status import Condition, Reporter
from rollcall.model import conditions
from rollcall.model.contracts import MAX_XDS_PORTS
from rollcall.model.exports import owner_of, set_key, unexported_ports
from rollcall.model.istio import istio_protocol
from rollcall.model.multicluster.terms import lost_ports
from rollcall.model.outputs import OUTPUTS, Output
from rollcall.model.problems import Problem, count_of, some_of
from rollcall.model.services import SERVICES
from rollcall.model.sources import SourceKey
from rollcall.runtime.settings import Settings


def reporters(settings: Settings, state: ClusterState, names: Names | None) -> Iterator[Reporter]:
    """Yield the reporters of the outputs that have no publisher of their own."""
    for output in OUTPUTS:
        if not settings.is_on(output):
            yield partial(_disabled, output, state)
    if names:
        yield (
            partial(_on_names_in_xds, names, state)
            if settings.xds_listen
            else partial(on_names, names)
        )
    if names and settings.xds_listen:
        yield partial(_on_istio, names, state)
    yield from (partial(each, state) for each in (on_export, on_merge, on_import))


def on_names(names: Names, key: SourceKey) -> Condition | None:
    """Report on a source that asks for more than its own name, or has a fault in its ports."""
    if problems := names.problems(key):
        message = " ".join(each.message for each in problems)
        return Condition(conditions.NAMES_GRANTED, False, problems[0].reason, message)
    asked_for = (claim for claim in names.granted(key) if claim.extra and not claim.is_optional)
    if extra := sorted({claim.name for claim in asked_for}):
        return Condition(
            conditions.NAMES_GRANTED, True, "Synced", f"It answers to {some_of(extra)}."
        )
    return None


def _on_names_in_xds(names: Names, state: ClusterState, key: SourceKey) -> Condition | None:
    condition, count = on_names(names, key), len(state.catalog.entries[key].contract.tcp_ports)
    if count <= MAX_XDS_PORTS or (condition and not condition.synced):
        return condition
    message = (
        f"xDS serves only the first {MAX_XDS_PORTS} of its {count} TCP ports. "
        "Put those that xDS clients need first, or in a Service of their own."
    )
    return Condition(conditions.NAMES_GRANTED, False, "TooManyPorts", message)


def on_export(state: ClusterState, key: SourceKey) -> Condition | None:
    if not state.shards.exports.is_annotated(key):
        return None
    if denied := state.shards.exports.denied_reason(key):
        return Condition(conditions.EXPORTED, False, *denied)
    return Condition(conditions.EXPORTED, True, "Synced", "It is offered to peers.")


def on_merge(state: ClusterState, key: SourceKey) -> Condition | None:
    report = partial(Condition, conditions.EXPORT_MERGED)
    if (export := state.shards.exports.get(key)) is None or not export.annotated:
        return None
    if unknown := state.shards.unknown_reason(set_key(key)):
        return report(None, *unknown)
    shards = state.shards.cluster_set.shards(set_key(key))
    own, owner = next(each for each in shards if each.export is export), owner_of(shards)
    agreement = state.shards.cluster_set.agreement(set_key(key))
    if agreement and (lost := lost_ports(export.contract.ports, agreement.ports)):
        message = (
            "This name has a ServiceExport, so it has its ServiceImport's ports. Those do not "
            f"include {some_of([f'{each.name} {each.written}'.strip() for each in lost])}."
        )
        return report(False, "PortConflict", message)
    if not agreement and own.ports != owner.ports:
        message = (
            f"Its endpoints are left out: {owner.cluster} exported this name first, "
            f"with the ports [{some_of(owner.ports)}], and these are [{some_of(own.ports)}]."
        )
        return report(False, "PortConflict", message)
    if (contract := state.catalog.entries[key].contract).named_ports:
        return report(False, "NamedPort", unexported_ports(contract))
    return report(True, "Synced", "Its endpoints are in the cluster set.")


def on_import(state: ClusterState, key: SourceKey) -> Condition | None:
    imports, report = state.shards.imports, partial(Condition, conditions.IMPORTED)
    source, polled, merged = imports.source(key), imports.polled(key), imports.merged(key)
    if not (source and merged):
        return None
    if not polled or polled.query != source.query:
        return report(None, "Pending", "Asking Cloud Map.")
    ready = len(merged.backends)
    unusable = len(polled.instances or ()) - ready
    counts = {"readyInstances": ready, "unusableInstances": unusable}
    if problem := polled.problem:
        problem = _as_stale(problem, polled, ready) if ready else problem
        return report(False, problem.reason, problem.message, counts)
    left_out = f" {unusable} with no usable address left out." if unusable else ""
    if portless := sum(not backend.ports for backend in merged.backends):
        left_out += f" {portless} with no AWS_INSTANCE_PORT, and so only in DNS."
    return report(True, "Synced", f"{count_of(ready, 'instance')}.{left_out}", counts)


def _as_stale(problem: Problem, polled: PollResult, kept: int) -> Problem:
    what = count_of(kept, "instance")
    if polled.origin and polled.origin != polled.query:
        what += f", which an earlier spec found in {polled.origin.target}"
    return Problem("Stale", f"Keeping the last {what}. {problem.message}")


def _on_istio(names: Names, state: ClusterState, key: SourceKey) -> Condition | None:
    """Say which ports are left out of a source's entries. A Service's own name never has one."""
    if key.kind == SERVICES.name and not any(claim.extra for claim in names.granted(key)):
        return None
    contract, problems = state.catalog.entries[key].contract, []
    if named := contract.named_ports:
        message = f"Istio needs numbers, so it is not sent the port {some_of(named)}."
        problems.append(Problem("NamedPort", message))
    if plain := [str(p.port.port) for p in contract.tcp_ports if not istio_protocol(p)]:
        message = (
            f"Istio is not sent the plain TCP port {some_of(plain)}, which would capture the "
            "mesh's every connection to that number. If it speaks HTTP, gRPC or TLS, say so."
        )
        problems.append(Problem("PlainTcpPort", message))
    if not problems:
        return None
    message = " ".join(each.message for each in problems)
    return Condition(conditions.SENT_TO_ISTIO, False, problems[0].reason, message)


def _disabled(output: Output, state: ClusterState, key: SourceKey) -> Condition | None:
    """Tell a source that it asks for an output which is turned off."""
    source = state.catalog.entries[key].source
    if output.condition and output.off_message and output.is_requested(source):
        return Condition(output.condition, False, "Disabled", output.off_message)
    return None
