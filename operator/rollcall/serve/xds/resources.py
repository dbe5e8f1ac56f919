"""Resources as bytes that are ready to send, and what a type of resource must say of itself."""

import hashlib
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

from envoy.service.discovery.v3 import discovery_pb2
from google.protobuf.any_pb2 import Any
from google.protobuf.message import Message

from rollcall.model.contracts import ContractPort
from rollcall.serve.xds.hosts import Host


class Resource(NamedTuple):
    """One resource, serialised for both variants of the protocol.

    Protobuf messages merge when they are joined, so a response is a header and some of these.
    """

    name: str
    fingerprint: int
    """A hash of the content, so that replicas and restarts agree."""
    namespaces: frozenset[str] = frozenset()
    sotw: bytes = b""
    delta: bytes = b""
    stands_in: bool = False
    """It is empty, and in place of one that does not exist."""

    @property
    def version(self) -> str:
        return version_of(self.fingerprint)

    @classmethod
    def of(cls, name: str, message: Message, namespaces: frozenset[str] = frozenset()) -> Self:
        body = message if isinstance(message, Any) else packed(message)
        fingerprint = fingerprint_of(name.encode() + body.value)
        named = discovery_pb2.Resource(name=name, version=version_of(fingerprint), resource=body)
        return cls(
            name,
            fingerprint,
            namespaces,
            discovery_pb2.DiscoveryResponse(resources=[body]).SerializeToString(),
            discovery_pb2.DeltaDiscoveryResponse(resources=[named]).SerializeToString(),
        )


class ResourceType(NamedTuple):
    url: str
    label: str
    """For people and metrics."""
    build: Callable[[Host], Iterable[tuple[str, Message]]] = lambda host: ()
    build_port: Callable[[Host, ContractPort], Message] | None = None
    """In place of `build`, for a type with a resource for each port, made only if it is read."""
    reads_backends: bool = False
    wildcard: bool = False
    """Whether a client that asks for all of them gets any."""
    complete: bool = False
    """A state-of-the-world response has all that the client holds, and deletes the rest."""
    emptied: Callable[[str], Message] | None = None
    """What stands in for one that does not exist, where clients would otherwise keep the last."""
    follows: str | None = None
    """The URL of a type. When one of those is sent, the client waits for its namesake of this."""


def packed(message: Message, rest: bytes = b"") -> Any:
    """Pack a message, with any later fields of it that have been serialised already."""
    body = Any()
    body.Pack(message, deterministic=True)
    if rest:
        body.value += rest
    return body


def fingerprint_of(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def version_of(fingerprint: int) -> str:
    return f"{fingerprint:016x}"
