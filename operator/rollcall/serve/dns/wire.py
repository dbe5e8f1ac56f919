"""The few parts of DNS's wire format that an authoritative server needs."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

A, NS, CNAME, SOA, PTR, TXT, AAAA, SRV, IXFR, AXFR, ANY = 1, 2, 5, 6, 12, 16, 28, 33, 251, 252, 255
NOERROR, FORMERR, SERVFAIL, NXDOMAIN, NOTIMP, REFUSED, BADVERS = 0, 1, 2, 3, 4, 5, 16
RCODES = {
    NOERROR: "NOERROR",
    FORMERR: "FORMERR",
    SERVFAIL: "SERVFAIL",
    NXDOMAIN: "NXDOMAIN",
    NOTIMP: "NOTIMP",
    REFUSED: "REFUSED",
    BADVERS: "BADVERS",
}

QUESTION = b"\xc0\x0c"
"""A pointer to the name in the question, which so keeps its case."""
MAX_NAME = 255


class Record(NamedTuple):
    name: bytes
    type: int
    data: bytes


def labels(text: str) -> bytes:
    """Encode the first labels of a name, to be joined to the rest of it."""
    return b"".join(bytes([len(label)]) + label for label in text.lower().encode().split(b"."))


def name(text: str) -> bytes:
    return labels(text) + b"\0"


def srv(port: int, target: bytes) -> bytes:
    """Encode the data of an SRV record. All have the same priority and weight."""
    return struct.pack("!HHH", 0, 100, port) + target


def parent(encoded: bytes) -> bytes:
    return encoded[encoded[0] + 1 :]


def suffixes(encoded: bytes) -> Iterator[bytes]:
    """Yield a name and each of its ancestors but the root."""
    while encoded[0]:
        yield encoded
        encoded = encoded[encoded[0] + 1 :]


def after_name(kind: int, ttl: int, data: bytes) -> bytes:
    """Encode all of a resource record but its owner."""
    return before_data(kind, ttl, len(data)) + data


def before_data(kind: int, ttl: int, length: int) -> bytes:
    return struct.pack("!HHIH", kind, 1, ttl, length)


def name_end(packet: bytes, start: int) -> int:
    """Return where an uncompressed name ends, or -1 if it is malformed."""
    at, limit = start, min(len(packet), start + MAX_NAME)
    while at < limit:
        if not (length := packet[at]):
            return at + 1
        if length > 63:
            break
        at += length + 1
    return -1


def is_opt(record: bytes) -> bool:
    """Whether this is exactly one well-formed OPT record. What its options say is ignored."""
    size, at = len(record), 11
    if size < at or record[:3] != b"\0\0\x29" or record[9] << 8 | record[10] != size - at:
        return False
    while at + 4 <= size:
        at += 4 + (record[at + 2] << 8 | record[at + 3])
    return at == size
