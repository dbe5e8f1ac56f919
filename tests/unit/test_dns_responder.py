"""Our packets, held to dnspython."""

import dns.edns
import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.opcode
import dns.rcode
import dns.rrset
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from rollcall.serve.dns import wire
from rollcall.serve.dns.responder import Responder
from rollcall.serve.dns.zones import Change, Config, Zones
from tests.harness.dns import gist

WEB, BIG, HUGE = (f"{name}.shop.svc.cluster.local" for name in ("web", "big", "huge"))


def addresses(name, count):
    return [
        wire.Record(wire.name(name), wire.A, (0x0A000000 + n).to_bytes(4)) for n in range(count)
    ]


def alias(name, target):
    return wire.Record(wire.name(f"{name}.apps.internal"), wire.CNAME, wire.name(target))


def loaded():
    zones = Zones(Config("cluster.local", ("apps.internal", "a.b.apps.internal"), 5))
    aliases = [alias("in", WEB), alias("out", "example.com"), alias("loop", "loop.apps.internal")]
    aliases.append(alias("gone", f"x.{WEB}"))
    owners = {"web": addresses(WEB, 3), "twin": addresses(WEB, 2), "aliases": aliases}
    owners |= {"big": addresses(BIG, 1000), "huge": addresses(HUGE, 5000)}
    zones.update({owner: Change(whole=True, added=each) for owner, each in owners.items()}, 1)
    return zones


ZONES = loaded()
THREE = ["10.0.0.0", "10.0.0.1", "10.0.0.2"]


def exchange(query, *, tcp=False, zones=ZONES):
    packet = Responder(zones).respond(query.to_wire(), tcp=tcp)
    reply = dns.message.from_wire(packet, one_rr_per_rrset=True)
    assert query.is_response(reply)
    assert not reply.flags & dns.flags.RA
    reply.size = len(packet)
    return reply


def ask(name, kind="A", *, tcp=False, zones=ZONES, **options):
    return exchange(dns.message.make_query(name, kind, **options), tcp=tcp, zones=zones)


@pytest.mark.parametrize(
    ("name", "kind", "rcode", "zone"),
    [
        (WEB, "AAAA", "NOERROR", "cluster.local."),
        ("shop.svc.cluster.local", "A", "NOERROR", "cluster.local."),
        ("vn.cluster.local", "SOA", "NOERROR", "cluster.local."),
        ("b.apps.internal", "A", "NOERROR", "apps.internal."),
        (f"x.{WEB}", "A", "NXDOMAIN", "cluster.local."),
        ("x.a.b.apps.internal", "A", "NXDOMAIN", "a.b.apps.internal."),
    ],
)
def test_a_negative_answer_has_its_zones_soa(name, kind, rcode, zone):
    reply = ask(name, kind)
    [soa] = reply.authority
    assert gist(reply) == (rcode, [])
    assert (str(soa.name), soa.ttl, soa[0].minimum, bool(reply.flags & dns.flags.AA)) == (
        zone,
        5,
        5,
        True,
    )


def test_each_apex_has_soa_and_ns():
    assert gist(ask("apps.internal", "NS")) == ("NOERROR", ["ns.dns.cluster.local."])
    assert ask("cluster.local", "SOA").answer[0][0].serial == 1


def test_answers_rotate_without_duplicates_and_echo_the_case():
    replies = [ask(WEB.title()) for _ in range(3)]
    assert sorted(str(reply.answer[0][0]) for reply in replies) == THREE
    assert [str(each.name) for each in replies[0].answer] == [f"{WEB.title()}."] * 3


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({}, 512),
        ({"use_edns": 0, "payload": 100}, 512),
        ({"use_edns": 0, "payload": 900}, 900),
        ({"use_edns": 0, "payload": 4096}, 1232),
    ],
)
def test_udp_is_truncated_at_the_size_that_applies(options, limit):
    reply = ask(BIG, **options)
    assert limit - 16 < reply.size <= limit
    assert reply.flags & dns.flags.TC
    assert reply.edns == (0 if options else -1)


def test_tcp_is_whole_up_to_its_own_limit():
    whole, cut = ask(BIG, tcp=True), ask(HUGE, tcp=True)
    assert (len(whole.answer), whole.flags & dns.flags.TC) == (1000, 0)
    assert (65535 - 16 < cut.size <= 65535, bool(cut.flags & dns.flags.TC)) == (True, True)


def test_an_alias_answers_every_type_and_is_followed_inside_our_zones():
    assert gist(ask("out.apps.internal", "TXT")) == ("NOERROR", ["example.com."])
    assert gist(ask("in.apps.internal")) == ("NOERROR", [*THREE, f"{WEB}."])
    assert gist(ask("loop.apps.internal")) == ("NOERROR", ["loop.apps.internal."])


def test_an_alias_that_leads_to_nothing_has_the_targets_negative_answer():
    for name, kind, rcode in (("gone", "A", "NXDOMAIN"), ("in", "AAAA", "NOERROR")):
        reply = ask(f"{name}.apps.internal", kind)
        assert (gist(reply)[0], len(reply.answer)) == (rcode, 1)
        assert str(reply.authority[0].name) == "cluster.local."


