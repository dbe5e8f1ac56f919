import itertools
import random

import pytest

from rollcall.catalog.names import Names
from rollcall.catalog.snapshots import Snapshots
from rollcall.catalog.state import ClusterState
from rollcall.model.contracts import contract_of
from rollcall.model.names import NameClaim, NameRules
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.tenancy import AllowRule
from rollcall.publish.reports import on_names
from rollcall.runtime.settings import Settings
from tests.harness.records import pod, service, virtual_node
from tests.harness.work import lines_run

RULES = NameRules(
    "cluster.local",
    ["apps.internal", "shop.internal", "cluster.local", "clusterset.local", "in-addr.arpa"],
    [AllowRule.parse("shop=shop.internal/*")],
)
ELSEWHERE = {"namespaceName": "unserved"}


def catalog_of(*sources):
    state = ClusterState(Settings(), "here")
    catalog = state.catalog
    names = Names(catalog, RULES)
    for source in sources:
        catalog.put_source(*source)
    return catalog, names, Snapshots(state, names)


def claimant(name, *hostnames, **options):
    return virtual_node(name, ELSEWHERE, hostnames=list(hostnames), uid=name, **options)


@pytest.mark.parametrize(
    ("hostname", "why"),
    [
        ("web.example.com", "not inside a zone"),
        ("apps.internal", "not inside a zone"),
        ("1.0.0.10.in-addr.arpa", "not inside a zone"),
        ("db.team.svc.clusterset.local", "is for exports"),
        ("db.shop.svc.cluster.local", "only its namespace's names"),
        ("dns-version.cluster.local", "only its namespace's names"),
        ("db.team.svc.cluster.local", "service/team/db holds it"),
        ("pod.db.team.svc.cluster.local", "service/team/db holds db.team"),
        ("elder.apps.internal", "virtualnode/shop/elder holds it"),
        ("pod.elder.apps.internal", "virtualnode/shop/elder holds elder.apps"),
        ("web.shop.internal", "may not publish"),
    ],
)
def test_a_refused_name_is_reported_and_affects_nothing_else_in_any_order(hostname, why):
    elder, newcomer = (
        claimant("elder", "elder.apps.internal", created=1),
        claimant("new", hostname, "fine.apps.internal", namespace="team", created=2),
    )
    for order in itertools.permutations(
        [elder, newcomer, service("db", namespace="team", created=3)]
    ):
        _, names, _ = catalog_of(*order)
        assert why in on_names(names, newcomer[0].key).message
        assert [claim.name for claim in names.granted(newcomer[0].key)] == [
            "new.team.vn.cluster.local",
            "fine.apps.internal",
        ]
        assert on_names(names, elder[0].key).synced


def test_a_name_passes_to_the_next_claimant_within_one_snapshot():
    elder, heir = (
        claimant(name, "web.apps.internal", created=n) for n, name in enumerate(["elder", "heir"])
    )
    catalog, _, snapshots = catalog_of(elder, heir, claimant("bystander"))
    first = snapshots.publish()

    catalog.drop_source("elder")
    assert elder[0].key in snapshots.entries
    second = snapshots.publish()

    assert second.changed.keys() == {elder[0].key, heir[0].key}
    assert "web.apps.internal" in snapshots.entries[heir[0].key].backends
    assert (first.revision, second.revision, snapshots.publish().revision) == (1, 2, 2)


def test_sources_of_one_cloud_map_service_share_its_name_if_they_may_publish_there():
    sources = [
        virtual_node(name, uid=name, namespace=namespace)
        for name, namespace in (("a", "shop"), ("b", "shop"), ("c", "team"))
    ]
    _, names, _ = catalog_of(*sources)
    assert [on_names(names, source.key).reason for source, _ in sources] == [
        "Synced",
        "Synced",
        "Forbidden",
    ]


def rivals_among(sources):
    """Each claim with the one that outranks it, found by comparing every pair."""
    asked = (each for source in sources for each in RULES.claims(source))
    rivals = {}
    for claim in sorted(each for each in asked if isinstance(each, NameClaim)):
        granted = (each for each, rival in rivals.items() if not rival)
        rivals[claim] = next((each for each in granted if each.excludes(claim)), None)
    return rivals


