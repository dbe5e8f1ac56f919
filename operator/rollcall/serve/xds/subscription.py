"""What one client wants and holds of one type, in both variants of the protocol. No I/O."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Set
from contextlib import ExitStack
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from sys import intern
from typing import Any, ClassVar

from envoy.service.discovery.v3 import discovery_pb2

from rollcall.catalog.snapshots import Unknown
from rollcall.serve.xds.cache import WILDCARD, TypeCache
from rollcall.serve.xds.limits import check_names
from rollcall.serve.xds.pieces import text_field
from rollcall.serve.xds.resources import Resource, version_of

_ALL_KNOWN = Unknown()
_SOTW, _DELTA = attrgetter("sotw", "tail"), attrgetter("delta", "tail")


class Subscription(ABC):
    """One client's subscription to one type.

    It holds the latest state of each name and never a queue, so a slow client costs no memory.
    """

    variant: ClassVar[str]
    method: ClassVar[str]
    request_type: ClassVar[Any]

    def __init__(
        self, cache: TypeCache, namespaces: frozenset[str] | None, wake: Callable[[], None]
    ) -> None:
        self.type = cache.type
        self.names: set[str] = set()
        """With WILDCARD, if it has one."""
        self.held: dict[str, Resource] = {}
        self.updates: dict[str, Resource] = {}
        self.removals: set[str] = set()
        self.owes_answer = True
        """The client has asked for something, as opposed to something having changed."""
        self.resumed = False
        """The client came with resources from an earlier stream."""
        self._owed: set[str] = set()  # to be answered for, whatever the client seems to hold
        self._inherited: set[str] = set()  # what it has from another replica, and we do not
        self._fingerprint = 0
        self._cache = cache
        self._namespaces = namespaces
        self._wake = wake
        self._reader = self.review  # one bound method, however many names
        self._closing = ExitStack()
        self._closing.enter_context(cache.unknown_changed.subscribed(self._review_all))

    @property
    def version(self) -> str:
        """A hash of all that it holds."""
        return version_of(self._fingerprint)

    @property
    def withheld(self) -> bool:
        """Whether any response would have to deny something that is unknown."""
        return False

    @property
    def expects_answer(self) -> bool:
        """Whether an ACK is due. Envoy sends none for a type that it wants none of."""
        return bool(self.held) or self.type.complete

    @staticmethod
    @abstractmethod
    def new_names(request: Any, names: Collection[str]) -> Collection[str]:
        """Return a quick guess at the names that a request adds to these."""

    @abstractmethod
    def receive(self, request: Any, *, first: bool, stale: bool) -> None: ...

    def respond(self, nonce: str, *, remove: bool) -> tuple[list[bytes], Iterable[str]]:
        """Return the next response's parts and the names in it, and take the client to have it."""
        updates, self.updates, self.owes_answer = self.updates, {}, False
        removals = [name for name in self.removals if remove or name in self._owed]
        if self._owed:
            self._owed = set(filter(self._must_wait, self._owed))
        for name in removals:
            self.removals.remove(name)
            self._hold(name, None)
        for name, resource in updates.items():
            self._hold(name, resource)
        return self._encode(nonce, updates.values(), removals), updates

    def resend(self, names: Iterable[str]) -> None:
        for name in self.names.intersection(names):
            self._owed.add(name)
            self.review(name)

    def review(self, name: str) -> None:
        """Compare what the client holds under a name with what it should."""
        desired, held = self._desired(name), self.held.get(name)
        if self.updates.pop(name, None):
            self._wake()  # removals of other types may have been waiting for it
        self.removals.discard(name)
        if self._cache.unknown != _ALL_KNOWN and self._must_wait(name):
            return
        if desired and held:
            same = desired.fingerprint == held.fingerprint and desired.stands_in == held.stands_in
        else:
            same = desired is held
        if same and name not in self._owed:
            return
        if desired:
            self.updates[name] = desired
        else:
            self._withdraw(name)
        self.owes_answer |= name in self._owed
        self._wake()

    def close(self) -> None:
        self._closing.close()
        for name in self.names:
            self._cache.readers.discard(name, self.review)

    @abstractmethod
    def _encode(
        self, nonce: str, updates: Iterable[Resource], removals: list[str]
    ) -> list[bytes]: ...

    @abstractmethod
    def _stands_in_for(self, name: str) -> bool:
        """Whether a resource that does not exist is to be sent as an empty one."""

    def _must_wait(self, name: str) -> bool:
        """Whether nothing may be sent for a name yet.

        A client that has nothing better is not kept waiting for unknown backends.
        """
        inherited = name in self._inherited and self._cache.lacks_backends(name)
        return inherited or self._cache.is_unknown(name)

    def _inherit(self, names: Collection[str]) -> None:
        self.resumed = bool(names)
        self._inherited = set(filter(self._cache.lacks_backends, names))

    def _review_all(self, _: None) -> None:
        for name in {*self._expanded(self.names), *self._owed}:
            self.review(name)
        self._wake()

    def _withdraw(self, name: str) -> None:
        self.removals.add(name)

    def _desired(self, name: str) -> Resource | None:
        if name not in self.names and not self.type.wildcard:
            return None  # without reading it, which would have it built
        resource = self._cache.resource_for(name, self._namespaces)
        if name not in self.names:
            return resource if resource and self._wildcard_covers(resource) else None
        if not resource and self.type.emptied and self._stands_in_for(name):
            return Resource.of(name, self.type.emptied(name))._replace(stands_in=True)
        return resource

    def _wildcard_covers(self, resource: Resource) -> bool:
        chosen = self._namespaces is None or not self._namespaces.isdisjoint(resource.namespaces)
        return chosen and WILDCARD in self.names

    def _subscribe(self, names: Set[str], *, owed: bool) -> None:
        check_names(names)
        names = set(map(intern, names))  # most streams name the same
        self.names |= names
        for name in names:
            self._cache.readers.add(name, self._reader)
        if owed:
            self._owed |= names - {WILDCARD}
        for name in self._expanded(names):
            self.review(name)

    def _unsubscribe(self, names: Set[str]) -> None:
        """Stop following these names. No removal is sent: the client drops them itself."""
        self.names -= names
        for name in names:
            self._cache.readers.discard(name, self.review)
        for name in self._expanded(names):
            if name not in self.names and not self._desired(name):
                self._owed.discard(name)
                self._hold(name, None)
                self.review(name)

    def _expanded(self, names: Set[str]) -> Set[str]:
        everything = {*self._cache.resources, *self.held} if WILDCARD in names else set()
        return everything | (set(names) - {WILDCARD})

    def _hold(self, name: str, resource: Resource | None) -> None:
        if old := self.held.get(name):
            self._fingerprint ^= old.fingerprint
        if resource:
            self._fingerprint ^= resource.fingerprint
            self.held[name] = resource
        elif old:
            del self.held[name]


