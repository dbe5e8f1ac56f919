"""What the diagnostic commands make of a catalog, with no cluster and no AWS."""

import json

import pytest

from rollcall.clients.installation import Installation
from rollcall.clients.kube import KubeError
from rollcall.diagnose import names
from rollcall.diagnose.advice import advice
from rollcall.diagnose.checks import waiting_pods
from rollcall.diagnose.cloudmap import uncompared
from rollcall.diagnose.listings import Listing, describe_listing
from rollcall.diagnose.overview import overview
from rollcall.diagnose.pods import near_miss
from rollcall.diagnose.replicas import Answer
from rollcall.diagnose.served import Served, merge_answers
from rollcall.diagnose.subjects import PodName, SourceName, parse_subject
from rollcall.diagnose.survey import Operator, Survey, refusal
from rollcall.model.aws import Service
from rollcall.model.bodies import ENDPOINT_SLICE
from rollcall.model.cloudmap import Target
from rollcall.model.imports import parse_import
from rollcall.model.pods import GATE
from rollcall.model.problems import RollcallError
from rollcall.model.selectors import parse_selector
from rollcall.model.slices import MANAGED_BY, MANAGER, SERVICE_NAME, parse_slice
from rollcall.model.sources import SourceKey, parse_stored
from rollcall.publish.cloudmap.ownership import identify
from rollcall.serve.names import describe_names
from tests.harness import records
from tests.harness.world import World

HERE = Installation("uid", "here", "home")
WEB = SourceKey("virtualnode", "shop", "web")
ARN = "arn:aws:servicediscovery:us-east-1:1:namespace/ns-1"


def survey_of(world, **fields):
    operator = Operator(None, world.settings, HERE, None, hidden="You may not list leases.")
    return Survey(None, operator, world.catalog, None, world.slices, **fields)


def add_gated_pod(world, name, app, *, containers_ready=True):
    conditions = [
        records.condition("ContainersReady", containers_ready, at=1000),
        records.condition("Ready", False, reason="ReadinessGatesNotReady"),
    ]
    world.pod(name, app, conditions=conditions, readinessGates=[{"conditionType": GATE}])


def an_import(**spec):
    spec = {"namespaceName": "shop.internal", "serviceName": "web", **spec}
    body = records.served({"metadata": {"name": "ecs"}, "spec": spec})
    return parse_import(body), parse_stored(body)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("web-0", PodName("web-0")),
        ("pod/web-0", PodName("web-0")),
        ("VirtualNode/web", SourceName("virtualnode", "web")),
        ("virtualnode.rollcall.dev/web", SourceName("virtualnode", "web")),
        ("virtualnode.appmesh.k8s.aws/web", SourceName("appmesh-virtualnode", "web")),
        ("svc/web", SourceName("service", "web")),
        ("cloudmapimports/ecs", SourceName("cloudmapimport", "ecs")),
        ("clusterset/web", SourceName("clusterset", "web")),
        ("shop.internal/web", Target("shop.internal", "web")),
        (f"{ARN}/web", Target(ARN, "web")),
    ],
)
def test_a_name_stands_for_a_pod_a_source_or_a_service(text, meant):
    found = parse_subject(text)
    assert (type(found), found) == (type(meant), meant)


@pytest.mark.parametrize("text", ["", "/", "/web", "service/", "virtualnode/shop/web", ARN])
def test_a_name_with_too_many_or_too_few_parts_is_refused(text):
    with pytest.raises(ValueError, match="KIND/NAME"):
        parse_subject(text)


@pytest.mark.parametrize(
    ("wanted", "has", "is_typo"),
    [
        ({"app": "wbe"}, "app=web", True),
        ({"app": "db"}, "app=web", False),
        ({"app": "web", "verison": "v1"}, "version=v1", True),
        ({"app": "web", "tier": "v1"}, None, False),
    ],
)
def test_a_near_miss_names_the_label_whether_its_key_or_its_value_is_wrong(wanted, has, is_typo):
    miss = near_miss(parse_selector({"matchLabels": wanted}), {"app": "web", "version": "v1"})
    assert (miss.has, miss.is_likely_typo) == (has, is_typo)


