"""Answers that are built on demand: that they are right, and what they cost."""

import ipaddress
import pickle
import random
import tracemalloc
from collections import defaultdict

import dns.message
import pytest

from rollcall.catalog.snapshots import Publication
from rollcall.model.backends import Backend, Backends
from rollcall.model.contracts import Contract, ContractPort
from rollcall.model.pods import PortRef
from rollcall.model.sources import SourceKey
from rollcall.serve.dns import wire
from rollcall.serve.dns.records import change_between
from rollcall.serve.dns.responder import Responder
from rollcall.serve.dns.zones import Change, Config, Zones
from tests.harness.dns import gist
from tests.harness.work import lines_run
from tests.harness.world import World

CONFIG = Config("cluster.local", ("apps.internal", "10.in-addr.arpa"), 5)
# Under this one, `a.east` and `_a._tcp` just fit, and longer hosts and ports do not.
LONG = ".".join(["x" * 63] * 3 + ["x" * 39, "apps.internal"])
NAMES = ["web.apps.internal", "a.web.apps.internal", "east.web.apps.internal", "a.b.apps.internal"]
PORTS = [
    ContractPort(name, PortRef(number, protocol), "")
    for name, number, protocol in [
        ("a", 1, "TCP"),
        ("bb", 2, "TCP"),
        ("dns", 3, "UDP"),
        ("", 4, "TCP"),
    ]
]


def query(name, kind):
    return dns.message.make_query(name, kind).to_wire()


def ask(zones, name, kind):
    packet = Responder(zones).respond(query(name, kind), tcp=True)
    return gist(dns.message.from_wire(packet, one_rr_per_rrset=True))


def random_publication(chance, owner, old):
    backends = tuple(
        Backend(
            uid=str(n),
            ips=tuple(chance.sample(["10.0.0.1", "10.0.0.2", "2001:db8::1"], chance.randint(1, 2))),
            ports={port: chance.choice([80, 81]) for port in PORTS if chance.random() < 0.6},
            hostname=chance.choice([None, "a", "longer"]),
            cluster=chance.choice(["", "east"]),
        )
        for n in range(chance.randrange(3))
    )
    names = chance.sample([*NAMES, LONG], chance.randint(1, 3))
    if old and chance.random() < 0.7:  # only its backends change, and some of those stay
        names = list(old.backends)
        backends += tuple(each for each in old.backends[names[0]] if chance.random() < 0.5)
    contract = Contract(SourceKey("virtualnode", "shop", owner), tuple(PORTS))
    return Publication(contract, names[0], (), None, dict.fromkeys(names, Backends([backends])))


def written_out(publication):
    """Every record of a publication, as its name, type and text."""
    for name, backends in publication.backends.items():
        for backend, ip in ((each, ip) for each in backends for ip in each.ips):
            kind = "AAAA" if ":" in ip else "A"
            yield name, kind, ip
            label = backend.hostname or ip.replace(".", "-").replace(":", "-")
            host = ".".join(filter(None, [label, backend.cluster, name]))
            if len(host) > 253:
                continue
            yield host, kind, ip
            if name == publication.own_name and kind == "A":
                yield ipaddress.ip_address(ip).reverse_pointer, "PTR", f"{host}."
            for port, number in backend.ports.items():
                owner = f"_{port.name}._{port.port.protocol.lower()}.{name}"
                if port.name and len(owner) <= 253:
                    yield owner, "SRV", f"{number} {host}."


def with_ancestors(name):
    while name not in CONFIG.zones:
        yield name
        name = name.partition(".")[2]


@pytest.mark.parametrize("cache_size", [2**20, 5000])
def test_after_any_changes_each_answer_is_that_of_the_records_written_out(cache_size):
    chance, zones = random.Random(cache_size), Zones(CONFIG, cache_size)
    publications, ever = {}, defaultdict(set)
    for serial in range(30):
        owner = chance.choice("abc")
        old = publications.get(owner)
        publications[owner] = random_publication(chance, owner, old)
        zones.update({owner: change_between(old, publications[owner])}, serial)

        expected, existing = defaultdict(set), set()
        for name, kind, text in (r for each in publications.values() for r in written_out(each)):
            expected[name, kind].add(text)
            existing.update(with_ancestors(name))
            ever[name].add(kind)
        for name in [*existing, *(f"{label}.{LONG}" for label in ("east", "_tcp", "_udp"))]:
            ever[name].add("A")
        for name, kinds in ever.items():
            for kind in kinds:
                rcode = "NOERROR" if name in existing else "NXDOMAIN"
                assert ask(zones, name, kind) == (rcode, sorted(expected[name, kind])), name

    empty = Zones(CONFIG)
    empty.update({}, 1)
    zones.update(dict.fromkeys(publications, Change(whole=True)), 1)
    assert vars(zones) | {"cache": None} == vars(empty) | {"cache": None}
    assert not zones.cache.nodes


class Wide:
    """A VirtualNode with many names, listeners and pods, and a worker's zones that follow it."""

    def __init__(self, hostnames, listeners, pods=200, **options):
        self.world, self.zones = World(), Zones(CONFIG, **options)
        self.world.node(
            "web",
            hostnames=[f"h{n}.apps.internal" for n in range(hostnames)],
            listeners=[{"name": f"l{n}", "portMapping": {"port": n + 1}} for n in range(listeners)],
        )
        for n in range(pods):
            self.world.pod(f"web-{n}", "web")
        self.send()

    def send(self):
        """Pass on what has changed, and return how many bytes that took."""
        held = dict(self.world.snapshots.entries)
        changed = self.world.snapshots.publish().changed.items()
        sent = pickle.dumps({key: change_between(held.get(key), new) for key, new in changed})
        self.zones.update(pickle.loads(sent), 1)
        return len(sent)

    def set_ready(self, ready):
        self.world.pod("web-0", "web", self.world.ips["web-0"], ready=ready)
        return self.send()


def test_a_readiness_change_costs_nothing_for_each_listener_and_little_for_each_name():
    def cost(hostnames, listeners):
        wide = Wide(hostnames, listeners)
        name = f"_l{listeners - 1}._tcp.h{hostnames - 1}.apps.internal"
        assert len(ask(wide.zones, name, "SRV")[1]) == 200
        lines = lines_run(lambda: wide.set_ready(False))
        assert len(ask(wide.zones, name, "SRV")[1]) == 199
        return lines, wide.set_ready(True)

    (lines, size), (wide_lines, wide_size) = cost(1, 1), cost(32, 50)
    assert wide_lines < lines + 32 * 40
    assert wide_size < size + 32 * 40 + 50 * 20


def test_a_cached_answer_takes_the_fast_path_until_its_own_source_changes():
    wide = Wide(1, 1, pods=3)
    responder, packet = Responder(wide.zones), query("_l0._tcp.h0.apps.internal", "SRV")

    def cost():
        return lines_run(lambda: responder.respond(packet))

    first, cached = cost(), cost()
    wide.world.node("other", hostnames=["other.apps.internal"])
    wide.world.pod("other-0", "other")
    wide.send()
    assert cost() == cached < 20 < first
    wide.set_ready(False)
    assert cost() > cached


def test_asking_for_every_name_takes_no_more_memory_than_the_cache_may():
    wide = Wide(4, 20, cache_size=2**19)
    responder = Responder(wide.zones)
    packets = [query(f"_l{n}._tcp.h{h}.apps.internal", "SRV") for h in range(4) for n in range(20)]
    tracemalloc.start()
    try:
        for packet in packets:
            responder.respond(packet)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 2**18 < held < 1.2 * 2**19
    assert responder.counts[wire.NOERROR] == len(packets)
