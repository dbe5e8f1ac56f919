"""`cleanup` takes our finalizers and conditions off sources of every kind, and nothing else."""

import contextlib

import pytest

from rollcall.model.bodies import APP_MESH_NODE, CLOUD_MAP_IMPORT, LEASE, conditions_of
from tests.harness.appmesh import CONTROLLER_LEASE, FINALIZERS, Legacy, install_crds

THEIRS = {"type": "VirtualNodeActive", "status": "True"}


@pytest.fixture(scope="module", autouse=True)
def _crds(cluster, _operator):
    install_crds(cluster)
    yield
    _operator.stop()
    cluster.install()


@pytest.fixture
def legacy(space, any_operator):
    """Has a VirtualNode that Rollcall served until it stopped."""
    with contextlib.closing(Legacy(space)) as legacy:
        any_operator.stop()
        legacy.virtual_node()
        path = APP_MESH_NODE.path(space.name, "web")
        space.api.patch(f"{path}/status", {"status": {"conditions": [THEIRS]}})
        any_operator.ensure("--app-mesh")
        legacy.wait_for("Synced")
        any_operator.stop()
        yield legacy


def clean_up(cluster, *options):
    done = cluster.rollcall("cleanup", "--yes", *options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def finalizers_and_conditions(space, name="web"):
    node = space.get(APP_MESH_NODE, name)
    return node["metadata"]["finalizers"], list(conditions_of(node).values())


@pytest.mark.parametrize("options", [[], ["--keep-instances"]])
def test_an_app_mesh_node_loses_only_what_is_ours(space, cluster, legacy, options):
    clean_up(cluster, *options)

    assert finalizers_and_conditions(space) == (FINALIZERS[1:], [THEIRS])
    assert clean_up(cluster, *options) == "There is nothing to remove.\n"


def test_a_live_controller_keeps_its_finalizer(space, cluster, legacy):
    legacy.hold_lease(600)
    clean_up(cluster, "--keep-instances")
    assert finalizers_and_conditions(space) == (FINALIZERS, [THEIRS])

    space.delete(LEASE, CONTROLLER_LEASE)
    clean_up(cluster, "--keep-instances")
    assert finalizers_and_conditions(space) == (FINALIZERS[1:], [THEIRS])


def test_after_a_run_without_app_mesh_only_the_nodes_that_were_served_are_freed(
    space, cluster, legacy, any_operator
):
    legacy.virtual_node("never-served")
    any_operator.ensure()
    space.virtual_node("own")
    space.wait_for("Synced", "own")
    any_operator.stop()

    clean_up(cluster, "--keep-instances")

    assert finalizers_and_conditions(space) == (FINALIZERS[1:], [THEIRS])
    assert finalizers_and_conditions(space, "never-served") == (FINALIZERS, [])


def test_an_import_loses_its_status(space, cluster, operator):
    spec = {"namespaceName": space.name, "serviceName": "ecs"}
    space.create(CLOUD_MAP_IMPORT, CLOUD_MAP_IMPORT.body({"name": "ecs"}, spec=spec))
    space.wait_for("ServiceNotFound", "ecs", of=CLOUD_MAP_IMPORT)
    operator.stop()

    clean_up(cluster, "--keep-instances")

    assert not space.get(CLOUD_MAP_IMPORT, "ecs").get("status")
