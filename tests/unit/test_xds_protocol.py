"""The rules of the xDS protocol, one at a time, with no network."""

import random

import pytest
from envoy.service.discovery.v3 import discovery_pb2

from rollcall.serve.xds import envoy, limits
from rollcall.serve.xds.stream import Stream
from rollcall.serve.xds.subscription import Delta, StateOfTheWorld
from tests.harness import routes
from tests.harness.world import World
from tests.harness.xds import CDS, EDS, LDS, RDS, addresses, request, unpacked

WEB, DB, LATE = (f"{name}.shop.vn.cluster.local:8080" for name in ("web", "db", "late"))
NACK = {"error_detail": {"code": 3, "message": "no good"}}


class Sotw:
    variant, response_type = StateOfTheWorld, discovery_pb2.DiscoveryResponse

    def __init__(self, world):
        self.world, self.nonces, self.names = world, {}, {}
        self.woken = False
        self.stream = Stream(
            world.cache, self.variant, "here", lambda: setattr(self, "woken", True)
        )

    def send(self, url, *names, **fields):
        """Returns what is sent in answer."""
        fields.setdefault("response_nonce", self.nonces.get(url, ""))
        self.stream.receive(self.request(url, *names, **fields).SerializeToString())
        return self.read()

    def request(self, url, *names, **fields):
        self.names[url] = names
        return request(url, *names, **fields)

    def read(self):
        self.world.settle()
        woken, self.woken = self.woken, False
        found = list(map(self.response_type.FromString, self.stream.responses()))
        assert woken or not found
        self.nonces.update({each.type_url: each.nonce for each in found})
        self.last = found
        return [(each.type_url, *self.gist(each)) for each in found]

    def follow(self, url, *names, **fields):
        return self.send(url, *names, **fields) + self.ack(url)

    def ack(self, url):
        return self.send(url, *self.names[url])

    def gist(self, response):
        return [sorted(map(shown, map(unpacked, response.resources)))]


class Incremental(Sotw):
    variant, response_type = Delta, discovery_pb2.DeltaDiscoveryResponse

    def request(self, url, *names, drop=(), **fields):
        self.names[url] = ()
        fields.setdefault("node", {"id": "test"})
        return discovery_pb2.DeltaDiscoveryRequest(
            type_url=url, resource_names_subscribe=names, resource_names_unsubscribe=drop, **fields
        )

    def gist(self, response):
        added = sorted(shown(unpacked(each.resource)) for each in response.resources)
        return [added, *([list(response.removed_resources)] if response.removed_resources else [])]


def shown(message):
    if hasattr(message, "cluster_name"):
        return message.cluster_name, len(addresses(message))
    return message.name


@pytest.fixture
def world():
    world = World()
    for name in ("web", "db"):
        world.node(name)
        world.pod(f"{name}-0", name)
    world.settle()
    return world


@pytest.fixture(params=[Sotw, Incremental])
def client(request, world):
    return request.param(world)


@pytest.fixture
def sotw(world):
    return Sotw(world)


@pytest.fixture
def delta(world):
    return Incremental(world)


def test_the_first_request_is_answered_whatever_its_nonce_and_an_ack_is_not(client):
    assert client.send(CDS, response_nonce="2026-12-25 10:00:00") == [(CDS, [DB, WEB])]
    assert client.ack(CDS) == []


def test_only_the_first_request_needs_a_node(client):
    client.follow(CDS)
    assert client.send(EDS, WEB, node=None) == [(EDS, [(WEB, 1)])]


def test_a_nack_is_recorded_and_only_new_content_is_sent_after_it(client, world):
    client.send(EDS, WEB)
    assert client.send(EDS, *client.names[EDS], **NACK) == []
    report = client.stream.describe(resources=False)
    assert (report["lastNack"]["message"], report["types"][0]["state"]) == ("no good", "Rejected")
    world.pod("web-1", "web")
    assert client.read() == [(EDS, [(WEB, 2)])]


