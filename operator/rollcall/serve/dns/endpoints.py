"""A source's endpoints as the worker holds them: once, however many names and ports it has."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from rollcall.serve.dns import wire

K = TypeVar("K", bound=Hashable)

_MOST_SRV = 2000  # no answer has room for more

Labels = bytes
"""The encoded labels that come before one of a set's names. Empty for that name itself."""


class Endpoint(NamedTuple):
    """One address of a backend."""

    address: bytes
    host: Labels | None
    ports: str
    """As in `_http._tcp:80 _dns._udp:53`, or `:80` for SRV at the name itself. Text is quick to
    send and to compare."""


class _PortGroup:
    """The hosts that offer the same ports on the same numbers."""

    def __init__(self, ports: str) -> None:
        self.hosts: Counter[Labels] = Counter()
        self.numbers: dict[Labels, list[int]] = {}
        """By `_PORT._PROTOCOL`."""
        self.parents: dict[Labels, int] = {}
        """Such as `_tcp`, each with the length of the shortest labels below it."""
        for port in ports.split():
            text, _, number = port.partition(":")
            labels = wire.labels(text) if text else b""
            self.numbers.setdefault(labels, []).append(int(number))
            for parent in parents_of(labels):
                self.parents[parent] = min(len(labels), self.parents.get(parent, len(labels)))


class EndpointSet:
    """Stands for the address and SRV records at and under some names.

    Written out, those would number names times ports times endpoints.
    """

    def __init__(self) -> None:
        self._addresses: dict[int, Counter[bytes]] = {wire.A: Counter(), wire.AAAA: Counter()}
        self._hosts: dict[Labels, list[bytes]] = {}
        self._host_lengths: Counter[tuple[Labels, int]] = Counter()  # below each parent of a host
        self._groups: dict[str, _PortGroup] = {}

    def __bool__(self) -> bool:
        return any(self._addresses.values())

    def add(self, endpoint: Endpoint) -> None:
        address, host, ports = endpoint
        self._addresses[_type_of(address)][address] += 1
        if host:
            self._hosts.setdefault(host, []).append(address)
            for parent in parents_of(host):
                self._host_lengths[parent, len(host)] += 1
            if ports not in self._groups:
                self._groups[ports] = _PortGroup(ports)
            self._groups[ports].hosts[host] += 1

    def remove(self, endpoint: Endpoint) -> None:
        address, host, ports = endpoint
        decrement(self._addresses[_type_of(address)], address)
        if host:
            self._hosts[host].remove(address)
            if not self._hosts[host]:
                del self._hosts[host]
            for parent in parents_of(host):
                decrement(self._host_lengths, (parent, len(host)))
            decrement(self._groups[ports].hosts, host)
            if not self._groups[ports].hosts:
                del self._groups[ports]

    def trees_of(self, endpoint: Endpoint) -> Iterable[Labels]:
        """Return the labels under which one of its endpoints has SRV records."""
        return self._groups[endpoint.ports].parents if endpoint.host else ()

    def records(self, labels: Labels, name: bytes) -> Iterator[tuple[int, Iterable[bytes]]]:
        """Yield the records of these labels under one of the names: a type, and data of it."""
        if not labels:
            yield from self._addresses.items()
        for address in self._hosts.get(labels, ()):
            yield _type_of(address), [address]
        if labels and not labels.startswith(b"_", 1):
            return
        room = wire.MAX_NAME - len(name)
        for group in self._groups.values():
            for number in group.numbers.get(labels, [])[: 1 + _MOST_SRV // len(group.hosts)]:
                head = wire.srv(number, b"")
                yield wire.SRV, [head + host + name for host in group.hosts if len(host) <= room]

    def has_records_below(self, labels: Labels, name: bytes) -> bool:
        room = wire.MAX_NAME - len(name)
        if any(parent == labels and length <= room for parent, length in self._host_lengths):
            return True
        return labels.startswith(b"_", 1) and any(
            group.parents.get(labels, wire.MAX_NAME) <= room
            and any(len(host) <= room for host in group.hosts)
            for group in self._groups.values()
        )


def parents_of(labels: Labels) -> Iterator[Labels]:
    while labels and (labels := wire.parent(labels)):
        yield labels


def decrement(counts: Counter[K], key: K) -> None:
    """Count a key once less, and forget it at zero."""
    counts[key] -= 1
    if not counts[key]:
        counts.pop(key)


def _type_of(address: bytes) -> int:
    return wire.A if len(address) == 4 else wire.AAAA
