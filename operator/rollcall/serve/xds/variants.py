"""The two variants of the protocol: how each reads a request and writes a response. No I/O."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from envoy.service.discovery.v3 import discovery_pb2

from rollcall.serve.xds.cache import WILDCARD
from rollcall.serve.xds.limits import check_names
from rollcall.serve.xds.resources import Resource, version_of
from rollcall.serve.xds.subscription import Subscription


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

    def _encode(self, nonce: str, updates: Iterable[Resource], removals: list[str]) -> bytes:
        resources = self.held.values() if self.type.complete else updates
        header = _sotw_header(self.type.url, self._fingerprint)
        return b"".join([header, _nonce_field(nonce), *[each.sotw for each in resources]])


class Delta(Subscription):
    variant = "delta"
    method = "DeltaAggregatedResources"
    request_type = discovery_pb2.DeltaDiscoveryRequest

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

    def respond(self, nonce: str, *, remove: bool) -> tuple[bytes, Iterable[str]]:
        response, names = super().respond(nonce, remove=remove)
        for name in names:
            if name not in self._cache.resources:  # now that it is empty, it can be removed
                self.review(name)
        return response, names

    def _resume(self, names: set[str], versions: Any) -> None:
        check_names(versions)
        self._inherit(versions)
        for name, version in versions.items():
            present = self._cache.resources.get(name)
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

    def _encode(self, nonce: str, updates: Iterable[Resource], removals: list[str]) -> bytes:
        header = discovery_pb2.DeltaDiscoveryResponse(
            type_url=self.type.url, nonce=nonce, removed_resources=sorted(removals)
        )
        return b"".join([header.SerializeToString(), *[each.delta for each in updates]])


@lru_cache(maxsize=256)  # clients that hold the same have the same
def _sotw_header(url: str, fingerprint: int) -> bytes:
    header = discovery_pb2.DiscoveryResponse(version_info=version_of(fingerprint), type_url=url)
    return bytes(header.SerializeToString())


def _nonce_field(nonce: str) -> bytes:
    """Encode a nonce as field 5 of a response, which is a string of under 128 bytes."""
    return b"\x2a%c%s" % (len(nonce), nonce.encode())
