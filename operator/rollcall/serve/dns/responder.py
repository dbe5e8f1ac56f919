"""From a query's bytes to its answer's. Only a cache of bounded size outlives a query."""

import itertools
import struct

from rollcall.serve.dns import wire
from rollcall.serve.dns.zones import Zones

MAX_UDP = 1232
MAX_TCP = 65535
_MOST_ALIASES = 8
_RESPONSE, _AUTHORITATIVE, _TRUNCATED, _OPCODE = 0x8000, 0x0400, 0x0200, 0x7800
_ECHOED = 0x0110  # RD and CD

_read_header = struct.Struct("!HHHHHH").unpack_from
_header = struct.Struct("!HHHHHH").pack
_read_question = struct.Struct("!HH").unpack_from
_opt = struct.Struct("!xHHBBHH").pack

_ALWAYS_FITS = 512 - 4 - 11  # less the question's type and class, and an OPT record
_OPTS = [_opt(41, MAX_UDP, 0, 0, dnssec_ok << 15, 0) for dnssec_ok in (0, 1)]
# For each header of an ordinary query, past its ID: whether it has an OPT record, and the parts
# of the reply's header before and after the count of answers.
_ORDINARY = {
    _header(0, flags, 1, 0, 0, extras)[2:]: (
        extras,
        struct.pack("!HH", _RESPONSE | _AUTHORITATIVE | flags & _ECHOED, 1),
        struct.pack("!HH", 0, extras),
    )
    for flags in map(sum, itertools.product((0, 0x100), (0, 0x20), (0, 0x10)))  # RD, AD and CD
    for extras in (0, 1)
}

# The flags and rcode (one too large for the header is shifted above them), how many answer and
# authority records there are, and those records.
_Answer = tuple[int, int, int, bytes]


class Responder:
    def __init__(self, zones: Zones) -> None:
        self.counts = [0] * (wire.BADVERS + 1)
        self._zones = zones
        self._nodes = zones.cache.nodes

    def respond(self, query: bytes, *, tcp: bool = False) -> bytes | None:
        """Return the reply to a query, or None if it must have none.

        An ordinary query for records that have been asked for before takes the fast path here.
        """
        end = query.find(0, 12) + 1  # only a well-formed name can be a known one
        node, head = self._nodes.get(query[12:end].lower()), _ORDINARY.get(query[2:12])
        if node and head and (ring := node.rings.get(query[end : end + 4])):
            opt, (has_opt, flags, counts) = query[end + 4 :], head
            sound = wire.is_opt(opt) and not opt[6] if has_opt else not opt
            if sound and end + ring.span <= _ALWAYS_FITS:
                self.counts[wire.NOERROR] += 1
                reply = query[:2] + flags + ring.count + counts + query[12 : end + 4] + ring.turn()
                return reply + _OPTS[opt[7] >> 7] if has_opt else reply
        return self._respond(query, tcp)

    def _respond(self, query: bytes, tcp: bool) -> bytes | None:
        if len(query) < 12 or query[2] & 0x80:  # answering a response could start a loop
            return None
        identifier, flags, questions, answers, authorities, extras = _read_header(query)
        end = wire.name_end(query, 12)
        opt = query[end + 4 :]
        sound = end > 0 and len(query) >= end + 4 and (questions, answers, authorities) == (1, 0, 0)
        if not (sound and (extras == 1 and wire.is_opt(opt) if opt else not extras)):
            rcode = wire.NOTIMP if flags & _OPCODE else wire.FORMERR
            self.counts[rcode] += 1
            return _header(identifier, _RESPONSE | flags & (_OPCODE | _ECHOED) | rcode, 0, 0, 0, 0)

        offered = opt[3] << 8 | opt[4] if opt else 512
        size = MAX_TCP if tcp else min(max(offered, 512), MAX_UDP)
        if opt and opt[6]:
            outcome, answers, authorities, records = wire.BADVERS << 16, 0, 0, b""
        elif flags & _OPCODE:
            outcome, answers, authorities, records = wire.NOTIMP, 0, 0, b""
        else:
            room = size - (end + 4) - 11 * extras
            outcome, answers, authorities, records = self._look_up(query, end, room)
        self.counts[outcome >> 16 or outcome & 15] += 1
        flags = _RESPONSE | flags & (_OPCODE | _ECHOED) | outcome & 0xFFFF
        reply = (
            _header(identifier, flags, 1, answers, authorities, extras)
            + query[12 : end + 4]
            + records
        )
        return (
            reply + _opt(41, MAX_UDP, outcome >> 20, 0, (opt[7] & 0x80) << 8, 0) if opt else reply
        )

    def _look_up(self, query: bytes, end: int, room: int) -> _Answer:
        zones, name = self._zones, query[12:end].lower()  # no label's length is a capital letter
        kind, family = _read_question(query, end)
        node = zones.find(name) if family in (1, wire.ANY) else None
        if node and (kind in node.data or (kind == wire.ANY and node.data)):
            kind = min(node.data) if kind == wire.ANY else kind  # one set will do: RFC 8482
            ring = zones.ring(node, kind)
            count, records = ring.take(room)
            truncated = _TRUNCATED if count < ring.size else 0
            return _AUTHORITATIVE | truncated, count, 0, records
        zone = zones.zone_of(name)
        if not zone or family not in (1, wire.ANY) or kind in (wire.AXFR, wire.IXFR):
            return wire.REFUSED, 0, 0, b""
        if not zones.loaded or name.endswith(zones.unknown):
            return wire.SERVFAIL, 0, 0, b""
        if node and wire.CNAME in node.data:
            return self._follow(name, kind, room)
        soa = (0xC000 | end - zone).to_bytes(2) + zones.soa
        return _AUTHORITATIVE | (wire.NOERROR if node else wire.NXDOMAIN), 0, 1, soa

    def _follow(self, name: bytes, kind: int, room: int) -> _Answer:
        """Answer with an alias, and with what it leads to as far as that is in our zones."""
        zones, owner, records = self._zones, wire.QUESTION, []
        seen: set[bytes] = set()
        node = zones.find(name)
        while node and wire.CNAME in node.data and name not in seen and len(seen) < _MOST_ALIASES:
            seen.add(name)
            name = node.data[wire.CNAME][0]
            records.append(owner + wire.after_name(wire.CNAME, zones.ttl, name))
            owner, node = name, zones.find(name)
        found = node.data.get(kind, ()) if node else ()
        records += (owner + wire.after_name(kind, zones.ttl, data) for data in found)
        zone = 0 if found or (node and wire.CNAME in node.data) else zones.zone_of(owner)
        soa = owner[-zone:] + zones.soa if zone else b""
        count = sum(size <= room - len(soa) for size in itertools.accumulate(map(len, records)))
        rcode = wire.NXDOMAIN if zone and not node else wire.NOERROR
        answers = b"".join(records[:count])
        if count < len(records):
            return _AUTHORITATIVE | _TRUNCATED | rcode, count, 0, answers
        return _AUTHORITATIVE | rcode, count, 1 if soa else 0, answers + soa
