"""A source's endpoints as the worker holds them: once, however many names and ports it has."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from rollcall.serve.dns import wire

Labels = bytes
"""The encoded labels that come before one of a set's names. Empty for that name itself."""


class PortGroup(NamedTuple):
    """The endpoints that offer the same ports on the same numbers."""

    numbers: dict[Labels, list[int]]
    """By `_PORT._PROTOCOL`."""
    hosts: list[Labels]


class EndpointSet(NamedTuple):
    """Stands for the address and SRV records at and under some names.

    Written out, those would number names times ports times endpoints.
    """

    names: tuple[bytes, ...]
    addresses: Mapping[Labels, Sequence[bytes]]
    """Each host's own, and all of them under no labels."""
    groups: Sequence[PortGroup]
    parents: Set[Labels]
    """What lies between a name and its hosts or ports, such as `_tcp`."""

    def records(self, labels: Labels, name: bytes) -> Iterator[tuple[int, bytes]]:
        """Yield the type and data of each record of these labels under one of the names."""
        for address in self.addresses.get(labels, ()):
            yield wire.A if len(address) == 4 else wire.AAAA, address
        if not labels.startswith(b"_", 1):
            return
        for group in self.groups:
            for number in group.numbers.get(labels, ()):
                for host in group.hosts:
                    if _fits(host, name):
                        yield wire.SRV, wire.srv(number, host + name)

    def has_records_below(self, labels: Labels, name: bytes) -> bool:
        def is_below(other: Labels) -> bool:
            return _fits(other, name) and labels in parents_of(other)

        if labels not in self.parents:
            return False
        return any(map(is_below, self.addresses)) or any(
            any(map(is_below, group.numbers)) and any(_fits(host, name) for host in group.hosts)
            for group in self.groups
        )


def parents_of(labels: Labels) -> Iterator[Labels]:
    while labels and (labels := wire.parent(labels)):
        yield labels


def _fits(labels: Labels, name: bytes) -> bool:
    return len(labels) + len(name) <= wire.MAX_NAME
