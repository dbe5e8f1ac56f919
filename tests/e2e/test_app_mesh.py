"""Taking over from the App Mesh controller, under the IAM policy that it ran with."""

import contextlib
import json
import re
import shlex

import pytest
import yaml

from rollcall.model.bodies import (
    APP_MESH_NODE,
    LEASE,
    POD,
    SERVICE,
    VIRTUAL_ROUTER,
    VIRTUAL_SERVICE,
    conditions_of,
    is_true,
)
from rollcall.model.pods import GATE as OUR_GATE
from rollcall.sandbox.sandbox import running_sandbox
from tests.harness.appmesh import (
    CLOUD_MAP_FINALIZER,
    CONTROLLER_LEASE,
    FINALIZERS,
    Legacy,
    install_crds,
)
from tests.harness.cluster import Cluster
from tests.harness.operator import Operator
from tests.harness.space import Space
from tests.harness.users import User
from tests.harness.waiting import eventually

GATE = "conditions.appmesh.k8s.aws/aws-cloudmap-healthy"


@pytest.fixture(scope="module", autouse=True)
def _crds(cluster, _operator):
    install_crds(cluster)
    yield
    _operator.stop()
    cluster.install()


@pytest.fixture
def legacy(space, any_operator):
    for operation in ("ListOperations", "UpdateService", "GetNamespace"):
        space.emulator.fault("deny", operation=operation)
    with contextlib.closing(Legacy(space)) as legacy:
        yield legacy


@pytest.fixture
def operator(any_operator):
    any_operator.ensure("--app-mesh")
    return any_operator


def test_taking_over_a_correct_registry_writes_nothing_and_only_once_the_controller_stops(
    space, legacy, operator
):
    legacy.hold_lease(600)
    eventually(lambda: "holds its Lease" in operator.log())
    source = legacy.virtual_node()
    active = {
        "conditions": [{"type": "VirtualNodeActive", "status": "True"}],
        "virtualNodeARN": "arn",
    }
    untouched = space.api.patch(APP_MESH_NODE.path(space.name, "web/status"), {"status": active})
    space.create_service(CreatorRequestId=source["metadata"]["uid"])
    full = {"app": "web"} | {f"label-{number}": "x" for number in range(22)}  # all 30 attributes
    ips = [
        legacy.registered_pod("full", full),
        legacy.registered_pod("dual", sandbox={"ips": "IPv4,IPv6"}),
        legacy.registered_pod(
            "gated",
            readinessGates=[{"conditionType": gate} for gate in (GATE, "example.com/other")],
        ),
    ]
    writes = space.writes()
    operator.wait_a_while(0)
    assert space.get(APP_MESH_NODE, "web") == untouched
    assert GATE not in conditions_of(space.get(POD, "gated"))

    legacy.hold_lease(1)

    assert "3 instances" in legacy.wait_for("LabelsDropped")
    eventually(lambda: conditions_of(space.get(POD, "gated")).get(GATE, {}).get("status"), "True")
    assert space.writes() == writes
    status = space.get(APP_MESH_NODE, "web")["status"]
    assert [each["type"] for each in status["conditions"]] == [
        "VirtualNodeActive",
        "CloudMapSynced",
        "Ready",
        "Available",
    ]

    legacy.hold_lease(600)
    assert "Paused" in space.cluster.rollcall("status", "-n", space.name).stdout
    compared = space.cluster.rollcall("diff", "-n", space.name)
    assert (compared.returncode, "web. It is paused." in compared.stdout) == (2, True)
    # A team cannot see the Mesh, which does not make it missing.
    seen = User(space, "viewer").bind("view").json("status")
    assert [(each["name"], each["problem"]) for each in seen["sources"]] == [("web", None)]
    legacy.hold_lease(1)
    eventually(lambda: "Paused" not in space.cluster.rollcall("status", "-n", space.name).stdout)

    # An adopted instance is ours, even if its pod goes while we are down.
    eventually(lambda: sorted(space.records()[0].get("adopted", ())), sorted(ips))
    operator.stop()
    space.kill("dual")
    legacy.delete_mesh()
    operator.start("--app-mesh")
    space.wait_for_instances(ips[0], ips[2])
    assert space.writes()[len(writes) :] == [("DeregisterInstance", ips[1])]
    legacy.wait_for("MeshNotFound")

    # Both finalizers go, and so does the service that the controller made for it.
    space.delete(APP_MESH_NODE, "web")
    eventually(lambda: space.get(APP_MESH_NODE, "web"), None)
    eventually(space.services, {})
    assert "optional permission" in operator.log()


