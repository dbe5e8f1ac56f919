import contextlib
import os

import pytest

pytest.register_assert_rewrite("tests.harness", "tests.chaos", "tests.simulation")


@pytest.fixture
async def stub_api(tmp_path):
    from tests.harness.stub_api import StubApi  # after its asserts have been set to be rewritten

    async with StubApi(tmp_path).serving() as api:
        yield api


@pytest.fixture
def own():
    """Closes what it is given when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(contextlib.closing(thing))


def pytest_addoption(parser):
    parser.addoption(
        "--real-aws",
        action="store_true",
        help="run the Cloud Map contract against the AWS account in the environment",
    )
    parser.addoption("--kubernetes-version", help="that of the end-to-end tests, such as 1.30")
    parser.addoption("--seeds", default="1", help="the chaos runs, as FIRST-LAST or one seed")
    parser.addoption("--seconds", default=15, type=float, help="how long each has faults for")


def pytest_generate_tests(metafunc):
    if "chaos_seed" in metafunc.fixturenames:
        first, _, last = metafunc.config.getoption("--seeds").partition("-")
        metafunc.parametrize("chaos_seed", range(int(first), int(last or first) + 1))


def pytest_configure(config):
    if config.getoption("--real-aws"):
        return
    # No test may find its way to the user's own cluster or account.
    for name in [
        name for name in os.environ if name.startswith(("AWS_", "ROLLCALL_", "KUBERNETES_"))
    ]:
        del os.environ[name]
    os.environ.update(
        KUBECONFIG=os.devnull,
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="test",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ENDPOINT_URL_SERVICEDISCOVERY="http://127.0.0.1:1",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        NO_PROXY="127.0.0.1",
    )


def pytest_collection_modifyitems(items):
    """The quick suites first, so that a plain mistake shows in seconds. In a file, the tests that
    can share a running operator go before those that start their own."""
    suites = ["unit", "simulation", "contract", "e2e", "rollback", "namespaced", "image"]
    items.sort(
        key=lambda i: (suites.index(i.path.parent.name), i.path, "operator" not in i.fixturenames)
    )
