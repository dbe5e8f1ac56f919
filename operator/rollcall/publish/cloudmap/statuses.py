"""Each source's latest status in each of its services, and what they add up to. No I/O."""

from collections.abc import Mapping, Set

from rollcall.catalog.status import Condition
from rollcall.catalog.store import Catalog
from rollcall.model.pods import Pod
from rollcall.model.problems import Problem
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap.bindings import Role
from rollcall.publish.cloudmap.config import ControllerConfig
from rollcall.publish.cloudmap.state import ServiceKey
from rollcall.publish.cloudmap.status import SourceStatus, not_synced
from rollcall.runtime.multimap import MultiMap


class SourceStatuses:
    """Reading from this changes nothing. Ask `is_current` before `condition` or `gate_status`."""

    def __init__(self, catalog: Catalog, config: ControllerConfig) -> None:
        self._catalog = catalog
        self._config = config
        self._services: MultiMap[SourceKey, ServiceKey] = MultiMap()
        self._statuses: dict[ServiceKey, dict[SourceKey, SourceStatus | None]] = {}

    def services_of(self, source: SourceKey) -> Set[ServiceKey]:
        """Those that the source is bound to, or is about to be."""
        return self._services[source]

    def expect(self, source: SourceKey, service: ServiceKey) -> None:
        """Make the source's readers wait until this service has been reconciled."""
        self._services.add(source, service)
        self._statuses.setdefault(service, {}).setdefault(source, None)

    def publish(
        self, service: ServiceKey, statuses: Mapping[SourceKey, SourceStatus]
    ) -> list[SourceKey]:
        """Replace all the statuses of one service, and return the sources whose status changed."""
        before = self._statuses.pop(service, {})
        left = [source for source in before if source not in statuses]
        for source in left:
            self._services.discard(source, service)
        for source in statuses:
            self._services.add(source, service)
        if statuses:
            self._statuses[service] = dict(statuses)
        return [*left, *(key for key, status in statuses.items() if status != before.get(key))]

    def is_current(self, source: SourceKey) -> bool:
        """Whether every service has taken in the latest change to the source and to its pods."""
        entry = self._catalog.entries.get(source)
        statuses = (self._statuses[service][source] for service in self._services[source])
        return entry is None or all(each and each.revision == entry.revision for each in statuses)

    def is_confirmed_elsewhere(self, source: SourceKey, service: ServiceKey) -> bool:
        """Whether the source names another service, which now has all of its pods."""
        entry = self._catalog.entries.get(source)
        others = (self._statuses[each][source] for each in self._services[source] - {service})
        return entry is not None and any(
            each and each.role is Role.ACTIVE and each.confirmed and each.revision == entry.revision
            for each in others
        )

    def condition(self, source: SourceKey) -> Condition | None:
        statuses = self._of(source)
        if error := self._spec_error(source):
            return not_synced(error)._replace(needs_finalizer=bool(statuses))
        active = next((each.condition for each in statuses if each.role is Role.ACTIVE), None)
        old = next((each for each in statuses if each.role is not Role.ACTIVE), None)
        if old is None or (active and not active.synced):
            return active
        leaving = Problem("Syncing", f"It has yet to finish leaving {old.target}.")
        return not_synced(old.error or leaving, active.fields if active else None)

    def gate_status(self, source: SourceKey, pod: Pod) -> list[Problem]:
        """How the pod stands in each service that the source would have it in."""
        if error := self._spec_error(source):
            return [error]
        statuses = [each for each in self._of(source) if each.role <= Role.LEAVING]
        member = self._catalog.entries[source].members[pod.uid]
        if statuses and not member.registrable:
            return [Problem("PodNotReady", f"Not registered, since the pod {member.state.value}.")]
        return [each.gate(pod.uid) for each in statuses]

    def _of(self, source: SourceKey) -> list[SourceStatus]:
        statuses = (self._statuses[service][source] for service in self._services[source])
        return sorted(filter(None, statuses), key=lambda each: each.target)

    def _spec_error(self, key: SourceKey) -> Problem | None:
        source = self._catalog.entries[key].source
        concerned = source.cloud_map or source.cloud_map_invalid or self._services[key]
        return self._config.error_of(source) if concerned and source.deleted is None else None
