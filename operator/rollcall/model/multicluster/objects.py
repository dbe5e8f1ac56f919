"""ServiceExports and ServiceImports, as records."""

import json
from base64 import b32hexencode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from rollcall.model.bodies import Body, Labels, created_at
from rollcall.model.contracts import Contract, ContractPort
from rollcall.model.exports import check_ports
from rollcall.model.multicluster.terms import Proposal, Terms, admitted_metadata, checked
from rollcall.model.pods import PortRef, canonical_ip
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.services import SERVICES, Service
from rollcall.model.slices import IMPORT_NAME, MADE_BY, MANAGER
from rollcall.model.sources import CLUSTER_SET, SourceKey, Stored, parse_stored

DERIVED_SERVICE = "multicluster.kubernetes.io/derived-service"
EXPORTS = "rollcall.dev/exports"
"""On an import: each cluster's export, which so outlasts a restart and that cluster's loss."""

NOT_OURS = Problem(
    "NotOurs",
    "Someone else made this ServiceImport, so Rollcall leaves it alone, and imports nothing under "
    "its name. Delete it to have Rollcall's in its place.",
)


class ServiceExport(NamedTuple):
    key: SourceKey
    """That of its name in the cluster set."""
    uid: str
    created: float
    generation: int
    deleting: bool
    labels: Labels
    annotations: Labels
    refused_keys: list[str]
    """Of the labels and annotations that it may not export."""
    stored: Stored

    def terms_for(self, service: Service) -> Terms:
        return Terms(
            created=int(self.created),
            headless=service.headless,
            affinity_timeout=0 if service.headless else service.affinity_timeout,
            internal_traffic_policy=service.internal_traffic_policy,
            traffic_distribution=service.traffic_distribution or "",
            families=service.families,
            labels=self.labels,
            annotations=self.annotations,
        )


class ServiceImport(NamedTuple):
    key: SourceKey
    uid: str
    created: float
    generation: int
    deleting: bool
    labels: Labels
    annotations: Labels
    spec: Body
    ips: tuple[str, ...]
    proposals: tuple[Proposal, ...]
    """The exports that it was last made from, the oldest first."""
    stored: Stored

    @property
    def is_ours(self) -> bool:
        return self.labels.get(MADE_BY) == MANAGER


def parse_service_export(body: Body) -> ServiceExport:
    spec = body.get("spec") or {}
    given = (spec.get(field) or {} for field in ("exportedLabels", "exportedAnnotations"))
    return ServiceExport(*_identity(body), *admitted_metadata(*given), parse_stored(body))


def parse_service_import(body: Body) -> ServiceImport:
    metadata, spec, identity = body["metadata"], body.get("spec") or {}, _identity(body)
    annotations = metadata.get("annotations") or {}
    return ServiceImport(
        *identity,
        labels=metadata.get("labels") or {},
        annotations=annotations,
        spec=spec,
        ips=tuple(_addresses(spec.get("ips") or ())),
        proposals=_recalled(identity[0], annotations.get(EXPORTS, "[]")),
        stored=parse_stored(body),
    )


def recorded(proposals: Iterable[Proposal]) -> str:
    """Return the value of the annotation EXPORTS."""
    entries = [
        {
            "cluster": cluster,
            "created": terms.created,
            "headless": terms.headless,
            "affinitySeconds": terms.affinity_timeout,
            "internalTrafficPolicy": terms.internal_traffic_policy,
            "trafficDistribution": terms.traffic_distribution,
            "ipFamilies": terms.families,
            "labels": dict(terms.labels),
            "annotations": dict(terms.annotations),
            "ports": [[each.name, *each.port, each.app_protocol] for each in sorted(ports)],
        }
        for cluster, terms, ports in proposals
    ]
    return json.dumps(entries, sort_keys=True, separators=(",", ":"))


def derived_key(key: SourceKey) -> SourceKey:
    """Return the key of the Service that gives an import its address, by the usual rule."""
    digest = b32hexencode(sha256(f"{key.namespace}/{key.name}".encode()).digest())
    return SourceKey(SERVICES.name, key.namespace, f"derived-{digest[:10].decode().lower()}")


def import_of(service: Service) -> SourceKey | None:
    """Return the name in the cluster set that Rollcall has derived a Service from, if it has."""
    key = SourceKey(CLUSTER_SET, service.key.namespace, service.labels.get(IMPORT_NAME, ""))
    return key if service.is_marked_as_derived and derived_key(key) == service.key else None


def _identity(body: Body) -> tuple[SourceKey, str, float, int, bool]:
    metadata = body["metadata"]
    key = SourceKey(CLUSTER_SET, metadata["namespace"], metadata["name"])
    deleting = "deletionTimestamp" in metadata
    return key, metadata["uid"], created_at(body), metadata.get("generation", 0), deleting


def _addresses(written: Iterable[str]) -> Iterator[str]:
    for each in written:
        with suppress(ValueError):
            yield canonical_ip(each)


def _recalled(key: SourceKey, text: str) -> tuple[Proposal, ...]:
    """An annotation that has been spoilt by hand records nothing, and is written again."""
    try:
        return tuple(_proposal(key, each) for each in json.loads(text))
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError, RollcallError):
        return ()


def _proposal(key: SourceKey, raw: Body) -> Proposal:
    terms = Terms(
        created=int(raw["created"]),
        headless=bool(raw["headless"]),
        affinity_timeout=int(raw["affinitySeconds"]),
        internal_traffic_policy=raw["internalTrafficPolicy"],
        traffic_distribution=raw["trafficDistribution"],
        families=tuple(raw["ipFamilies"]),
        labels=_texts(raw["labels"]),
        annotations=_texts(raw["annotations"]),
    )
    ports = tuple(
        ContractPort(str(name), PortRef(int(number), protocol), str(app_protocol))
        for name, number, protocol, app_protocol in raw["ports"]
    )
    check_ports(ports)
    return Proposal(str(raw["cluster"]), checked(terms), Contract(key, ports).ports)


def _texts(raw: Body) -> Labels:
    return {str(key): str(value) for key, value in dict(raw).items()}
