"""Each source's latest status in each of its services, and what they add up to. No I/O."""

from collections.abc import Set

from rollcall.catalog.status import Condition
from rollcall.catalog.store import Catalog
from rollcall.model.pods import Pod
from rollcall.model.problems import Problem
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap.bindings import Role
from rollcall.publish.cloudmap.config import ControllerConfig
from rollcall.publish.cloudmap.instance_ids import address_of
from rollcall.publish.cloudmap.progress import InstanceStatus
from rollcall.publish.cloudmap.state import ServiceKey
from rollcall.publish.cloudmap.status import Report, SourceStatus, not_synced
from rollcall.runtime.multimap import MultiMap
from rollcall.runtime.signals import Signal


class SourceStatuses:
    """Reading from this changes nothing. Ask `is_current` before `condition` or `gate_status`."""

    def __init__(self, catalog: Catalog, config: ControllerConfig) -> None:
        self.changed: Signal[SourceKey] = Signal()
        self.gate_changed: Signal[str] = Signal()
        """With the UID of a pod for which Cloud Map may have a new `gate_status`."""
        self._catalog = catalog
        self._config = config
        self._services: MultiMap[SourceKey, ServiceKey] = MultiMap()
        self._statuses: dict[ServiceKey, dict[SourceKey, SourceStatus | None]] = {}
        self._gated: dict[ServiceKey, dict[tuple[SourceKey, str], dict[str, InstanceStatus]]] = {}
        """By source and IP, and then by ID, the statuses of the instances that a gate waits for."""

    def services_of(self, source: SourceKey) -> Set[ServiceKey]:
        """Those that the source is bound to, or is about to be."""
        return self._services[source]

    def names_of_services(self, source: SourceKey) -> list[str]:
        """Those services, as the source spells them."""
        known = self._of(source)
        return sorted(str(known[k].target if k in known else k) for k in self._services[source])

    def expect(self, source: SourceKey, service: ServiceKey) -> None:
        """Make the source's readers wait until this service has been reconciled."""
        self._services.add(source, service)
        self._statuses.setdefault(service, {}).setdefault(source, None)

    def publish(self, service: ServiceKey, report: Report) -> list[SourceKey]:
        """Take in a report, announce what it changes, and return the sources that it changes."""
        statuses = self._statuses.setdefault(service, {})
        left = [key for key in statuses if key not in report.sources] if report.complete else []
        changed = [key for key, status in report.sources.items() if status != statuses.get(key)]
        for source in left:
            del statuses[source]
            self._services.discard(source, service)
        for source in changed:
            statuses[source] = report.sources[source]
            self._services.add(source, service)
        if not statuses:
            del self._statuses[service]

        uids = self._store_gates(service, report)
        for source in (*left, *changed):
            self.changed.emit(source)
            # A pod whose instance has no status goes by its source's.
            entry = self._catalog.entries.get(source)
            if entry and (report.complete or entry.source.addresses is not None):
                uids.extend(entry.members)
        for uid in uids:
            self.gate_changed.emit(uid)
        return changed

    def _store_gates(self, service: ServiceKey, report: Report) -> list[str]:
        """Returns the UIDs of the pods whose gates the report speaks of."""
        before = self._gated.pop(service, {})
        gated, uids = {} if report.complete else before, list[str]()
        for source, instances in report.instances.items():
            for each, status in instances.items():
                at_address = gated.pop(place := (source, address_of(each)), {})
                at_address.pop(each, None)
                if status.gates:
                    at_address[each] = status
                    uids.extend(status.gates)
                if at_address:
                    gated[place] = at_address
        if gated:
            self._gated[service] = gated
        return uids

    def services_to_drain(self, source: SourceKey) -> list[ServiceKey]:
        """Those that the source no longer names, and that have not begun to remove it."""
        statuses = self._of(source).items()
        return [key for key, each in statuses if each.role in (Role.LEAVING, Role.FROZEN)]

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

    def protected(self, source: SourceKey) -> list[SourceStatus]:
        """Its statuses in the services where protection keeps instances."""
        return [each for each in self._of(source).values() if each.protected]

    def condition(self, source: SourceKey) -> Condition | None:
        statuses = self._of(source).values()
        if error := self._spec_error(source):
            return not_synced(error)._replace(needs_finalizer=bool(statuses))
        if protected := self.protected(source):
            needed = any(each.condition.needs_finalizer for each in statuses)
            return protected[0].condition._replace(needs_finalizer=needed)
        active = next((each.condition for each in statuses if each.role is Role.ACTIVE), None)
        old = next((each for each in statuses if each.role is not Role.ACTIVE), None)
        if old is None or (active and not active.synced):
            return active
        leaving = Problem("Syncing", f"It has yet to finish leaving {old.target}.")
        return not_synced(old.error or leaving, active.fields if active else None)

    def gate_status(self, source: SourceKey, pod: Pod) -> list[Problem]:
        """How the pod stands in each service that the source would have it in."""
        if self._catalog.entries[source].source.addresses is not None:
            return [self._gate_behind_load_balancer(source)]
        if error := self._spec_error(source):
            return [error]
        statuses = {
            key: each for key, each in self._of(source).items() if each.role <= Role.LEAVING
        }
        member = self._catalog.entries[source].members[pod.uid]
        if statuses and not member.registrable:
            return [Problem("PodNotReady", f"Not registered, since the pod {member.state.value}.")]
        return [
            self._gate(service, source, pod)
            or each.error
            or Problem("Pending", f"Looking at {each.target}.")
            for service, each in statuses.items()
        ]

    def _gate_behind_load_balancer(self, source: SourceKey) -> Problem:
        """New pods are not registered, so a rollout must wait while callers rely on old ones."""
        statuses = self._of(source).values()
        if not any(each.has_pods or not each.listed for each in statuses):
            return Problem("Registered", f"{source} registers its load balancer, and not its pods.")
        errors = [self._spec_error(source), *(each.error for each in statuses)]
        waiting = Problem("Syncing", f"Waiting for the load balancer of {source} to be registered.")
        return next(filter(None, errors), waiting)

    def _gate(self, service: ServiceKey, source: SourceKey, pod: Pod) -> Problem | None:
        statuses = self._gated.get(service, {}).get((source, pod.ips[0]), {}).values()
        return next((each.gates[pod.uid] for each in statuses if pod.uid in each.gates), None)

    def _of(self, source: SourceKey) -> dict[ServiceKey, SourceStatus]:
        statuses = ((key, self._statuses[key][source]) for key in self._services[source])
        known = [(key, status) for key, status in statuses if status]
        return dict(sorted(known, key=lambda each: each[1].target))

    def _spec_error(self, key: SourceKey) -> Problem | None:
        source = self._catalog.entries[key].source
        concerned = source.cloud_map or source.cloud_map_invalid or self._services[key]
        return self._config.error_of(source) if concerned and source.deleted is None else None