def test_a_gated_pod_is_not_ready_and_is_listed_even_if_nothing_selects_it():
    world = World()
    world.node("web")
    world.pod("ready", "web")
    add_gated_pod(world, "gated", "web")
    add_gated_pod(world, "orphan", "db")
    add_gated_pod(world, "starting", "web", containers_ready=False)

    found = overview(survey_of(world))

    [source] = found["sources"]
    assert (source["readyPods"], source["notReadyPods"]) == (["ready"], ["gated", "starting"])
    assert [each["name"] for each in found["gatedPods"]] == ["gated", "orphan"]
    assert [waiting_pods(world.catalog, now)[0] for now in (1010, 1200)] == ["warning", "failed"]
    assert waiting_pods(World().catalog, 1200)[0] == "ok"


def test_a_condition_about_an_earlier_generation_is_not_taken_for_the_present():
    world = World()
    source, stored = records.virtual_node()
    synced = records.condition("CloudMapSynced", True, reason="Synced") | {"message": ""}

    def reason(observed):
        status = {"observedGeneration": observed, "conditions": [synced]}
        world.catalog.put_source(source, stored._replace(status=status))
        return overview(survey_of(world))["sources"][0]["outputs"]["cloudMap"]["reason"]

    assert [reason(0), reason(1)] == ["Pending", "Synced"]


def test_outside_endpoints_are_counted_once_each_or_said_to_be_unknown():
    world = World()
    world.service("front", selector=None, annotations={"backends": "cloudmapimport/ecs"})
    labels = {SERVICE_NAME: "front", MANAGED_BY: MANAGER}
    pod = {"addresses": ["10.0.0.9"], "targetRef": {"kind": "Pod", "name": "web-0"}}
    for family, ips, more in (("IPv4", ["10.0.0.1", "10.0.0.2"], [pod]), ("IPv6", ["fd::1"], [])):
        body = {"metadata": {"name": family, "labels": labels}, "addressType": family}
        body["endpoints"] = [*({"addresses": [ip]} for ip in ips), *more]
        world.slices.put(parse_slice(records.served(body)))

    def count(**fields):
        return overview(survey_of(world, **fields))["sources"][0]["outsideEndpoints"]

    assert (count(), count(forbidden={ENDPOINT_SLICE: "No."})) == (2, None)


def test_diff_names_the_sources_whose_wishes_it_does_not_compare():
    world = World(cloud_map_allow=["shop=shop.internal/web"])
    world.node("web")
    world.node("forbidden", {"serviceName": "other"})
    world.service("invalid", annotations={"cloud-map": "a/b/c"})
    world.service("unconcerned", annotations={"export": "maybe"})

    left_out = [each.subject for each in uncompared(survey_of(world))]

    assert left_out == ["service/shop/invalid", "virtualnode/shop/forbidden"]


def test_only_a_refusal_is_done_without():
    message = 'nodes is forbidden: User "a" cannot list resource "nodes" in API group ""'
    assert refusal(KubeError(403, message)) == "You may not list nodes."
    with pytest.raises(KubeError):
        refusal(KubeError(503, "The server is away."))


async def test_a_source_s_advice_follows_from_its_pods():
    world = World()
    world.node("web")
    world.pod("other", "db")

    async def first_advice():
        return (await names.explain(survey_of(world), WEB))["advice"][0]

    assert "selects no pod" in await first_advice()
    world.pod("web-0", "web", ready=False)
    assert (await first_advice()).endswith("kubectl -n shop describe pod web-0")
    add_gated_pod(world, "web-0", "web")
    assert (await first_advice()).startswith("The readiness gate holds back web-0.")
    assert (await names.explain(survey_of(world), WEB))["sources"][0]["nearMisses"] == []


