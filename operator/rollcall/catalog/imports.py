"""What Cloud Map last said of each CloudMapImport."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from rollcall.catalog.store import Catalog
from rollcall.model.addresses import Network
from rollcall.model.aws import Attributes
from rollcall.model.backends import Backends
from rollcall.model.cloudmap import CLUSTER_UID, POD_NAME, POD_NAMESPACE
from rollcall.model.contracts import usable_contract_of
from rollcall.model.exports import Merged
from rollcall.model.imports import CloudMapImport, Instances, Query, usable_instances
from rollcall.model.problems import Problem
from rollcall.model.sources import IMPORT, SourceKey, name_of, owner_in
from rollcall.runtime.signals import Signal


class PollResult(NamedTuple):
    """The outcome of an import's last poll."""

    query: Query
    """That of the last attempt."""
    instances: Instances | None
    """The last that are known."""
    problem: Problem | None
    origin: Query | None = None
    """That of the instances, if they are kept from an earlier attempt."""


class Imports:
    """Holds each import's last poll, and the endpoints that follow from it."""

    def __init__(self, catalog: Catalog, ranges: Sequence[Network], cluster_uid: str) -> None:
        self.changed: Signal[SourceKey] = Signal()
        self.read: Signal[SourceKey] = Signal()
        """With an import whose poll has told its instances, whether or not they have changed."""
        self.poll_wanted: Signal[SourceKey] = Signal()
        self.unknown: set[SourceKey] = set()
        self._catalog = catalog
        self._ranges = ranges
        self._cluster_uid = cluster_uid
        self._unmarked_pods: dict[SourceKey, set[str]] = {}  # the IDs of their instances
        self._polled: dict[SourceKey, PollResult] = {}
        self._merged: dict[SourceKey, Merged] = {}
        catalog.entry_changed.subscribe(self._on_entry)

    def source(self, key: SourceKey) -> CloudMapImport | None:
        source = self._catalog.served_source(key)
        return source if isinstance(source, CloudMapImport) else None

    def polled(self, key: SourceKey) -> PollResult | None:
        return self._polled.get(key)

    def merged(self, key: SourceKey) -> Merged | None:
        if (source := self.source(key)) is None:
            return None
        if key not in self._merged:
            polled, contract = self._polled.get(key), usable_contract_of(source)
            usable = usable_instances(contract, (polled and polled.instances) or {}, self._ranges)
            self._merged[key] = Merged(contract, Backends([tuple(usable)]))
        return self._merged[key]

    def is_forbidden(self, key: SourceKey) -> bool:
        polled = self._polled.get(key)
        return bool(polled and polled.problem and polled.problem.reason == "Forbidden")

    def from_elsewhere(self, key: SourceKey, publishers: Set[SourceKey]) -> Instances:
        """Return the instances of the service that an import names now, but for these sources'."""
        polled, source = self._polled.get(key), self.source(key)
        if not (polled and source) or (polled.origin or polled.query).target != source.query.target:
            return {}

        def is_published(instance_id: str, attributes: Attributes) -> bool:
            if CLUSTER_UID not in attributes:
                return bool(publishers) and instance_id in self._unmarked_pods[key]
            return (
                attributes[CLUSTER_UID] == self._cluster_uid and owner_in(attributes) in publishers
            )

        return {
            i: each for i, each in (polled.instances or {}).items() if not is_published(i, each)
        }

    def refused_reason(self, key: SourceKey) -> Problem | None:
        """Return why an import that has been read does not have its service's instances."""
        polled, merged = self._polled.get(key), self.merged(key)
        if not (polled and merged) or key in self.unknown:
            return None
        name = name_of(key)
        if polled.problem and polled.origin:
            message = f"The endpoints of {name} stay as they were. {polled.problem.message}"
            return Problem("BackendUnknown", message)
        if polled.problem:
            return Problem("InvalidBackend", f"{name} has no endpoints. {polled.problem.message}")
        if polled.instances and not merged.backends:
            message = f"No instance of {name} has a usable address; see --import-cidr."
            return Problem("AddressRefused", message)
        return None

    def record(self, key: SourceKey, polled: PollResult) -> None:
        """Store a poll's outcome. If its instances are unknown, the last ones stay."""
        old, is_read = self._polled.get(key), polled.instances is not None
        if old and not is_read:
            polled = polled._replace(instances=old.instances, origin=old.origin or old.query)
        if polled != old and self.source(key):
            self._polled[key] = polled
            self._unmarked_pods[key] = self._find_unmarked_pods(key, polled.instances or {})
            if polled.instances is not None:
                self.unknown.discard(key)
            self._announce(key)
        if is_read:
            self.read.emit(key)

    def _find_unmarked_pods(self, key: SourceKey, instances: Instances) -> set[str]:
        """App Mesh's have no mark, so this cluster's are known by their pods, and remembered."""
        known = self._unmarked_pods.get(key, ())

        def is_own(instance_id: str, attributes: Attributes) -> bool:
            if POD_NAME not in attributes or CLUSTER_UID in attributes:
                return False
            pod = self._catalog.pod_named(attributes.get(POD_NAMESPACE, ""), attributes[POD_NAME])
            return instance_id in pod.ips if pod else instance_id in known

        return {each for each, attributes in instances.items() if is_own(each, attributes)}

    def _on_entry(self, key: SourceKey) -> None:
        if key.kind != IMPORT:
            return
        if not self.source(key):
            self._polled.pop(key, None)
            self._unmarked_pods.pop(key, None)
            self.unknown.discard(key)
        elif key not in self._polled:
            self.unknown.add(key)
        self._announce(key)

    def _announce(self, key: SourceKey) -> None:
        self._merged.pop(key, None)
        self.changed.emit(key)
