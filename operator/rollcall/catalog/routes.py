"""The routes as they are written, and what they come to among the present sources."""

from collections.abc import Iterable, Iterator

from rollcall.catalog.by_name import ByNameIndex
from rollcall.catalog.clusterset import ClusterSet
from rollcall.catalog.names import Names
from rollcall.catalog.store import Catalog
from rollcall.model.bodies import Body, Kind
from rollcall.model.contracts import MAX_XDS_PORTS, Contract
from rollcall.model.routes.attachment import (
    NO_ROUTING,
    Admission,
    Attachment,
    Offer,
    ResolvedRoute,
    Routing,
    admit,
    resolve,
)
from rollcall.model.routes.route import Route, RouteKey, parse_route
from rollcall.model.services import Service
from rollcall.model.sources import CLUSTER_SET, SourceKey, Stored, parse_stored
from rollcall.runtime.multimap import MultiMap
from rollcall.runtime.pacing import finish
from rollcall.runtime.signals import Signal

_NOTHING = admit([])


class Routes:
    """Holds each HTTPRoute and GRPCRoute, with its status."""

    def __init__(self) -> None:
        self.changed: Signal[RouteKey] = Signal()
        self.stored_changed: Signal[RouteKey] = Signal()
        self._records: ByNameIndex[RouteKey, Route] = ByNameIndex()
        self._stored: dict[str, tuple[Route, Stored]] = {}

    def __iter__(self) -> Iterator[Route]:
        return iter(self._records)

    def get(self, key: RouteKey) -> Route | None:
        return self._records.current(key)

    def stored(self, route: Route) -> Stored:
        return self._stored[route.uid][1]

    def put(self, api: Kind, body: Body) -> None:
        """Most events are writes of a status, after which the spec is not parsed again."""
        metadata = body["metadata"]
        old, _ = self._stored.get(metadata["uid"], (None, None))
        same_spec = old and old.generation == metadata.get("generation")
        route = old if old and same_spec else parse_route(api, body)
        self._stored[route.uid] = route, parse_stored(body)
        if route != old:
            self._records.put(route.key, route)
            self.changed.emit(route.key)
        self.stored_changed.emit(route.key)

    def drop(self, uid: str) -> None:
        if key := self._records.drop(uid):
            del self._stored[uid]
            self.changed.emit(key)


class Router:
    """Keeps each source's routing, and each route's attachments.

    A change is only noted, and worked out by `settling`, so that a burst takes one pass over its
    namespace. A pod's change is not even noted.
    """

    def __init__(
        self, routes: Routes, catalog: Catalog, names: Names, cluster_set: ClusterSet
    ) -> None:
        self.routes = routes
        self.outdated: Signal[None] = Signal()
        self.routing_changed: Signal[SourceKey] = Signal()
        self.outcome_changed: Signal[RouteKey] = Signal()
        self._catalog = catalog
        self._names = names
        self._cluster_set = cluster_set
        self._import_offers: dict[SourceKey, Offer | None] = {}  # as routes were last given them
        self._dirty: dict[str, set[RouteKey]] = {}  # this and the next two are by namespace
        self._resolved: dict[str, dict[RouteKey, ResolvedRoute]] = {}
        self._admissions: dict[str, Admission] = {}
        self._users: MultiMap[SourceKey, RouteKey] = MultiMap()
        self._callers: MultiMap[SourceKey, str] = MultiMap()
        for each in routes:
            self._touch(each.key)
        routes.changed.subscribe(self._touch)
        catalog.redefined.subscribe(self._touch_users)
        names.changed.subscribe(self._touch_users)
        cluster_set.changed.subscribe(self._on_shard)

    def routing_of(self, key: SourceKey) -> Routing:
        routing = self._admissions.get(key.namespace, _NOTHING).routings.get(key, NO_ROUTING)
        callers = self._callers[key]
        return routing._replace(callers=frozenset(callers)) if callers else routing

    def outcome_of(self, key: RouteKey) -> tuple[ResolvedRoute, tuple[Attachment, ...]] | None:
        if resolved := self._resolved.get(key.namespace, {}).get(key):
            return resolved, self._admissions[key.namespace].attachments[key]
        return None

    def settle(self) -> None:
        finish(self.settling())

    def settling(self) -> Iterator[None]:
        """Work out what has changed, yielding after each namespace."""
        while self._dirty:
            namespace, keys = self._dirty.popitem()
            resolved = self._resolved.pop(namespace, {})
            for key in keys:
                self._resolve(key, resolved)
            before, after = self._admissions.pop(namespace, _NOTHING), admit(resolved.values())
            if resolved:
                self._resolved[namespace], self._admissions[namespace] = resolved, after
            self._announce(namespace, keys, before, after)
            yield

    def _touch(self, key: RouteKey) -> None:
        self._dirty.setdefault(key.namespace, set()).add(key)
        self.outdated.emit(None)

    def _touch_users(self, source: SourceKey) -> None:
        for key in self._users[source]:
            self._touch(key)

    def _on_shard(self, name: SourceKey) -> None:
        """Most of these are changes of endpoints, which mean nothing to a route."""
        before = self._import_offers.pop(name, None)
        if self._users[name] and self._offer_of(name) != before:
            self._touch_users(name)

    def _resolve(self, key: RouteKey, resolved: dict[RouteKey, ResolvedRoute]) -> None:
        if old := resolved.pop(key, None):
            for source in old.route.sources:
                self._users.discard(source, key)
        if (route := self.routes.get(key)) and route.parents:
            resolved[key] = resolve(route, self._offer_of)
            for source in route.sources:
                self._users.add(source, key)

    def _announce(
        self, namespace: str, edited: Iterable[RouteKey], before: Admission, after: Admission
    ) -> None:
        for source in before.foreign_backends - after.foreign_backends:
            self._callers.discard(source, namespace)
        for source in after.foreign_backends:
            self._callers.add(source, namespace)
        old, new = before.routings, after.routings
        own = (each for each in old.keys() | new.keys() if old.get(each) != new.get(each))
        for source in (*own, *(before.foreign_backends ^ after.foreign_backends)):
            self.routing_changed.emit(source)
        moved = (
            key for key, each in after.attachments.items() if before.attachments.get(key) != each
        )
        for key in {*edited, *moved}:
            self.outcome_changed.emit(key)

    def _offer_of(self, key: SourceKey) -> Offer | None:
        if key.kind == CLUSTER_SET:
            self._import_offers[key] = self._offer_of_import(key)
            return self._import_offers[key]
        names = self._names.held_alone(key)
        if self._names.rules.own_name(key) not in names:
            return None
        entry = self._catalog.entries[key]
        if isinstance(entry.source, Service) and entry.source.external_name is not None:
            return None
        return Offer(names, entry.contract.tcp_ports[:MAX_XDS_PORTS])

    def _offer_of_import(self, key: SourceKey) -> Offer | None:
        name, agreement = self._names.rules.own_name(key), self._cluster_set.agreement(key)
        if not (name and agreement):
            return None
        return Offer([name], Contract(key, agreement.ports).tcp_ports[:MAX_XDS_PORTS])
