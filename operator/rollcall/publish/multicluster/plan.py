"""What a ServiceImport and its derived Service should be. No I/O."""

from collections.abc import Collection, Sequence
from typing import Any

from rollcall.model.bodies import SERVICE, Body, Kind, Labels
from rollcall.model.contracts import ContractPort
from rollcall.model.multicluster.objects import (
    DERIVED_SERVICE,
    EXPORTS,
    ServiceImport,
    derived_key,
    recorded,
)
from rollcall.model.multicluster.terms import Agreement, Terms
from rollcall.model.pods import family_of
from rollcall.model.services import Service
from rollcall.model.slices import IMPORT_NAME, MADE_BY, MANAGER
from rollcall.model.sources import SourceKey

_OURS = {MADE_BY: MANAGER}


def new_import(api: Kind, key: SourceKey, agreement: Agreement) -> Body:
    spec = {
        field: value for field, value in _spec(agreement, None, ()).items() if value is not None
    }
    return api.body({"name": key.name, **_metadata(key, agreement)}, spec=spec)


def import_patch(old: ServiceImport, agreement: Agreement, derived: Service | None) -> Body:
    """Return the merge patch that brings an import up to date, which is empty if it is."""
    wanted = _metadata(old.key, agreement)
    last = old.proposals[0].terms if old.proposals else Terms(0)
    # Only what the last export put there is removed, since other tools add their own.
    labels = _changes(old.labels, {**dict.fromkeys(last.labels), **wanted["labels"]})
    notes = _changes(old.annotations, {**dict.fromkeys(last.annotations), **wanted["annotations"]})
    spec = _changes(old.spec, _spec(agreement, derived, old.ips))
    if not (labels or notes or spec):
        return {}
    return {"metadata": {"labels": labels, "annotations": notes}, "spec": spec}


def families_for(terms: Terms, present: Sequence[str], unsupported: Collection[str]) -> list[str]:
    """Return the families that a derived Service should have. One with an address is never lost."""
    return list(dict.fromkeys([*present, *(f for f in terms.families if f not in unsupported)]))


def new_service(
    api: Kind, owner: ServiceImport, agreement: Agreement, families: Sequence[str], *, reuse: bool
) -> Body:
    """With `reuse`, ask for the addresses that the import has from an earlier Service."""
    spec = _service_spec(agreement, families)
    if agreement.terms.headless:
        spec["clusterIP"] = "None"
    elif reuse and owner.ips:
        spec |= {"clusterIP": owner.ips[0], "clusterIPs": owner.ips}
    metadata = {
        "name": derived_key(owner.key).name,
        "labels": {**_OURS, IMPORT_NAME: owner.key.name},
        "ownerReferences": _owned_by(api, owner),
    }
    return SERVICE.body(metadata, spec=spec)


def service_patch(
    api: Kind, owner: ServiceImport, agreement: Agreement, families: Sequence[str], old: Service
) -> Body:
    """Return the merge patch that brings a derived Service up to date, which is empty if it is."""
    terms, names = agreement.terms, port_names(agreement.ports)
    is_current = (
        {
            (each.name, each.port, each.target.protocol, each.app_protocol or "")
            for each in old.ports
        }
        == {(names[each], *each.port, each.app_protocol) for each in agreement.ports}
        and old.affinity_timeout == terms.affinity_timeout
        and old.internal_traffic_policy == terms.internal_traffic_policy
        and list(old.families) == families
        and old.owner == owner.uid
        and old.selector is None
    )
    if is_current:
        return {}
    spec = _service_spec(agreement, families)
    return {"metadata": {"ownerReferences": _owned_by(api, owner)}, "spec": spec}


def port_names(ports: Sequence[ContractPort]) -> dict[ContractPort, str]:
    """Name the ports as the derived Service does, in which only a lone one may have no name."""
    names = {each: each.name for each in ports}
    for each in (each for each in ports if not each.name and len(ports) > 1):
        choices = (f"port-{int(each.port.port) + n}" for n in range(len(ports)))
        names[each] = next(name for name in choices if name not in names.values())
    return names


def _metadata(key: SourceKey, agreement: Agreement) -> dict[str, Labels]:
    ours = {DERIVED_SERVICE: derived_key(key).name, EXPORTS: recorded(agreement.proposals)}
    terms = agreement.terms
    return {"labels": {**terms.labels, **_OURS}, "annotations": {**terms.annotations, **ours}}


def _spec(agreement: Agreement, derived: Service | None, old_ips: Sequence[str]) -> Body:
    """While there is no derived Service, the addresses stay, for the next one to ask for."""
    terms = agreement.terms
    ips = [] if terms.headless else list((derived and derived.cluster_ips) or old_ips)
    return {
        "type": "Headless" if terms.headless else "ClusterSetIP",
        "ports": [_port(each, each.name) for each in agreement.ports],
        "ips": ips or None,
        "ipFamilies": list(map(family_of, ips) if ips else terms.families),
        "trafficDistribution": terms.traffic_distribution or None,
        **_policies(terms),
    }


def _service_spec(agreement: Agreement, families: Sequence[str]) -> dict[str, Any]:
    """It has no trafficDistribution, which older clusters refuse. kube-proxy reads only hints."""
    return {
        "selector": None,
        "ports": [_port(each, name) for each, name in port_names(agreement.ports).items()],
        "ipFamilies": families,
        "ipFamilyPolicy": "RequireDualStack" if len(families) > 1 else "SingleStack",
        **_policies(agreement.terms),
    }


def _policies(terms: Terms) -> Body:
    config = {"clientIP": {"timeoutSeconds": terms.affinity_timeout}}
    return {
        "sessionAffinity": "ClientIP" if terms.has_affinity else "None",
        "sessionAffinityConfig": config if terms.has_affinity else None,
        "internalTrafficPolicy": terms.internal_traffic_policy,
    }


def _port(port: ContractPort, name: str) -> Body:
    number, protocol = port.port
    body = {"name": name, "port": number, "protocol": protocol, "appProtocol": port.app_protocol}
    return {field: value for field, value in body.items() if value}


def _owned_by(api: Kind, owner: ServiceImport) -> list[Body]:
    return [api.reference(owner.key.name, owner.uid, controller=True)]


def _changes(old: Body, wanted: Body) -> Body:
    """In `wanted`, None stands for a field that is to be absent."""
    return {field: value for field, value in wanted.items() if old.get(field) != value}