def test_a_silent_lease_watch_is_not_the_controller_stopping_and_our_gate_is_not_its(
    space, legacy, any_operator, proxy
):
    def renewing():
        legacy.hold_lease(3)

    any_operator.restart("--app-mesh", KUBECONFIG=proxy.kubeconfig)
    eventually(lambda: renewing() or "holds its Lease" in any_operator.log())
    proxy.muted.add("leases")
    legacy.virtual_node()

    space.virtual_node("native")
    space.pod("web-0", readinessGates=[{"conditionType": each} for each in (GATE, OUR_GATE)])
    eventually(
        lambda: (
            renewing() or any_operator.metric("rollcall_watch_listings_total", kind="Lease") >= 2
        )
    )

    eventually(lambda: renewing() or is_true(conditions_of(space.get(POD, "web-0")).get(OUR_GATE)))
    assert GATE not in conditions_of(space.get(POD, "web-0"))
    assert "has stopped" not in any_operator.log()


def test_a_lagging_read_does_not_disown_an_instance_that_has_just_been_marked(
    space, legacy, any_operator
):
    any_operator.ensure("--app-mesh", "--cloud-map-settle-time=5s")
    space.create_service()
    legacy.registered_pod("web-0")
    legacy.virtual_node()
    legacy.wait_for("Synced")
    space.emulator.tune(read_lag=3)
    space.virtual_node()
    space.wait_for("Synced")

    space.kill("web-0")

    eventually(lambda: space.calls("DeregisterInstance"))
    assert "InstanceClash" not in space.events()


def test_a_forbidden_source_keeps_its_finalizers_and_loses_only_its_dead_pods(
    space, legacy, any_operator
):
    any_operator.ensure("--app-mesh", "--app-mesh-only-cluster", "--cloud-map-allow=other=other/*")
    space.create_service()
    legacy.registered_pod("dying")
    legacy.register("198.19.6.4", "another-clusters")
    legacy.virtual_node()
    legacy.wait_for("Forbidden")
    eventually(lambda: any("adopted" in record for record in space.records()))

    space.kill("dying")

    space.wait_for_instances("198.19.6.4")
    assert space.get(APP_MESH_NODE, "web")["metadata"]["finalizers"] == FINALIZERS


def test_a_new_instance_is_the_controllers_plus_our_marks(space, legacy, operator, cluster):
    space.create_service()
    expected = legacy.register("198.19.6.1", "web-0")
    space.deregister("198.19.6.1")
    space.pod("web-0", sandbox={"ips": "198.19.6.1"})

    legacy.virtual_node(finalizers=[])

    legacy.wait_for("Synced")
    marks = {
        "rollcall.dev/cluster-uid": cluster.uid,
        "rollcall.dev/owner": f"test/appmesh-virtualnode/{space.name}/web",
    }
    assert space.instances() == {"198.19.6.1": expected | marks}
    assert space.get(APP_MESH_NODE, "web")["metadata"]["finalizers"] == [CLOUD_MAP_FINALIZER]


def test_migrating_hands_each_instance_over_with_no_moment_of_absence(
    space, legacy, operator, cluster
):
    space.create_service()
    ips = [legacy.registered_pod(f"web-{number}") for number in range(3)]
    legacy.virtual_node(
        backends=[{"virtualService": {}}], serviceDiscovery=None, podSelector=None, name="client"
    )
    legacy.virtual_node()
    legacy.wait_for("Synced")
    before = space.instances()

    migrated = cluster.rollcall("migrate", "-n", space.name)
    space.kubectl("apply", "-f", "-", stdin=migrated.stdout)
    space.kubectl("wait", "--for=condition=Ready", "rvn", "--all")
    space.kubectl("delete", "virtualnodes.appmesh.k8s.aws", "--all", "--timeout=30s")

    assert migrated.stderr == f"VirtualNode {space.name}/client: no equivalent for spec.backends.\n"
    assert len(list(yaml.safe_load_all(migrated.stdout))) == 2
    assert not space.calls("DeregisterInstance")
    for ip in ips:
        assert space.instances()[ip].items() > before[ip].items()
        assert space.instances()[ip]["rollcall.dev/owner"] == f"test/virtualnode/{space.name}/web"


def test_a_virtual_node_deleted_before_the_takeover_is_cleaned_up(space, legacy, any_operator):
    any_operator.ensure()
    space.create_service()
    legacy.registered_pod("web-0")
    legacy.virtual_node()
    space.delete(APP_MESH_NODE, "web")

    any_operator.restart("--app-mesh")

    eventually(lambda: space.get(APP_MESH_NODE, "web"), None)
    assert space.instances() == {}


