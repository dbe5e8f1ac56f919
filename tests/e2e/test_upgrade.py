"""Today's code on what the release stored. tests/release/README.md describes that state."""

import json

import pytest

from rollcall.model.bodies import conditions_of
from rollcall.sandbox.sandbox import running_sandbox
from tests.harness.appmesh import install_crds
from tests.harness.cluster import Cluster
from tests.harness.waiting import eventually
from tests.release import names, state
from tests.release.running import COLLECTIONS, SOURCES, objects, running
from tests.release.state import KEPT, instances, service_names, writes

APP_MESHS_OWN_FINALIZER = "finalizers.appmesh.k8s.aws/aws-appmesh-resources"


@pytest.fixture
def upgraded(tmp_path):
    """A cluster of the test's own, since the records and `cleanup` are for a whole one."""
    with running_sandbox(tmp_path, print) as sandbox:
        cluster = Cluster(sandbox)
        install_crds(cluster)
        cluster.emulator.tune()
        yield cluster


def remembered(cluster):
    records = map(json.loads, state.records(cluster).values())
    return [(each.get("sources"), each.get("retainedBy")) for each in records]


def test_the_operator_takes_over_with_no_write_serves_the_same_names_and_cleans_up(upgraded):
    stored = state.restore(upgraded)
    assert state.cloud_map(upgraded.emulator) == stored["cloudMap"]
    services = state.services(stored["cloudMap"])
    before, slices = writes(upgraded), objects(upgraded, "endpointslice")

    with running(upgraded) as started:
        started.wait_until_settled(services)

        assert names.missing("served", names.served(started)) == []
        assert writes(upgraded)[len(before) :] == []
        assert objects(upgraded, "endpointslice") == slices
        assert started.operator.writes("endpointslices") == 0

        # It was quiet because all was in order: it knows each of web-0's instances for its own.
        upgraded.api.delete(f"{COLLECTIONS['pod']}/web-0", gracePeriodSeconds=0)
        ip = "198.19.1.1"
        expected = [
            ("DeregisterInstance", name, ip) for name, s in services.items() if ip in s["Instances"]
        ]
        eventually(lambda: sorted(set(writes(upgraded)[len(before) :])), sorted(expected))
        eventually(lambda: ip in str(objects(upgraded, "endpointslice")), False)

        for kind in SOURCES:
            upgraded.api.delete(COLLECTIONS[kind])

        # Only that a service is retained is still remembered.
        eventually(lambda: remembered(upgraded), [([], ["*/*/*"])] * 2)
        eventually(lambda: service_names(upgraded), set(KEPT))
        assert instances(upgraded) == KEPT
        for kind in (*SOURCES, "endpointslice"):
            eventually(lambda kind=kind: objects(upgraded, kind), [])

    assert upgraded.rollcall("cleanup", "--yes").returncode == 0
    assert (state.records(upgraded), instances(upgraded)) == ({}, KEPT)


def test_cleanup_removes_what_the_release_left(upgraded):
    state.restore(upgraded)

    done = upgraded.rollcall("cleanup", "--yes")

    assert (done.returncode, done.stderr) == (0, "")
    assert instances(upgraded) == KEPT
    assert state.records(upgraded) == {}
    assert objects(upgraded, "endpointslice") == objects(upgraded, "localinstances") == []
    for body in (body for kind in SOURCES for body in objects(upgraded, kind)):
        assert set(body["metadata"].get("finalizers", ())) <= {APP_MESHS_OWN_FINALIZER}
        assert conditions_of(body).keys() <= {"VirtualNodeActive"}