def test_only_the_endpoints_that_a_client_follows_are_built(client, world, monkeypatch):
    built, build = [], envoy._lb_endpoint
    monkeypatch.setattr(envoy, "_lb_endpoint", lambda *given: built.append(given) or build(*given))
    world.node("web", listeners=[{"portMapping": {"port": 8080 + n}} for n in range(50)])
    world.settle()
    client.follow(EDS, WEB, "*")
    world.pod("web-1", "web")
    world.pod("db-1", "db")
    assert client.read() == [(EDS, [(WEB, 2)])]
    assert built == [([world.ips[pod]], 8080) for pod in ("web-0", "web-1")]


def test_endpoints_that_cannot_be_built_stay_as_they_were(client, world, monkeypatch, caplog):
    client.follow(EDS, WEB)
    with monkeypatch.context() as broken:
        broken.setattr(envoy, "_lb_endpoint", None)
        world.pod("web-1", "web")
        assert client.read() == []
        assert DB not in world.cache.of_type(EDS).resources
    assert f"{WEB} keeps its old EDS" in caplog.text
    world.pod("web-2", "web")
    assert client.read() == [(EDS, [(WEB, 3)])]


def test_an_old_version_is_no_nack(sotw):
    sotw.send(CDS)
    assert sotw.send(CDS, version_info="older") == []
    assert sotw.stream.describe(resources=False)["lastNack"] is None


def test_a_name_that_does_not_exist_yet_is_sent_when_it_appears(client, world):
    for url in (LDS, RDS, CDS, EDS):
        client.follow(url, LATE)
    world.node("late")
    world.pod("late-0", "late")
    assert client.read() == [(CDS, [LATE]), (EDS, [(LATE, 1)]), (LDS, [LATE]), (RDS, [LATE])]


def test_a_change_goes_only_to_its_subscribers_as_the_same_bytes(world):
    first, second, other = (Sotw(world) for _ in range(3))
    for each, name in ((first, WEB), (second, WEB), (other, DB)):
        each.follow(CDS)
        each.follow(EDS, name)
    world.pod("web-1", "web")
    assert first.read() == second.read() == [(EDS, [(WEB, 2)])]
    assert not other.woken
    held = [c.stream._exchanges[EDS].subscription.held[WEB] for c in (first, second)]
    assert held[0] is held[1]


def test_a_name_and_a_wildcard_give_it_once(client):
    assert client.send(CDS, "*", WEB, WEB) == [(CDS, [DB, WEB])]


def test_a_wildcard_gets_no_api_listener_route_or_assignment(client):
    assert [client.send(url) for url in (LDS, RDS, EDS)] == [[(url, [])] for url in (LDS, RDS, EDS)]


def test_an_empty_list_is_no_wildcard_once_a_name_was_given(sotw, world):
    sotw.follow(CDS, WEB)
    assert sotw.send(CDS) == []
    world.node("late")
    assert sotw.read() == []
    assert sotw.send(CDS, "*") == [(CDS, [DB, LATE, WEB])]


@pytest.mark.parametrize("namespaces", [["team", "other"], "team, other"])
def test_metadata_limits_a_wildcard_but_not_a_name(client, world, namespaces):
    world.node("api", namespace="team")
    node = {"id": "test", "metadata": {"rollcall.dev/namespaces": namespaces}}
    assert client.follow(CDS, node=node) == [(CDS, ["api.team.vn.cluster.local:8080"])]
    world.node("late")
    assert client.read() == []
    assert WEB in client.send(CDS, "*", WEB)[0][1]


def test_endpoints_follow_a_changed_cluster_although_they_are_the_same(client, world):
    client.follow(CDS, WEB)
    client.follow(EDS, WEB)
    world.node("web", listeners=[{"portMapping": {"port": 8080, "protocol": "grpc"}}])
    assert client.read() == [(CDS, [WEB]), (EDS, [(WEB, 1)])]


def test_endpoints_are_emptied_and_the_listener_goes_before_the_cluster(sotw, world):
    for url in (LDS, RDS, CDS, EDS):
        sotw.follow(url, WEB)
    world.catalog.drop_source("web")
    assert sotw.read() == [(EDS, [(WEB, 0)]), (LDS, []), (CDS, [])]