def test_sources_restored_from_a_backup_lose_no_instance_nor_does_turning_app_mesh_off(
    space, legacy, operator
):
    def create_sources():
        legacy.virtual_node(meshRef={"name": space.name, "uid": "from-the-backup"})
        space.virtual_node("native")

    space.create_service()
    legacy.registered_pod("adopted")
    create_sources()
    space.pod("marked")
    eventually(lambda: [len(space.instances(name)) for name in ("web", "native")], [2, 2])
    writes = space.writes()

    operator.restart()
    space.wait_for_listings(4)
    operator.stop()
    legacy.force_delete()
    legacy.delete_mesh()
    space.force_delete("native")
    space.cluster.delete_records()
    legacy.create_mesh()
    create_sources()
    operator.start("--app-mesh")

    legacy.wait_for("Synced")
    space.wait_for("Synced", "native")
    assert space.writes() == writes


def test_an_instance_that_matches_no_pod_is_reported_and_removed_only_under_the_flag(
    space, legacy, operator
):
    space.create_service()
    ours = legacy.registered_pod("web-0")
    legacy.register("198.19.6.2", "gone")
    space.register("198.19.6.3", task="ecs")
    legacy.virtual_node()

    assert "198.19.6.2" in legacy.wait_for("UnclaimedInstances")
    assert len(space.instances()) == 3
    operator.restart("--app-mesh", "--app-mesh-only-cluster")

    space.wait_for_instances(ours, "198.19.6.3")


def test_two_clusters_share_a_service_and_never_delete_each_others_instances(
    space, legacy, operator, tmp_path
):
    with running_sandbox(tmp_path, print) as sandbox:
        second = Cluster(sandbox)
        install_crds(second)
        twin = Space(second, twin=space)
        both = {"here": (space, legacy), "there": (twin, Legacy(twin))}
        space.create_service()
        ips = {"here": ["198.19.7.1", "198.19.7.2"], "there": ["198.19.7.3", "198.19.7.4"]}
        for where, (_, mesh) in both.items():
            mesh.registered_pod("web-0", sandbox={"ips": ips[where][0]})
        Operator(second, "operator").start(
            "--app-mesh", AWS_ENDPOINT_URL_SERVICEDISCOVERY=space.emulator.url
        )
        for where, (place, mesh) in both.items():
            place.pod("web-1", sandbox={"ips": ips[where][1]})
            mesh.virtual_node()
            place.virtual_node("native")
        for service in ("web", "native"):
            space.wait_for_instances(*ips["here"], *ips["there"], service=service)

        space.kubectl("delete", "virtualnodes.appmesh.k8s.aws,rvn", "--all", "--timeout=30s")

        for service in ("web", "native"):
            assert set(space.instances(service)) == set(ips["there"])
        assert {call["instance"] for call in space.calls("DeregisterInstance")} == set(ips["here"])


def test_a_dry_run_beside_the_controller_counts_changes_and_writes_nothing(
    space, legacy, any_operator, proxy
):
    any_operator.stop()
    legacy.hold_lease(600)
    space.create_service()
    legacy.registered_pod("correct")
    legacy.registered_pod("unready", sandbox={"unready": "true"})
    missing = space.pod("missing", readinessGates=[{"conditionType": GATE}])
    legacy.virtual_node()
    space.virtual_node("new", labels={"app": "none"})
    space.service({"backends": "virtualnode/new"}, selector=None)
    journal = space.emulator.journal()

    any_operator.start("--app-mesh", "--dry-run", KUBECONFIG=proxy.kubeconfig)

    for expected in (
        f"RegisterInstance {missing} in {space.name}/web",
        "DeregisterInstance",
        f"CreateService {space.name}/new",
        "POST endpointslices",
        "PUT localinstances/status",
    ):
        eventually(lambda expected=expected: f"Dry run: would {expected}" in any_operator.log())
    space.wait_for_listings(2)
    assert any_operator.metric("rollcall_dry_run_changes_total", operation="RegisterInstance") == 1
    assert {method for method, _ in proxy.requests} == {"GET"}
    assert all(
        call["operation"].startswith(("Get", "List"))
        for call in space.emulator.journal()[len(journal) :]
    )


