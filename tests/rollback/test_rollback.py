"""The last release's own code and chart, from git history, taking turns with today's."""

import json
import subprocess
import sys

import pytest

from rollcall.model.bodies import ENDPOINT_SLICE, SERVICE_EXPORT, SERVICE_IMPORT
from rollcall.sandbox.sandbox import running_sandbox
from rollcall.sandbox.stand_ins import multicluster_crds
from tests.harness import bodies
from tests.harness.appmesh import install_crds
from tests.harness.cluster import CHART, ROOT, Cluster
from tests.harness.operator import Operator
from tests.harness.peers import two_sides
from tests.harness.space import Space
from tests.harness.waiting import eventually
from tests.release import names, state
from tests.release.running import COLLECTIONS, SOURCES, objects, running

RELEASE = "3fedea8"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"This needs the commit {RELEASE}: run git fetch --unshallow."
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture
def old_program(release):
    return "env", f"PYTHONPATH={release / 'operator'}", sys.executable, "-m", "rollcall"


@pytest.fixture
def cluster(tmp_path):
    with running_sandbox(tmp_path, print) as sandbox:
        cluster = Cluster(sandbox)
        install_crds(cluster)
        cluster.emulator.tune()
        yield cluster


def use_chart(cluster, chart):
    cluster.helm("upgrade", "rollcall", str(chart), "--set=cloudMap.allow={*},appMesh.enabled=true")


def published(cluster):
    """This changes with any write to Cloud Map or to a slice."""
    return state.writes(cluster), objects(cluster, "endpointslice")


def services(cluster):
    return state.services(state.cloud_map(cluster.emulator))


def in_format_1(cluster):
    records = map(json.loads, state.records(cluster).values())
    return sorted(r.get("source") or r["serviceName"] for r in records if r["version"] == 1)


def annotate(cluster, name, annotations):
    patch = {"metadata": {"annotations": bodies.ours(annotations)}}
    cluster.api.patch(f"{COLLECTIONS['service']}/{name}", patch)


def test_the_release_disturbs_nothing_after_a_rollback_and_the_next_upgrade_catches_up(
    cluster, release, old_program
):
    state.restore(cluster)
    with running(cluster) as today:
        # Without a record of what this key used to say, the release would drop the attributes.
        annotate(cluster, "api", {"cloud-map-attributes": None, "cloud-map-atributes": "a=b"})
        eventually(lambda: in_format_1(cluster), ["heir", "service/shop/api", "service/shop/typo"])
        today.wait_until_settled(services(cluster))
    before = published(cluster)

    use_chart(cluster, release / "charts/rollcall")
    with running(cluster, old_program) as old:
        old.wait_until_settled(services(cluster))
        assert published(cluster) == before
        missing = names.missing("served", names.served(old))
        assert [each for each in missing if not each.startswith("conditions: service/api ")] == []

        ip = "198.19.1.1"
        cluster.api.delete(f"{COLLECTIONS['pod']}/web-0", gracePeriodSeconds=0)
        eventually(lambda: [n for n, s in services(cluster).items() if ip in s["Instances"]], [])
        new = bodies.virtual_node(
            "meanwhile", {"namespaceName": "shop", "serviceName": "meanwhile"}
        )
        cluster.api.create(COLLECTIONS["virtualnode"], new)
        eventually(lambda: state.instances(cluster).get("shop/meanwhile"))
        old.wait_until_settled(services(cluster))
    before = published(cluster)

    use_chart(cluster, CHART)
    with running(cluster) as today:
        today.wait_until_settled(services(cluster))
        assert published(cluster) == before
        assert in_format_1(cluster) == ["heir", "service/shop/api", "service/shop/typo"]

        for kind in SOURCES:
            cluster.api.delete(COLLECTIONS[kind])
        eventually(lambda: state.service_names(cluster), set(state.KEPT))
        eventually(lambda: state.instances(cluster), state.KEPT)
        eventually(lambda: in_format_1(cluster), [])