def test_a_cluster_stays_in_a_complete_response_until_its_endpoints_are_emptied(sotw, world):
    sotw.follow(CDS)
    sotw.follow(EDS, WEB)
    world.catalog.drop_source("web")
    world.node("late")
    assert sotw.read() == [(CDS, [DB, LATE, WEB]), (EDS, [(WEB, 0)])]
    assert sotw.ack(CDS) == [(CDS, [DB, LATE])]


def test_an_ack_can_name_more_and_only_those_are_sent(sotw):
    sotw.send(EDS, WEB)
    assert sotw.send(EDS, WEB, DB) == [(EDS, [(DB, 1)])]


def test_a_stale_nonce_is_not_answered_but_what_it_dropped_is_sent_again(sotw, world):
    sotw.follow(EDS, WEB, DB)
    stale = sotw.nonces[EDS]
    world.pod("web-1", "web")
    sotw.read()
    assert sotw.send(EDS, WEB, response_nonce=stale) == []
    assert sotw.send(EDS, WEB, DB, LATE, response_nonce=stale) == []
    assert sotw.ack(EDS) == [(EDS, [(DB, 1), (LATE, 0)])]


def test_a_reconnected_client_gets_everything_and_empty_endpoints_for_what_has_gone(sotw, world):
    sotw.follow(EDS, WEB, DB)
    world.catalog.drop_source("db")
    world.settle()
    version = sotw.stream.describe(resources=False)["types"][0]["version"]
    assert Sotw(world).send(EDS, WEB, DB, version_info=version) == [(EDS, [(DB, 0), (WEB, 1)])]


def test_a_slow_client_gets_only_the_latest_state(client, world):
    client.send(EDS, WEB)
    for number in range(1, 50):
        world.pod(f"web-{number}", "web")
        assert client.read() == []
    assert client.ack(EDS) == [(EDS, [(WEB, 50)])]


def test_a_change_that_is_undone_before_the_ack_is_never_sent(client, world):
    client.send(EDS, WEB)
    world.pod("web-1", "web")
    world.settle()
    world.catalog.drop_pod("web-1")
    world.settle()
    assert client.ack(EDS) == []


def test_delta_reports_a_missing_name_as_removed(delta):
    assert delta.send(EDS, WEB, LATE) == [(EDS, [(WEB, 1)], [LATE])]


def test_delta_empties_an_assignment_and_then_removes_it(delta, world):
    delta.follow(EDS, WEB)
    world.catalog.drop_source("web")
    assert delta.read() == [(EDS, [(WEB, 0)])]
    assert delta.ack(EDS) == [(EDS, [], [WEB])]
    assert delta.ack(EDS) == []


def test_delta_removes_an_assignment_that_was_empty_already(delta, world):
    world.catalog.drop_pod("web-0")
    delta.follow(EDS, WEB)
    world.catalog.drop_source("web")
    assert (delta.read() + delta.ack(EDS))[-1] == (EDS, [], [WEB])


def test_a_client_that_wants_nothing_need_not_answer(sotw):
    sotw.send(EDS)
    assert sotw.stream.silence() == 0


def test_a_port_that_is_given_twice_costs_no_cluster(client, world):
    client.follow(CDS, WEB)
    client.follow(EDS, WEB)
    world.node("web", listeners=[{"portMapping": {"port": port}} for port in (8080, 9090, 9090)])
    assert client.read() == []


def test_unknown_backends_replace_nothing_and_keep_no_new_client_waiting(client, world):
    world.node("late", podSelector={"matchLabels": {"not a key": "x"}})
    world.settle()
    held = (
        {"version_info": "1"}
        if type(client) is Sotw
        else {"initial_resource_versions": {LATE: "1"}}
    )
    assert client.follow(EDS, WEB, LATE, **held) == [(EDS, [(WEB, 1)])]
    assert type(client)(world).send(EDS, LATE) == [(EDS, [(LATE, 0)])]
    world.node("late")
    assert client.read() == [(EDS, [(LATE, 0)])]


def test_delta_applies_a_stale_request_and_sends_what_is_subscribed_again(delta):
    delta.send(EDS, WEB)
    assert delta.send(EDS, WEB, DB, drop=[LATE], response_nonce="old") == [
        (EDS, [(DB, 1), (WEB, 1)])
    ]