class StateOfTheWorld(Subscription):
    variant = "sotw"
    method = "StreamAggregatedResources"
    request_type = discovery_pb2.DiscoveryRequest
    _has_named = False

    @property
    def withheld(self) -> bool:
        cache = self._cache
        return (
            self.type.complete
            and bool(cache.unknown.zones)
            and any(map(cache.is_unknown, self.names))
        )

    @staticmethod
    def new_names(request: Any, names: Collection[str]) -> Collection[str]:
        if len(request.resource_names) == len(names):  # as in every ACK
            return ()
        return set(request.resource_names).difference(names)

    def receive(self, request: Any, *, first: bool, stale: bool) -> None:
        self._has_named |= bool(request.resource_names)
        names = set(request.resource_names) if self._has_named else {WILDCARD}
        if names == self.names:
            return
        if first and request.version_info:
            self._inherit(names)
        # Even a stale request shows what the client has dropped, and will need again if it asks.
        added, dropped = set() if stale else names - self.names, self.names - names
        self._subscribe(added, owed=True)
        self._unsubscribe(dropped)

    def _stands_in_for(self, name: str) -> bool:
        return True

    def _withdraw(self, name: str) -> None:
        if self.type.complete:
            self.removals.add(name)
        else:  # there is no way to say it
            self._owed.discard(name)
            self._hold(name, None)

    def _encode(self, nonce: str, updates: Iterable[Resource], removals: list[str]) -> list[bytes]:
        resources = self.held.values() if self.type.complete else updates
        header = _sotw_header(self.type.url, self._fingerprint)
        numbered = text_field(discovery_pb2.DiscoveryResponse.NONCE_FIELD_NUMBER, nonce)
        return [header, numbered, *chain.from_iterable(map(_SOTW, resources))]


class Delta(Subscription):
    variant = "delta"
    method = "DeltaAggregatedResources"
    request_type = discovery_pb2.DeltaDiscoveryRequest

    @staticmethod
    def new_names(request: Any, names: Collection[str]) -> Collection[str]:
        return set(request.resource_names_subscribe)

    def receive(self, request: Any, *, first: bool, stale: bool) -> None:
        if dropped := self.names.intersection(request.resource_names_unsubscribe):
            self._unsubscribe(dropped)
            # It cannot tell whether its wildcard covers these too.
            if WILDCARD in self.names and self.type.wildcard:
                for name in dropped:
                    self._owed.add(name)
                    self.review(name)
        added = set(request.resource_names_subscribe)
        if first:
            self._resume(added or {WILDCARD}, request.initial_resource_versions)
        elif added:
            self._subscribe(added, owed=True)

    def respond(self, nonce: str, *, remove: bool) -> tuple[list[bytes], Iterable[str]]:
        response, names = super().respond(nonce, remove=remove)
        for name in names:
            if name not in self._cache.resources:  # now that it is empty, it can be removed
                self.review(name)
        return response, names

    def _resume(self, names: set[str], versions: Any) -> None:
        check_names(versions)
        self._inherit(versions)
        for name, version in versions.items():
            present = self._cache.resource_for(name, self._namespaces)
            same = present and present.version == version
            self._hold(name, present if same else Resource(name, 0))
        # A client that has restarted its clusters waits for their endpoints, changed or not.
        self._owed |= {n for n in names if self.type.follows or n not in versions} - {WILDCARD}
        self._subscribe(names, owed=False)
        for name in set(versions) - names:
            self.review(name)

    def _stands_in_for(self, name: str) -> bool:
        """Empty a resource before removing it, or Envoy would keep its endpoints."""
        return name in self.held and not self.held[name].stands_in

    def _encode(self, nonce: str, updates: Iterable[Resource], removals: list[str]) -> list[bytes]:
        header = discovery_pb2.DeltaDiscoveryResponse(
            type_url=self.type.url, nonce=nonce, removed_resources=sorted(removals)
        )
        return [header.SerializeToString(), *chain.from_iterable(map(_DELTA, updates))]


@lru_cache(maxsize=256)  # clients that hold the same have the same
def _sotw_header(url: str, fingerprint: int) -> bytes:
    header = discovery_pb2.DiscoveryResponse(version_info=version_of(fingerprint), type_url=url)
    return bytes(header.SerializeToString())
