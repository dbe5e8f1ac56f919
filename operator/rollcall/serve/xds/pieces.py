"""Messages that are joined from serialised pieces, so that a change serialises only itself."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from typing import Any

from rollcall.model.backends import NO_BACKENDS, Backend, Backends


class Pieces:
    """Pieces in the order of their keys, so that every replica joins the same bytes."""

    def __init__(self) -> None:
        self.size = 0
        """In bytes."""
        self._keys: list[Any] = []
        self._pieces: list[bytes] = []

    def __len__(self) -> int:
        return len(self._keys)

    def put(self, key: Any, piece: bytes) -> None:
        """Set a key's piece. An empty one removes it."""
        start = bisect_left(self._keys, key)
        end = start + 1 if self._keys[start : start + 1] == [key] else start
        self.size += len(piece) - sum(map(len, self._pieces[start:end]))
        self._keys[start:end] = [key] if piece else []
        self._pieces[start:end] = [piece] if piece else []

    def joined(self) -> bytes:
        return b"".join(self._pieces)


class Follower(ABC):
    """Something that is made from backends, and amended for those that change."""

    _seen = NO_BACKENDS

    def catch_up(self, backends: Backends) -> None:
        """If this raises, the follower is left half changed, and must be thrown away."""
        if backends is self._seen:
            return
        removed, added = backends.since(self._seen)
        for backend in removed:
            self._remove(backend)
        for backend in added:
            self._add(backend)
        self._seen = backends

    @abstractmethod
    def _add(self, backend: Backend) -> None: ...

    @abstractmethod
    def _remove(self, backend: Backend) -> None: ...


def field(number: int, *content: bytes) -> bytes:
    """Encode a protobuf field that holds a message, a string or bytes. Its number is under 16."""
    head, length = bytearray([number << 3 | 2]), sum(map(len, content))
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    head.append(length)
    return b"".join([head, *content])