def test_the_lease_can_pass_back_and_forth_in_a_rolling_upgrade(cluster, old_program):
    state.restore(cluster)
    before = published(cluster)
    flags = "--app-mesh", "--cloud-map-resync=2s", "--peer=west=127.0.0.1:1", "--peer-lease=1h"
    flags += ("--peer-cidr=west=198.19.9.0/24",)
    old, new = Operator(cluster, "old"), Operator(cluster, "new")
    old.program = old_program

    old.start(*flags)
    for leader, standby in (old, new), (new, old), (old, new):
        standby.launch(*flags)
        standby.wait_until_ready()
        leader.stop()
        standby.wait_until_publishing()
        standby.wait_a_while(renewals=4)
        assert published(cluster) == before
    new.stop()

    assert in_format_1(cluster) == ["heir", "service/shop/typo"]
    assert "Traceback" not in old.unread_log() + new.unread_log()


def test_a_source_that_the_release_never_saw_is_cleaned_up_only_by_the_next_upgrade(
    cluster, old_program
):
    state.restore(cluster)
    with running(cluster):
        eventually(lambda: in_format_1(cluster), ["heir", "service/shop/typo"])
    cluster.api.delete(f"{COLLECTIONS['service']}/api")
    before = state.writes(cluster)

    with running(cluster, old_program) as old:
        old.wait_until_settled(services(cluster).keys() - {"shop.internal/api"})
        assert state.writes(cluster) == before

    with running(cluster):
        eventually(lambda: "api" in cluster.emulator.services("shop.internal"), False)


def test_it_peers_with_the_release_in_both_directions(cluster, old_program, tmp_path_factory):
    """The east is today's, with --multicluster, and the west is the release."""
    cluster.add_crds(multicluster_crds())
    cluster.install("--set=multicluster.enabled=true")
    ips = ["198.19.9.1", "198.19.9.2"]
    with two_sides(cluster, tmp_path_factory.mktemp("west")) as (east, west):
        east.space = Space(cluster)
        west.space = Space(west.cluster, twin=east.space)
        east.operator, west.operator.program = Operator(cluster, "new"), old_program
        east.operator.start(*east.flags(west), "--multicluster")
        west.operator.start(*west.flags(east))
        for side, ip in zip((east, west), ips, strict=True):
            side.space.pod("web-0", sandbox={"ips": ip})
            side.space.service({"export": "true"})
            side.space.service({"export": "true"} if side is west else {}, "standard")
        spec = {"exportedLabels": {"a": "b"}}
        east.space.create(SERVICE_EXPORT, SERVICE_EXPORT.body({"name": "standard"}, spec=spec))

        def imported():
            selector = "multicluster.kubernetes.io/service-name=standard"
            found = cluster.api.list(ENDPOINT_SLICE.path(east.space.name), labelSelector=selector)
            return sorted(e["addresses"][0] for each in found for e in each["endpoints"] or ())

        def everywhere():
            return [east.resolve(), west.resolve(), west.resolve("standard"), imported()]

        eventually(everywhere, [ips] * 4)
        address = eventually(lambda: east.space.get(SERVICE_IMPORT, "standard")["spec"].get("ips"))
        eventually(lambda: east.resolve("standard"), address)
        east.space.tell("web-0", unready="true")
        eventually(everywhere, [ips[1:]] * 4)
        east.space.tell("web-0", unready="false")
        west.space.tell("web-0", unready="true")
        eventually(everywhere, [ips[:1]] * 4)
        for side in (east, west):
            assert side.operator.metric("rollcall_peer_refusals_total") == 0
            assert "Traceback" not in side.operator.unread_log()

        # After a rollback, the import's slices are left as they were.
        east.operator.program = old_program
        east.operator.restart(*east.flags(west))
        eventually(east.resolve, ips[:1])
        east.operator.wait_a_while(renewals=2)
        assert imported() == ips[:1]