def test_delta_sends_nothing_for_a_dropped_name(delta, world):
    delta.follow(EDS, WEB)
    assert delta.send(EDS, drop=[WEB]) == []
    world.pod("web-1", "web")
    assert delta.read() == []


def test_delta_answers_a_wildcard_client_that_drops_a_name(delta):
    delta.follow(CDS)
    delta.follow(CDS, WEB, LATE)
    assert delta.send(CDS, drop=[WEB, LATE, DB]) == [(CDS, [WEB], [LATE])]


def test_delta_resumes_skipping_clusters_but_never_endpoints(delta, world):
    held = {}
    for url, names in ((CDS, ()), (EDS, (WEB, DB))):
        delta.send(url, *names)
        held[url] = {each.name: each.version for each in delta.last[0].resources}
    world.catalog.drop_source("db")
    world.settle()
    again = Incremental(world)
    assert again.send(CDS, initial_resource_versions=held[CDS]) == [(CDS, [], [DB])]
    assert again.send(EDS, WEB, DB, initial_resource_versions=held[EDS]) == [
        (EDS, [(DB, 0), (WEB, 1)])
    ]


def test_versions_agree_whatever_the_history(client):
    other = World()
    for name in ("db", "gone", "web"):
        other.pod(f"{name}-0", name, ip=client.world.ips.get(f"{name}-0"))
        other.node(name)
    elsewhere = type(client)(other)
    elsewhere.follow(CDS)
    other.catalog.drop_source("gone")
    elsewhere.read()
    client.follow(CDS)
    for each in (client, elsewhere):
        each.follow(EDS, WEB, DB)
    versions = [
        [
            (kind["version"], kind["resources"])
            for kind in c.stream.describe(resources=True)["types"]
        ]
        for c in (client, elsewhere)
    ]
    assert versions[0] == versions[1]


def test_an_unknown_type_gets_an_empty_answer(client):
    assert client.send("core/v1alpha1/MeshConfig") == [("core/v1alpha1/MeshConfig", [])]


@pytest.mark.parametrize(
    ("node", "istio"),
    [("sidecar~10.0.0.1~web-0.shop~shop.svc.cluster.local", "web-0.shop"), ("a~b", None)],
)
def test_an_istio_id_is_parsed_and_any_other_accepted(client, node, istio):
    client.send(CDS, node={"id": node})
    assert (client.stream.describe(resources=False)["istio"] or {}).get("workload") == istio