def test_a_placeholder_service_is_found_and_the_printed_command_makes_it_work(
    space, legacy, operator, cluster
):
    def addresses():
        slices = space.slices("colorapp")
        return {each["addresses"][0] for one in slices for each in one["endpoints"] or ()}

    legacy.hold_lease(600)
    ips = {space.pod(colour, {"app": colour}) for colour in ("blue", "red")}
    for colour in ("blue", "red", "idle"):
        legacy.virtual_node(colour, podSelector={"matchLabels": {"app": colour}})
    weights = {"blue": 9, "red": 1, "idle": 0}
    targets = [{"virtualNodeRef": {"name": name}, "weight": w} for name, w in weights.items()]
    routes = [{"name": "all", "httpRoute": {"action": {"weightedTargets": targets}}}]
    metadata = {"name": "colorapp", "finalizers": FINALIZERS[1:]}
    space.create(VIRTUAL_ROUTER, VIRTUAL_ROUTER.body(metadata, spec={"routes": routes}))
    provider = {"virtualRouter": {"virtualRouterRef": {"name": "colorapp"}}}
    space.create(VIRTUAL_SERVICE, VIRTUAL_SERVICE.body(metadata, spec={"provider": provider}))
    space.service({}, "colorapp", selector=None)
    spec = {"awsName": f"absent.{space.name}.svc.cluster.local", "provider": provider}
    space.create(VIRTUAL_SERVICE, VIRTUAL_SERVICE.body({"name": "absent"}, spec=spec))

    [command] = re.findall("Run: (.*)", cluster.rollcall("migrate", "-n", space.name).stderr)
    assert command.endswith("backends=appmesh-virtualnode/blue,appmesh-virtualnode/red")
    assert command in cluster.rollcall("doctor", "-n", space.name, "-ojson").stdout
    cluster.kubectl(*shlex.split(command)[1:])

    eventually(addresses, ips)  # while the controller is still in charge
    space.wait_for("Synced", "colorapp", of=SERVICE, kind="RollcallReady")
    space.delete(LEASE, CONTROLLER_LEASE)
    shown = cluster.rollcall("doctor", "-n", space.name, "-ojson").stdout
    assert "No VirtualService has a Service that leads nowhere" in shown
    assert all(f"{kind}/{space.name}/colorapp" in shown for kind in ("Service", "VirtualRouter"))

    migrated = cluster.rollcall("migrate", "-n", space.name)
    space.kubectl("apply", "-f", "-", stdin=migrated.stdout)
    [command] = re.findall("kubectl (.*)", migrated.stderr)
    cluster.kubectl(*shlex.split(command))
    space.kubectl("delete", "virtualnodes.appmesh.k8s.aws", "--all", "--timeout=30s")
    ips.add(space.pod("blue-2", {"app": "blue"}))
    eventually(addresses, ips)


def test_while_paused_the_tools_advise_the_gate_that_both_controllers_open(
    space, legacy, operator, cluster
):
    legacy.hold_lease(600)
    legacy.virtual_node()
    space.pod("ungated")
    space.pod("wrongly-gated", readinessGates=[{"conditionType": OUR_GATE}])

    found = json.loads(cluster.rollcall("doctor", "-n", space.name, "-ojson").stdout)

    advice = {each["check"]: each["message"] for each in found}
    assert (GATE in advice["Readiness gates"], OUR_GATE in advice["Readiness gates"]) == (
        True,
        False,
    )
    assert f"Use {GATE} instead" in advice["Waiting pods"]
    for name in ("ungated", "appmesh-virtualnode/web"):
        assert (
            "controller is in charge" in cluster.rollcall("explain", name, "-n", space.name).stdout
        )


def test_an_unclaimed_instance_is_still_reported_and_swept_after_migrating(
    space, legacy, any_operator, cluster
):
    space.create_service()
    ip = legacy.registered_pod("web-0")
    legacy.register("198.19.40.1", "long-gone")
    legacy.virtual_node()
    any_operator.restart("--app-mesh", "--dry-run")
    eventually(
        lambda: re.search("would report UnclaimedInstances.*198.19.40.1", any_operator.log())
    )
    any_operator.restart("--app-mesh")

    space.kubectl("apply", "-f", "-", stdin=cluster.rollcall("migrate", "-n", space.name).stdout)
    space.wait_for("UnclaimedInstances")
    space.delete(APP_MESH_NODE, "web")
    eventually(lambda: space.get(APP_MESH_NODE, "web"), None)

    any_operator.restart()
    assert "198.19.40.1" in space.wait_for("UnclaimedInstances")
    assert re.search("unclaimed +198.19.40.1", cluster.rollcall("diff", "-n", space.name).stdout)
    assert "198.19.40.1" in cluster.rollcall("doctor", "-n", space.name).stdout
    any_operator.restart("--app-mesh-only-cluster")
    space.wait_for_instances(ip)


def test_a_hand_written_port_is_kept_in_place_and_by_migrate(space, legacy, operator, cluster):
    ip = space.pod("web-0")
    attributes = [{"key": "AWS_INSTANCE_PORT", "value": "9000"}]
    target = {"namespaceName": space.name, "serviceName": "web", "attributes": attributes}
    legacy.virtual_node(listeners=None, serviceDiscovery={"awsCloudMap": target})

    assert space.wait_for_instances(ip)[ip]["AWS_INSTANCE_PORT"] == "9000"
    converted = cluster.rollcall("migrate", "-n", space.name)
    assert yaml.safe_load(converted.stdout)["spec"]["listeners"][0]["portMapping"]["port"] == 9000
    assert "AWS_INSTANCE_PORT" not in converted.stderr