async def test_a_misspelt_name_gets_the_nearest_one():
    world = World()
    world.node("web", {"serviceName": "wbe"})
    survey = survey_of(world)

    found = await names.explain(survey, Target("shop.internal", "web"))

    assert found["advice"][0].endswith("Did you mean shop.internal/wbe?")
    with pytest.raises(RollcallError, match=r"Did you mean virtualnode/web\?\nNot checked"):
        names.find_source(survey, SourceName("virtualnode", "wbe"))


def listing_of(instances, **fields):
    target, service = Target("shop.internal", "web"), Service("id", "arn", "web", frozenset(), True)
    observed = {i: identify(attributes, HERE) for i, attributes in instances.items()}
    return Listing(target, {target}, service, observed, **fields)


def test_each_instance_has_an_owner_and_a_protected_one_gets_advice():
    def marks(uid, cluster):
        return {"rollcall.dev/cluster-uid": uid, "rollcall.dev/owner": f"{cluster}/{WEB}"}

    instances = {"1": marks("uid", "here"), "2": marks("uid", "here"), "3": marks("x", "west")}
    found = describe_listing(listing_of(instances | {"4": {}}, protected={"2"}), [], ())

    assert [(each["owner"], each["cluster"]) for each in found["instances"]] == [
        ("ours", "here"),
        ("protected", "here"),
        ("otherCluster", "west"),
        ("foreign", None),
    ]
    [line] = advice(
        {"sources": [], "routes": [], "multicluster": [], "cloudMap": [found]}, stopped=False
    )
    assert line.startswith("Protection keeps 1 instance in shop.internal/web.")
    assert line.endswith("rollcall release virtualnode/web -n shop")


def test_an_import_says_why_it_leaves_each_instance_out():
    live = {"AWS_INSTANCE_IPV4": "10.0.0.1", "stage": "live"}
    instances = {"a": live, "b": live | {"stage": "old"}, "c": live, "d": {"stage": "live"}}
    source, _ = an_import(attributes=[{"key": "stage", "value": "live"}])

    found = describe_listing(listing_of(instances, health={"c": False}), [source], ())

    assert [each["notImported"].get("cloudmapimport/ecs") for each in found["instances"]] == [
        None,
        "it lacks stage=live",
        "it is unhealthy",
        "it has no usable address",
    ]


def answer_of(world, replica, *keys):
    world.settle()
    report = describe_names(world.snapshots, world.state, {"sources": ",".join(map(str, keys))})
    return Answer(replica, json.loads(json.dumps(report)))


def test_a_replica_counts_every_source_behind_a_name_and_admits_what_it_does_not_know():
    world = World(dns_listen=":53")
    for name in ("web", "canary"):
        world.node(name, {"namespaceName": "apps.internal"})
        world.pod(f"{name}-0", name)
    world.service("web")
    world.catalog.put_source(*an_import())
    keys = WEB, "service/shop/web", "cloudmapimport/shop/ecs", "nonsense"

    served = merge_answers([answer_of(world, "a", *keys)], world.settings)

    assert [each[1:] for each in served if each.output == "DNS"] == [
        ("ecs.shop.import.cluster.local", None, "the replica does not know all its endpoints"),
        ("web.apps.internal", 2, ""),
        ("web.shop.svc.cluster.local", 1, "the cluster IP 10.96.0.1"),
        ("web.shop.vn.cluster.local", 1, ""),
    ]
    assert Served("xDS", "web.shop.svc.cluster.local:80", 1) in served


def test_replicas_that_differ_are_named():
    world = World()
    world.node("web")
    behind = answer_of(world, "a", WEB)
    world.pod("web-0", "web")

    served = merge_answers([behind, answer_of(world, "b", WEB)], world.settings)

    assert [each[2:] for each in served] == [(0, "only on a"), (1, "only on b")]
