import json
import subprocess

import pytest

SERVICES, PODS = "10.96.0.0/16", "198.18.0.0/15"


@pytest.fixture(scope="session", autouse=True)
def _network():
    """Make every pod's address one of this namespace's, and route the Services' here."""
    links = json.loads(subprocess.check_output(["ip", "-json", "link"]))
    if any("UP" in each["flags"] for each in links):  # a new namespace has even its loopback down
        pytest.exit("These tests need a network namespace of their own: make test-kube-proxy", 1)
    for command in (
        "link set lo up",
        "address add 192.0.2.1/32 dev lo",
        f"route add local {PODS} dev lo",
        f"route add {SERVICES} dev lo src 192.0.2.1",
    ):
        subprocess.run(["ip", *command.split()], check=True)
