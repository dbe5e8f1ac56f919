"""What a ServiceExport offers besides its endpoints, and how several clusters' offers combine."""

import json
import re
from collections.abc import Iterable, Sequence
from types import MappingProxyType
from typing import NamedTuple

from rollcall.model.bodies import Labels
from rollcall.model.contracts import ContractPort
from rollcall.model.problems import RollcallError
from rollcall.model.selectors import is_label_key, is_label_value

MAX_METADATA_BYTES = 8192
"""Of an export's labels and annotations together. Each import records every cluster's."""

_RESERVED = re.compile(r"(.*\.)?(rollcall\.dev|kubernetes\.io|k8s\.io|x-k8s\.io)/.*")
_LONGEST_AFFINITY = 86_400
_CONFLICTS = {
    "headless": "TypeConflict",
    "has_affinity": "SessionAffinityConflict",
    "internal_traffic_policy": "InternalTrafficPolicyConflict",
    "traffic_distribution": "TrafficDistributionConflict",
    "labels": "LabelsConflict",
    "annotations": "AnnotationsConflict",
}


class Terms(NamedTuple):
    created: int
    """The time of the ServiceExport, which is its age."""
    headless: bool = False
    affinity_timeout: int = 0
    """In seconds. 0 means that there is no session affinity."""
    internal_traffic_policy: str = "Cluster"
    traffic_distribution: str = ""
    families: tuple[str, ...] = ("IPv4",)
    labels: Labels = MappingProxyType({})
    annotations: Labels = MappingProxyType({})

    @property
    def has_affinity(self) -> bool:
        return self.affinity_timeout > 0


class Proposal(NamedTuple):
    """One cluster's ServiceExport."""

    cluster: str
    terms: Terms
    ports: tuple[ContractPort, ...]


class Agreement(NamedTuple):
    """What the ServiceExports of one name come to."""

    proposals: tuple[Proposal, ...]
    """The oldest first."""
    ports: tuple[ContractPort, ...]

    @property
    def terms(self) -> Terms:
        return self.proposals[0].terms

    @property
    def conflicts(self) -> list[str]:
        """The standard's reason for each matter on which some export differs from the oldest."""
        oldest, *others = self.proposals
        return list(dict.fromkeys(r for each in others for r in _differences(oldest, each)))


def agree(proposals: Iterable[Proposal]) -> Agreement:
    """Take the union of the ports. A name, or a number and protocol, stays with the older export.

    The order is made only of what every cluster is told, so that all of them agree.
    """
    in_order = sorted(proposals, key=lambda each: (each.terms.created, each.cluster))
    by_name: dict[str, ContractPort] = {}
    numbers = set()
    for port in (port for each in in_order for port in each.ports):
        if port.name not in by_name and port.port not in numbers:
            by_name[port.name] = port
            numbers.add(port.port)
    return Agreement(tuple(in_order), tuple(sorted(by_name.values())))


def admitted_metadata(labels: Labels, annotations: Labels) -> tuple[Labels, Labels, list[str]]:
    """Return those that may be put on an import, and the keys of the others."""
    kept_labels = {k: v for k, v in labels.items() if _is_free(k) and is_label_value(v)}
    kept_annotations = {k: v for k, v in annotations.items() if _is_free(k)}
    if len(json.dumps([kept_labels, kept_annotations])) > MAX_METADATA_BYTES:
        kept_labels, kept_annotations = {}, {}
    refused = (labels.keys() - kept_labels) | (annotations.keys() - kept_annotations)
    return kept_labels, kept_annotations, sorted(refused)


def checked(terms: Terms) -> Terms:
    """Return terms from outside this process, less any metadata that they may not set.

    Raises RollcallError if no Service could have them.
    """
    is_valid = (
        terms.created >= 0
        and 0 <= terms.affinity_timeout <= _LONGEST_AFFINITY
        and terms.internal_traffic_policy in ("Cluster", "Local")
        and is_label_value(terms.traffic_distribution)
        and sorted(terms.families) in (["IPv4"], ["IPv6"], ["IPv4", "IPv6"])
    )
    if not is_valid:
        cause = "Its age, session affinity, traffic policies or IP families are invalid."
        raise RollcallError("InvalidExport", cause)
    labels, annotations, _ = admitted_metadata(terms.labels, terms.annotations)
    return terms._replace(labels=labels, annotations=annotations)


def lost_ports(own: Sequence[ContractPort], agreed: Sequence[ContractPort]) -> list[ContractPort]:
    """Return an export's ports that the import does not have under the same name and number."""
    present = {(each.name, each.port) for each in agreed}
    return [each for each in own if (each.name, each.port) not in present]


def _is_free(key: str) -> bool:
    return is_label_key(key) and not _RESERVED.fullmatch(key)


def _differences(oldest: Proposal, other: Proposal) -> Iterable[str]:
    ours, theirs = oldest.terms, other.terms
    if set(oldest.ports) != set(other.ports):
        yield "PortConflict"
    for field, reason in _CONFLICTS.items():
        if getattr(ours, field) != getattr(theirs, field):
            yield reason
    if (
        ours.has_affinity
        and theirs.has_affinity
        and ours.affinity_timeout != theirs.affinity_timeout
    ):
        yield "SessionAffinityConfigConflict"
    if set(ours.families) != set(theirs.families):
        yield "IPFamilyConflict"
