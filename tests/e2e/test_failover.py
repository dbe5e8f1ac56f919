"""A new leader of a cluster that has more pods than one page of a listing holds."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from rollcall.model.bodies import NAMESPACE, POD
from rollcall.sandbox.sandbox import running_sandbox
from tests.harness import bodies
from tests.harness.cluster import Cluster
from tests.harness.etcd import restore, take_snapshot
from tests.harness.operator import Operator
from tests.harness.proxy import QUERY, Proxy, refusal
from tests.harness.waiting import eventually


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """One of its own, since no other test should inherit the pods or the restore."""
    with running_sandbox(tmp_path_factory.mktemp("failover"), print) as sandbox:
        cluster = Cluster(sandbox)
        for name in ("kube-controller-manager", "kube-scheduler"):
            sandbox.processes.stop(name)

        def add_pod(number):
            cluster.api.create(POD.path("default"), bodies.pod(f"idle-{number}", node=None))

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add_pod, range(501)))
        yield cluster


@pytest.fixture
def scene(cluster, space, own):
    """A leader that has registered the pod `old`, and a standby that is behind a proxy."""
    proxy = own(Proxy(cluster.sandbox.control_plane))
    leader, standby = Operator(cluster, "leader"), Operator(cluster, "standby")
    leader.start()
    login = cluster.kubeconfig("proxied", {"token": cluster.operator_token}, proxy.url)
    standby.launch(KUBECONFIG=str(login))
    space.virtual_node()
    space.wait_for_instances(space.pod("old"))
    standby.wait_until_ready()
    yield leader, standby, proxy
    for each in (leader, standby):
        each.stop()
        assert "Traceback" not in each.log()


def listings(operator):
    return operator.metric("rollcall_watch_listings_total", kind="Pod")


def test_a_standby_that_is_current_lists_no_pods(scene, space):
    leader, standby, _ = scene
    leader.stop()
    standby.wait_until_publishing()
    space.kill("old")
    space.wait_for_instances()
    assert listings(standby) == 1


@pytest.mark.parametrize("silenced", ["one connection", "every watch"])
def test_a_standby_whose_watch_was_black_holed_undoes_nothing(scene, space, silenced):
    leader, standby, proxy = scene
    if silenced == "one connection":
        proxy.black_hole("pods")
    else:
        proxy.muted.add("pods")
    space.kill("old")
    space.wait_for_instances(unseen := space.pod("unseen"))
    writes = space.writes()

    leader.stop()
    standby.wait_until_publishing()
    standby.wait_a_while(2)

    assert (set(space.instances()), space.writes()) == ({unseen}, writes)
    assert listings(standby) == (1 if silenced == "one connection" else 2)


def test_it_lists_if_the_api_server_cannot_say_that_its_cache_is_current(scene, space):
    leader, standby, proxy = scene
    too_large = "Too large resource version"
    proxy.intercept = lambda r: (
        refusal(504, too_large) if "resourceVersionMatch" in r[QUERY] else None
    )
    leader.stop()
    standby.wait_until_publishing()
    assert listings(standby) == 2


def test_a_standby_that_has_lost_sight_of_the_lease_lists(scene):
    leader, standby, _ = scene
    standby.process.send_signal(signal.SIGSTOP)
    leader.wait_a_while(6)  # longer than a replica may go without reading the Lease
    leader.stop()
    standby.process.send_signal(signal.SIGCONT)
    standby.wait_until_publishing()
    assert listings(standby) == 2


def test_a_standby_that_slept_through_a_restore_of_etcd_undoes_nothing(scene, space, cluster):
    """When it wakes, versions have passed those that it knew, so the Lease gives no sign."""
    (leader, standby, _), sandbox = scene, cluster.sandbox
    [old] = space.instances()
    take_snapshot(sandbox)
    space.wait_for_instances(old, space.pod("lost", sandbox={"ips": "198.19.30.1"}))
    pods = len(cluster.api.list(POD.path()))
    eventually(lambda: standby.metric("rollcall_watch_objects", kind="Pod"), pods)
    standby.process.send_signal(signal.SIGSTOP)
    leader.stop()

    sandbox.processes.stop("kube-apiserver")
    restore(sandbox)
    sandbox.control_plane.start_api_server()
    for number in range(300):
        labels = {"step": str(number)}
        cluster.api.patch(NAMESPACE.path(name=space.name), {"metadata": {"labels": labels}})
    leader.start()
    space.wait_for_instances(old)
    leader.wait_a_while(5)
    standby.process.send_signal(signal.SIGCONT)
    leader.wait_a_while(3)
    assert standby.metric("rollcall_watch_objects", kind="Pod") == pods  # the lost one included
    writes = space.writes()

    leader.stop()
    standby.wait_until_publishing()
    standby.wait_a_while(2)
    assert (set(space.instances()), space.writes()) == ({old}, writes)
