import contextlib
import os

import boto3
import pytest

from rollcall.sandbox.controlplane import answers
from rollcall.sandbox.processes import Processes, free_ports
from rollcall.sandbox.sandbox import ROLLCALL
from tests.harness.emulator import Emulator


@pytest.fixture(scope="session")
def _emulator(tmp_path_factory):
    listen = f"127.0.0.1:{free_ports(1)[0]}"
    with contextlib.closing(
        Processes(tmp_path_factory.mktemp("emulator"), os.environ)
    ) as processes:
        processes.start("emulator", [*ROLLCALL, "sandbox", "cloudmap", "--listen", listen])
        processes.wait_for("the emulator", lambda: answers(f"http://{listen}/_emulator/calls"))
        yield Emulator(f"http://{listen}")


@pytest.fixture
def emulator(_emulator):
    _emulator.tune()
    yield _emulator
    _emulator.heal()


@pytest.fixture(scope="module")
def client(request):
    """A client for the emulator or, with --real-aws, for the account in the environment."""
    if request.config.getoption("--real-aws"):
        return boto3.client("servicediscovery", region_name=os.environ.get("AWS_REGION"))
    return request.getfixturevalue("_emulator").client