def random_claimant(chance, name):
    hostnames = [
        f"{labels}.{zone}"
        for labels in ("a", "b", "a.a", "b.a", "a.a.a", "b.a.a")
        for zone in ("apps.internal", "shop.internal", "shop.vn.cluster.local")
    ]
    cloud_map = {"namespaceName": "shop.internal", "serviceName": chance.choice(["a", "a.a"])}
    return virtual_node(
        name,
        chance.choice([cloud_map, ELSEWHERE]),
        hostnames=chance.sample(hostnames, chance.randrange(4)),
        namespace="shop" if name < "e" else name,
        created=chance.randrange(5),
    )


@pytest.mark.parametrize("seed", range(5))
def test_after_any_changes_the_owners_are_those_that_comparing_every_pair_finds(seed):
    chance, (catalog, names, _) = random.Random(seed), catalog_of()
    announced, before = set(), {}
    names.changed.subscribe(announced.add)
    for _ in range(200):
        name = chance.choice(["a", "a.a", "b", "c", "d", "e", "f", "g"])
        if chance.random() < 0.2:
            catalog.drop_source(name)
        else:
            catalog.put_source(*random_claimant(chance, name))

        rivals = rivals_among(entry.source for entry in catalog.entries.values())
        for claim, rival in rivals.items():
            assert (claim in names.granted(claim.key)) == (rival is None)
            if rival:
                said = f"The name {claim.name} is refused: {rival.key} holds"
                assert any(each.message.startswith(said) for each in names.problems(claim.key))
        assert announced == {claim.key for claim in rivals if rivals[claim] != before.get(claim)}
        announced.clear()
        before = rivals


def siblings(count):
    return [claimant(f"s{n}", f"s{n}.prod.apps.internal", created=n) for n in range(count)]


def siblings_under_an_elder(count):
    return [claimant("top", "prod.apps.internal", namespace="team", created=-1), *siblings(count)]


def siblings_under_a_newcomer(count):
    top = claimant("top", "prod.apps.internal", namespace="team", created=count)
    return [top, *siblings(count)]


def rivals_for_one_name(count):
    return [claimant(f"s{n}", "web.apps.internal", created=n) for n in range(count)]


def sharers_of_one_name(count):
    return [virtual_node(f"s{n}", created=n) for n in range(count)]


@pytest.mark.parametrize(
    "make",
    [
        siblings,
        siblings_under_an_elder,
        siblings_under_a_newcomer,
        rivals_for_one_name,
        sharers_of_one_name,
    ],
)
def test_claims_cost_in_proportion_to_their_number(make):
    few, many = make(20), make(200)
    assert lines_run(lambda: catalog_of(*many)) < 11 * lines_run(lambda: catalog_of(*few))


def test_an_invalid_selector_keeps_the_pods_that_it_had():
    catalog, _, snapshots = catalog_of(claimant("web"))
    catalog.put_pod(pod())
    before = snapshots.publish().revision

    catalog.put_source(*claimant("web", labels={"not a key": "x"}))
    catalog.put_pod(pod("stranger", ips=["10.0.0.2"]))

    assert snapshots.publish().revision == before


def test_a_digest_follows_the_ports_and_nothing_else():
    def digest(*ports, **options):
        return contract_of(
            virtual_node(listeners=[{"portMapping": {"port": p}} for p in ports], **options)[0]
        ).digest

    assert digest(80, "http") == digest("http", 80, labels={"other": "pods"}, uid="another")
    assert len({digest(80), digest(81), digest(80, name="other")}) == 3
    assert digest(80).startswith("2747c81047dbffe03c55b2a9f4b9b1be"), "it must never change"
    with pytest.raises(RollcallError, match="80/TCP is given twice"):
        digest(80, 80)


@pytest.mark.parametrize(
    ("zone", "rule"),
    [("internal", "shop=shop.internal/*"), ("shop.internal", "shop=Shop.Internal/*")],
)
def test_a_hostname_is_no_way_round_the_rules_however_the_zone_is_written(zone, rule):
    rules = NameRules("cluster.local", [zone], [AllowRule.parse(rule)])
    for namespace, outcome in {"shop": NameClaim, "team": Problem}.items():
        source, _ = claimant("web", "web.shop.internal", namespace=namespace)
        assert isinstance(list(rules.claims(source))[-1], outcome)


def test_a_cluster_ip_with_leading_zeros_is_read_as_decimal():
    assert service(clusterIPs=["10.096.0.5"])[0].cluster_ips == ("10.96.0.5",)
