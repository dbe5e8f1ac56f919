"""Moving a live Service from its selector to backends, with Kubernetes' own controllers running."""

import shlex

from rollcall.model.bodies import SERVICE
from rollcall.model.slices import KUBERNETES_MANAGER, MIRRORING_MANAGER
from rollcall.sandbox.processes import free_ports
from tests.harness import bodies
from tests.harness.dns import ask, gist
from tests.harness.waiting import eventually

SLICES = {"of": SERVICE, "kind": "EndpointSlicesSynced"}


def addresses(space, manager):
    slices = space.slices(manager=manager)
    return [each["addresses"][0] for one in slices for each in one["endpoints"] or ()]


def test_dns_ignores_the_leftovers_and_the_command_in_the_condition_removes_them(
    space, any_operator, cluster
):
    def answer():
        return gist(ask(port, f"web.{space.name}.svc.cluster.local"))[1]

    [port] = free_ports(1)
    any_operator.restart(f"--dns-listen=127.0.0.1:{port}")
    old = space.pod("web-0")
    space.backend()
    space.service({}, clusterIP="None")
    eventually(lambda: addresses(space, KUBERNETES_MANAGER), [old])
    eventually(lambda: old in space.kubectl("get", "endpoints"))

    annotations = bodies.ours({"backends": "virtualnode/web"})
    space.patch(SERVICE, "web", metadata={"annotations": annotations}, spec={"selector": None})
    eventually(lambda: addresses(space, MIRRORING_MANAGER), [old])
    new = space.pod("web-1")
    space.kill("web-0")

    eventually(answer, [new])
    message = space.wait_for("LeftoverEndpoints", **SLICES)
    assert old in message
    assert eventually(lambda: space.events().get("LeftoverEndpoints"))["type"] == "Warning"
    doctor = cluster.rollcall("doctor", "-n", space.name, "-ojson")
    commands = message.partition("Remove them: ")[2]
    assert (doctor.returncode, f"service/{space.name}/web: " in doctor.stdout) == (1, True)
    assert commands in doctor.stdout

    for command in commands.split(" && "):
        cluster.kubectl(*shlex.split(command)[1:])
    space.wait_for("Synced", **SLICES)
    assert addresses(space, KUBERNETES_MANAGER) + addresses(space, MIRRORING_MANAGER) == []
    assert answer() == [new]

    # Endpoints that are written by hand are meant, and so are served beside the backends.
    subsets = [{"addresses": [{"ip": "198.19.30.1"}], "ports": [{"name": "http", "port": 80}]}]
    by_hand = {"metadata": {"name": "web"}, "subsets": subsets}
    space.api.create(f"/api/v1/namespaces/{space.name}/endpoints", by_hand)
    eventually(lambda: set(answer()), {new, "198.19.30.1"})
    any_operator.restart()
    any_operator.wait_a_while()
    space.wait_for("Synced", **SLICES)
