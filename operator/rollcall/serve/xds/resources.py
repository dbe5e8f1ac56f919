"""Resources as bytes that are ready to send, and what a type of resource must say of itself."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, Self

from google.protobuf.any_pb2 import Any
from google.protobuf.message import Message

from rollcall.model.contracts import ContractPort
from rollcall.serve.xds.hosts import Host
from rollcall.serve.xds.pieces import Encoded, text_field

# The numbers of fields: of an Any, of both kinds of response, and of a resource in a delta one.
_TYPE_URL, _VALUE = 1, 2
_RESOURCES = 2
_VERSION, _RESOURCE, _NAME = 1, 2, 3


class Payload(NamedTuple):
    """A serialised message, and its type."""

    type_name: str
    message: Encoded

    @classmethod
    def of(cls, message: Message, rest: Encoded | None = None) -> Self:
        """Serialise a message, and add any other fields of it that have been serialised already."""
        fields = message.SerializeToString(deterministic=True)
        return cls(message.DESCRIPTOR.full_name, rest.after(fields) if rest else Encoded(fields))

    @property
    def packed(self) -> Encoded:
        """As an Any."""
        url = text_field(_TYPE_URL, f"type.googleapis.com/{self.type_name}")
        return self.message.as_field(_VALUE).after(url)


class Resource(NamedTuple):
    """One resource, serialised for both variants of the protocol.

    Protobuf messages merge when they are joined, so a response is a header and some of these.
    """

    name: str
    fingerprint: int
    namespaces: frozenset[str] = frozenset()
    sotw: bytes = b""
    delta: bytes = b""
    tail: bytes = b""
    """What follows either of those. The names of one source share it."""
    stands_in: bool = False
    """It is empty, and in place of one that does not exist."""

    @property
    def version(self) -> str:
        return version_of(self.fingerprint)

    @classmethod
    def of(
        cls, name: str, given: Message | Payload, namespaces: frozenset[str] = frozenset()
    ) -> Self:
        payload = given if isinstance(given, Payload) else Payload.of(given)
        fingerprint, whole = payload.message.after(name.encode()).fingerprint, payload.packed
        naming = text_field(_VERSION, version_of(fingerprint)) + text_field(_NAME, name)
        sotw = whole.as_field(_RESOURCES)
        delta = whole.as_field(_RESOURCE).after(naming).as_field(_RESOURCES)
        return cls(name, fingerprint, namespaces, sotw.head, delta.head, whole.tail)


class Aggregate(Protocol):
    """Makes the resource OUTBOUND, which can have a part for each host."""

    def put(self, name: str, host: Host | None) -> None: ...
    def whole(self) -> Resource: ...
    def narrowed(self, namespaces: frozenset[str]) -> Resource: ...


class ResourceType(NamedTuple):
    url: str
    label: str
    """For people and metrics."""
    build: Callable[[Host], Iterable[tuple[str, Payload]]] = lambda host: ()
    build_port: Callable[[str, Host, ContractPort], Message | Payload] | None = None
    """In place of `build`, for a type with a resource for each port, made only if it is read."""
    names: Callable[[Host, ContractPort], Iterable[str]] = lambda host, port: [host.name_of(port)]
    """Those under which `build_port` is served."""
    aggregate: Callable[[], Aggregate] | None = None
    reads_backends: bool = False
    wildcard: bool = False
    """Whether a client that asks for all of them gets any."""
    complete: bool = False
    """A state-of-the-world response has all that the client holds, and deletes the rest."""
    emptied: Callable[[str], Message] | None = None
    """What stands in for one that does not exist, where clients would otherwise keep the last."""
    follows: str | None = None
    """The URL of a type. When one of those is sent, the client waits for its namesake of this."""
    refers_to: str | None = None
    """The URL of a type. A client that takes all of those does not wait for them to use this."""


def packed(message: Message) -> Any:
    body = Any()
    body.Pack(message, deterministic=True)
    return body


def version_of(fingerprint: int) -> str:
    return f"{fingerprint:016x}"
