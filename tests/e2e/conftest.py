"""One control plane serves every test; each test has namespaces of its own."""

import contextlib

import pytest

from rollcall.sandbox.sandbox import running_sandbox
from tests.harness.cluster import Cluster
from tests.harness.host import Host
from tests.harness.operator import Operator
from tests.harness.proxy import Proxy
from tests.harness.space import Space
from tests.harness.traffic import Backend


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, pytestconfig):
    version = pytestconfig.getoption("--kubernetes-version")
    with running_sandbox(tmp_path_factory.mktemp("sandbox"), print, version) as sandbox:
        yield Cluster(sandbox)


@pytest.fixture(scope="session")
def _operator(cluster):
    return Operator(cluster, "operator")


@pytest.fixture
def any_operator(_operator, cluster):
    """The operator as the last test left it, for tests that start it themselves."""
    cluster.emulator.tune()
    yield _operator
    cluster.emulator.heal()
    check_log(_operator)


@pytest.fixture
def operator(any_operator):
    any_operator.ensure()
    return any_operator


@pytest.fixture
def standby(cluster):
    second = Operator(cluster, "standby")
    second.unread_log()
    yield second
    second.stop()
    check_log(second)


@pytest.fixture
def space(cluster):
    with contextlib.closing(Space(cluster)) as space:
        yield space


@pytest.fixture
def other_space(cluster):
    with contextlib.closing(Space(cluster)) as space:
        yield space


@pytest.fixture
def host(space):
    with contextlib.closing(Host(space)) as host:
        yield host


@pytest.fixture
def proxy(cluster, any_operator):
    """`proxy.kubeconfig` leads an operator through it."""
    with contextlib.closing(Proxy(cluster.sandbox.control_plane)) as proxy:
        user = {"token": cluster.operator_token}
        proxy.kubeconfig = str(cluster.kubeconfig("proxied", user, proxy.url))
        yield proxy
        any_operator.stop()


@pytest.fixture
def start_pod(space, own):
    """Starts a pod that has a real backend on its address, and lingers when it is deleted."""
    lingering = [
        {"name": "app", "image": "app", "lifecycle": {"preStop": {"sleep": {"seconds": 30}}}}
    ]

    def start(name, app="web", space=space, **options):
        held = {"ips": "loopback", "unready": "true"}
        ip = space.pod(name, {"app": app}, sandbox=held, containers=lingering, **options)
        backend = own(Backend(name, ip))
        space.tell(name, unready="false")
        return backend

    return start


def check_log(operator):
    log = operator.unread_log()
    print(log)
    assert "Traceback" not in log
    assert "Grant that through RBAC" not in log