def test_what_is_not_ours_to_answer():
    update = dns.message.make_query(WEB, "SOA")
    update.set_opcode(dns.opcode.NOTIFY)
    assert gist(exchange(update))[0] == "NOTIMP"
    assert gist(ask(WEB, use_edns=1))[0] == "BADVERS"
    for reply in (
        ask("example.com"),
        ask("local"),
        ask("."),
        ask(WEB, rdclass="CH"),
        ask("cluster.local", "AXFR"),
    ):
        assert (gist(reply), reply.flags & dns.flags.AA) == (("REFUSED", []), 0)
    assert gist(ask(WEB, zones=Zones(Config("cluster.local", (), 5))))[0] == "SERVFAIL"
    assert Responder(ZONES).respond(dns.message.make_response(update).to_wire()) is None


def test_a_record_stays_until_its_last_owner_goes_and_then_leaves_nothing():
    zones, empty = (
        loaded(),
        Zones(Config("cluster.local", ("apps.internal", "a.b.apps.internal"), 5)),
    )
    ask(WEB, zones=zones)
    zones.update({"web": Change(whole=True)}, 2)
    assert gist(ask(WEB, zones=zones)) == ("NOERROR", THREE[:2])
    zones.update(dict.fromkeys(["twin", "aliases", "big", "huge"], Change(whole=True)), 3)
    empty.update({}, 3)
    assert gist(ask("shop.svc.cluster.local", zones=zones))[0] == "NXDOMAIN"
    assert vars(zones) | {"cache": None} == vars(empty) | {"cache": None}
    assert not zones.cache.nodes


labels = st.sampled_from([b"web", b"WeB", b"shop", b"svc", b"\0", b"a.b"]) | st.binary(
    min_size=1, max_size=20
)
suffixes = st.sampled_from(["shop.svc.CLUSTER.local.", "cluster.local.", "local.", "."])


@st.composite
def queries(draw):
    name = dns.name.Name(draw(st.lists(labels, max_size=2))).concatenate(
        dns.name.from_text(draw(suffixes))
    )
    name = draw(st.sampled_from([name, name, dns.name.from_text(WEB.title())]))
    options = draw(
        st.sampled_from(
            [[], [dns.edns.GenericOption(10, b"8 bytes!")], [dns.edns.GenericOption(65001, b"")]]
        )
    )
    edns = draw(
        st.sampled_from(
            [{}, {"use_edns": 0, "options": options, "want_dnssec": draw(st.booleans())}]
        )
    )
    return dns.message.make_query(name, draw(st.sampled_from(["A", "AAAA", "SRV", "MX"])), **edns)


@seed(7)
@settings(max_examples=400, deadline=None, database=None)
@given(queries())
def test_every_valid_query_gets_what_dnspython_would_build(query):
    [question], zone = query.question, dns.name.from_text("cluster.local")
    expected = dns.message.make_response(query, our_payload=1232)
    expected.want_dnssec(bool(query.ednsflags & dns.flags.DO))
    web = dns.name.from_text(WEB)
    if not question.name.is_subdomain(zone):
        expected.set_rcode(dns.rcode.REFUSED)
    else:
        expected.flags |= dns.flags.AA
        if (question.name, question.rdtype) == (web, 1):
            expected.answer.append(dns.rrset.from_text(web, 5, "IN", "A", *THREE))
        else:
            soa = "ns.dns.cluster.local. hostmaster.cluster.local. 1 7200 1800 86400 5"
            expected.authority.append(dns.rrset.from_text(zone, 5, "IN", "SOA", soa))
            expected.set_rcode(
                dns.rcode.NOERROR if web.is_subdomain(question.name) else dns.rcode.NXDOMAIN
            )

    # Twice, since records that have been asked for before take a shorter way.
    first, reply = (dns.message.from_wire(Responder(ZONES).respond(query.to_wire())) for _ in "12")

    assert first == reply == expected
    assert (reply.edns, reply.ednsflags) == (expected.edns, expected.ednsflags)
    assert (question.name.to_wire().lower() in ZONES.cache.nodes) == (reply.rcode() == 0)


@st.composite
def mutations(draw):
    packet = bytearray(draw(queries()).to_wire())
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(packet)))
        packet[at : at + draw(st.integers(0, 2))] = draw(st.binary(max_size=2))
    return bytes(packet[: draw(st.none() | st.integers(0, len(packet)))])


@seed(8)
@settings(max_examples=1000, deadline=None, database=None)
@given(mutations() | st.binary(max_size=80))
def test_any_packet_gets_a_sound_reply_or_silence(packet):
    if (reply := Responder(ZONES).respond(packet)) is None:
        assert len(packet) < 12 or packet[2] & 0x80
        return
    assert (reply[:2], bool(reply[2] & 0x80), len(reply) <= 1232) == (packet[:2], True, True)
    if reply[3] & 15 not in (dns.rcode.FORMERR, dns.rcode.NOTIMP) and not packet[2] & 0x78:
        # dnspython also reads inside the options that it knows, which we are to ignore.
        asked = dns.message.from_wire(packet, question_only=True)
        assert asked.is_response(dns.message.from_wire(reply))