def test_names_are_limited_over_the_whole_stream(client):
    half = [str(number) for number in range(limits.MAX_NAMES // 2 + 1)]
    client.send(LDS, *half)
    with pytest.raises(limits.Refusal, match="may name 20000"):
        client.send(RDS, *half)


def test_a_closed_stream_leaves_nothing_behind(client, world):
    client.follow(CDS)
    client.follow(EDS, WEB, LATE)
    client.stream.close()
    assert [len(world.cache.of_type(url).readers) for url in (CDS, EDS)] == [0, 0]


@pytest.mark.parametrize("seed", range(20))
def test_a_client_that_follows_the_protocol_ends_with_the_truth(client, world, seed):
    """As Envoy does, it asks for the endpoints of each cluster that it holds. It is slow."""
    dice, held, inbox = random.Random(seed), {CDS: {}, EDS: {}}, []
    is_delta = client.variant is Delta

    def send(url, *names, **fields):
        client.send(url, *names, **fields)
        inbox.extend(client.last)

    def take(response):
        url, before = response.type_url, set(held[CDS])
        bodies = [unpacked(each.resource if is_delta else each) for each in response.resources]
        found = {getattr(b, "cluster_name", None) or b.name: shown(b) for b in bodies}
        held[url] = found if url == CDS and not is_delta else held[url] | found
        for name in response.removed_resources if is_delta else ():
            held[url].pop(name, None)
        held[EDS] = {name: each for name, each in held[EDS].items() if name in held[CDS]}
        nonces[url], now = response.nonce, set(held[CDS])
        if now != before and is_delta:
            send(EDS, *now - before, drop=before - now, response_nonce="")
        elif now != before:
            send(EDS, *now, response_nonce=nonces.get(EDS, ""))
        send(url, *(now if url == EDS and not is_delta else ()), response_nonce=response.nonce)

    nonces = {}
    send(CDS)
    for step in range(150):
        name = dice.choice(["web", "db", "late"])
        dice.choice(
            [
                lambda name=name: world.node(name),
                lambda name=name: world.catalog.drop_source(name),
                lambda name=name, step=step: world.pod(f"{name}-{step}", name),
                *[lambda: inbox and take(inbox.pop(0))] * 3,
            ]
        )()
        client.read()
        inbox.extend(client.last)
    while inbox:
        take(inbox.pop(0))

    truth = {
        f"{key.name}.shop.vn.cluster.local:8080": len(entry.members)
        for key, entry in world.catalog.entries.items()
    }
    assert (held[CDS].keys(), dict(held[EDS].values())) == (truth.keys(), truth)


def canary(world, **weights):
    backends = [
        routes.backend(name, 8080, weight, "VirtualNode") for name, weight in weights.items()
    ]
    world.route(routes.http_route([{"backendRefs": backends}], routes.parent("web", "VirtualNode")))


def test_a_change_of_weights_sends_only_its_routes_and_a_pod_s_sends_none(client, world):
    canary(world, web=100, db=0)
    world.settle()
    client.follow(CDS)
    client.follow(EDS, WEB, DB)
    client.follow(LDS, WEB, DB)
    client.follow(RDS, WEB, DB, "outbound")
    canary(world, web=50, db=50)
    assert client.read() == [(RDS, ["outbound", WEB])]
    client.ack(RDS)
    world.pod("db-1", "db")
    assert client.read() == [(EDS, [(DB, 2)])]
    world.node("late")
    assert [url for url, *_ in client.read() + client.ack(CDS)] == [CDS]


def test_envoy_gets_a_route_only_once_it_can_use_the_cluster_and_loses_it_first(client, world):
    client.follow(CDS)
    client.follow(RDS, "outbound")
    world.node("late")
    canary(world, late=1)
    assert [url for url, *_ in client.read()] == [CDS]
    assert client.follow(EDS, LATE)[0][0] == EDS
    assert client.ack(CDS) == [(RDS, ["outbound"])]
    client.ack(RDS)
    world.catalog.drop_source("late")
    canary(world, db=1)
    assert [url for url, *_ in client.read()][:3] == [EDS, RDS, CDS]


def test_a_client_that_comes_back_also_gets_clusters_before_routes(sotw):
    sotw.send(CDS, version_info="old")
    assert sotw.send(RDS, "outbound", version_info="old") == []
    assert sotw.ack(CDS) == [(RDS, ["outbound"])]


def test_a_new_client_s_routes_wait_for_nothing(client):
    client.send(CDS)
    assert client.send(RDS, WEB) == [(RDS, [WEB])]


def test_a_client_of_one_namespace_gets_its_routes_and_the_clusters_they_lead_to(sotw, world):
    world.node("bank", namespace="bank")
    world.settle()
    node = {"id": "test", "metadata": {"rollcall.dev/namespaces": "shop"}}
    sotw.follow(CDS, node=node)
    sotw.send(RDS, "outbound")
    sotw.ack(RDS)
    theirs = routes.http_route([], routes.parent("bank", "VirtualNode"), name="bank")
    bank = "bank.bank.vn.cluster.local:8080"
    world.route(theirs, namespace="bank")
    assert sotw.read() == []

    elsewhere = routes.backend("bank", 8080, 1, "VirtualNode") | {"namespace": "bank"}
    world.route(
        routes.http_route([{"backendRefs": [elsewhere]}], routes.parent("web", "VirtualNode"))
    )
    assert sotw.read() == [(CDS, [bank, DB, WEB])]
    assert sotw.ack(CDS) == [(RDS, ["outbound"])]
    hosts = unpacked(sotw.last[0].resources[0]).virtual_hosts
    assert [each.name for each in hosts] == ["all", bank, WEB]
