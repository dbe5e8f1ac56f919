import os

import pytest

pytest.register_assert_rewrite("tests.harness")


def pytest_addoption(parser):
    parser.addoption(
        "--real-aws",
        action="store_true",
        help="run the Cloud Map contract against the AWS account in the environment",
    )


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
    suites = ["unit", "contract", "e2e"]
    items.sort(
        key=lambda i: (suites.index(i.path.parent.name), i.path, "operator" not in i.fixturenames)
    )
