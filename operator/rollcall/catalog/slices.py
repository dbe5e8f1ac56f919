"""The EndpointSlices that Rollcall manages or answers DNS from, as the watch has shown them."""

from collections.abc import Iterable, Mapping
from operator import attrgetter

from rollcall.model.services import Service
from rollcall.model.slices import MANAGER, Slice
from rollcall.model.sources import SourceKey
from rollcall.runtime.multimap import MultiMap
from rollcall.runtime.signals import Signal


class Slices:
    """Holds the watched EndpointSlices, indexed by Service."""

    def __init__(self, *, are_written: bool = True) -> None:
        self._are_written = are_written
        self.changed: Signal[SourceKey] = Signal()
        self._slices: dict[str, Slice] = {}
        self._by_service: MultiMap[SourceKey, str] = MultiMap()

    def services(self) -> set[SourceKey]:
        return {each.service for each in self._slices.values() if each.is_ours}

    def of(self, service: SourceKey, manager: str = MANAGER) -> Mapping[str, Slice]:
        """Return the slices of a Service that have one manager, by UID."""
        return {each.uid: each for each in self.of_any_manager(service) if each.manager == manager}

    def of_any_manager(self, service: SourceKey) -> Iterable[Slice]:
        return (self._slices[uid] for uid in self._by_service[service])

    def hand_written(self, service: SourceKey) -> list[Slice]:
        others = (each for each in self.of_any_manager(service) if not each.is_ours)
        return sorted(
            (each for each in others if not each.is_from_a_selector), key=attrgetter("name")
        )

    def are_awaited(self, service: Service) -> bool:
        """Whether the leader has yet to write the first slice for a Service's backends."""
        return self._are_written and bool(service.backends) and not self.of(service.key)

    def in_force(self, service: Service) -> Iterable[Slice]:
        """Return a Service's slices, but for any left over from before it had backends."""
        slices = self.of_any_manager(service.key)
        return (each for each in slices if not (service.backends and each.is_from_a_selector))

    def put(self, new: Slice) -> None:
        old = self._slices.get(new.uid)
        if old and old.service != new.service:
            self.drop(old.uid)
        self._slices[new.uid] = new
        self._by_service.add(new.service, new.uid)
        self.changed.emit(new.service)

    def drop(self, uid: str) -> None:
        if old := self._slices.pop(uid, None):
            self._by_service.discard(old.service, uid)
            self.changed.emit(old.service)
