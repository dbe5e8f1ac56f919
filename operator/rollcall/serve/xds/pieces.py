"""Messages that are joined from serialised pieces, so that a change serialises only itself."""

import hashlib
from abc import ABC, abstractmethod
from bisect import bisect_left
from typing import Any, Generic, NamedTuple, Self, TypeVar

from rollcall.model.backends import NO_BACKENDS, Backend, Backends

T = TypeVar("T")


class Encoded(NamedTuple):
    """A serialised message. Its tail can be long, so wrapping it never copies or reads that."""

    head: bytes
    tail: bytes = b""
    tail_digest: bytes = b""

    @classmethod
    def joined(cls, *parts: "bytes | Pieces") -> Self:
        pieces: list[bytes] = []
        digest = hashlib.sha256()
        for part in parts:
            pieces += [part] if isinstance(part, bytes) else part.in_order
            digest.update(part if isinstance(part, bytes) else part.digest)
        return cls(b"", tail := b"".join(pieces), digest.digest() if tail else b"")

    @property
    def size(self) -> int:
        return len(self.head) + len(self.tail)

    @property
    def fingerprint(self) -> int:
        """A hash of the content, so that replicas and restarts agree."""
        return int.from_bytes(hashlib.sha256(self.head + self.tail_digest).digest()[:8])

    def after(self, fields: bytes) -> "Encoded":
        return Encoded(fields + self.head, self.tail, self.tail_digest)

    def as_field(self, number: int) -> "Encoded":
        """Return a message that has this one as a field."""
        return self.after(field_head(number, self.size))


class Pieces:
    """Pieces in the order of their keys, so that every replica joins the same bytes."""

    def __init__(self) -> None:
        self.in_order: list[bytes] = []
        self.size = 0
        """In bytes."""
        self._keys: list[Any] = []
        self._hashes = 0  # their sum, which needs no piece to be read again

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def digest(self) -> bytes:
        return (self._hashes % 2**256).to_bytes(32)

    def put(self, key: Any, piece: bytes) -> None:
        """Set a key's piece. An empty one removes it."""
        at = bisect_left(self._keys, key)
        if self._keys[at : at + 1] == [key]:
            del self._keys[at]
            self._count(self.in_order.pop(at), -1)
        if piece:
            self._keys.insert(at, key)
            self.in_order.insert(at, piece)
            self._count(piece, 1)

    def _count(self, piece: bytes, sign: int) -> None:
        self.size += sign * len(piece)
        self._hashes += sign * int.from_bytes(hashlib.sha256(piece).digest())


class Follower(ABC, Generic[T]):
    """Something that is made from backends, and amended for those that change."""

    _seen = NO_BACKENDS
    _made: T | None = None

    def catch_up(self, backends: Backends) -> None:
        """If this raises, the follower is left half changed, and must be thrown away."""
        if backends is not self._seen:
            removed, added = backends.since(self._seen)
            for backend in removed:
                self._remove(backend)
            for backend in added:
                self._add(backend)
            self._seen, self._made = backends, None

    def made_from(self, backends: Backends) -> T:
        self.catch_up(backends)
        if self._made is None:
            self._made = self._make()
        return self._made

    @abstractmethod
    def _make(self) -> T: ...

    @abstractmethod
    def _add(self, backend: Backend) -> None: ...

    @abstractmethod
    def _remove(self, backend: Backend) -> None: ...


def field_head(number: int, length: int) -> bytes:
    """Encode the start of a field that holds a message or text. Its number is under 16."""
    head = bytearray([number << 3 | 2])
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    head.append(length)
    return bytes(head)


def text_field(number: int, text: str) -> bytes:
    return field_head(number, len(data := text.encode())) + data
