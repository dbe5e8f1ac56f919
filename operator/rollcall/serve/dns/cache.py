"""The names that have been asked for, and their answers as bytes that are ready to send."""

import itertools
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence

from rollcall.runtime.multimap import MultiMap
from rollcall.serve.dns import wire

MAX_SIZE = 64 * 2**20
# About how many bytes Python takes for each, besides the records' data.
_NODE_SIZE, _RECORD_SIZE = 1200, 150


class Ring:
    """A set of records laid end to end twice, so that any rotation of it is one slice."""

    __slots__ = ("_bytes", "_offsets", "_turn", "count", "size", "span")

    def __init__(self, data: Sequence[bytes], head: Callable[[int], bytes]) -> None:
        """`head` gives what comes before a record's data, given the length of that."""
        self.size = len(data)
        heads = {length: head(length) for length in set(map(len, data))}
        self._offsets: Sequence[int]
        if len(heads) == 1:  # as addresses are, of which there can be thousands
            [(length, common)] = heads.items()
            self._bytes = (common + common.join(data)) * 2
            self._offsets = range(0, len(self._bytes) + 1, len(common) + length)
        else:
            records = [heads[len(each)] + each for each in data] * 2
            self._bytes = b"".join(records)
            self._offsets = [0, *itertools.accumulate(map(len, records))]
        self._turn = 0
        self.count = self.size.to_bytes(4)[2:]
        self.span = self._offsets[self.size]

    def turn(self) -> bytes:
        """Return all of the records, starting one further on than last time."""
        self._turn = (self._turn + 1) % self.size
        start = self._offsets[self._turn]
        return self._bytes[start : start + self.span]

    def take(self, room: int) -> tuple[int, bytes]:
        """Return as many records as fit, starting one further on than last time."""
        first = self._turn = (self._turn + 1) % self.size
        offsets, last = self._offsets, first + self.size
        if offsets[last] - offsets[first] > room:
            last = max(bisect_right(offsets, offsets[first] + room) - 1, first)
        return last - first, self._bytes[offsets[first] : offsets[last]]


class ZoneNode:
    """A name that has records, or has names below it."""

    __slots__ = ("data", "rings")

    def __init__(self, data: Mapping[int, Sequence[bytes]]) -> None:
        self.data = data
        """By type."""
        self.rings: dict[bytes, Ring] = {}
        """By type and class. Each is made when it is first asked for."""


class NodeCache:
    """Holds nodes until they change. When it is full, the oldest make way."""

    def __init__(self, max_size: int) -> None:
        self.nodes: dict[bytes, ZoneNode] = {}
        self._room = max_size
        self._sizes: OrderedDict[bytes, int] = OrderedDict()
        self._at_or_under: MultiMap[bytes, bytes] = MultiMap()

    def put(self, name: bytes, node: ZoneNode) -> None:
        # A record's data is in the node, and twice in its ring. Those of a type are much alike.
        size = _NODE_SIZE + sum(len(d) * (_RECORD_SIZE + 3 * len(d[0])) for d in node.data.values())
        while self._sizes and size > self._room:
            self.drop(next(iter(self._sizes)))
        self.nodes[name], self._sizes[name] = node, size
        self._room -= size
        for suffix in wire.suffixes(name):
            self._at_or_under.add(suffix, name)

    def drop(self, name: bytes) -> None:
        if self.nodes.pop(name, None):
            self._room += self._sizes.pop(name)
            for suffix in wire.suffixes(name):
                self._at_or_under.discard(suffix, name)

    def has_tree(self, name: bytes) -> bool:
        """Whether it holds a name or any under it."""
        return bool(self._at_or_under[name])

    def drop_tree(self, name: bytes) -> None:
        """Drop a name and all those under it."""
        for each in list(self._at_or_under[name]):
            self.drop(each)
