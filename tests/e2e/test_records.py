"""What one namespace can do to the records, and what every replica makes of them."""

from rollcall.model.bodies import SERVICE
from rollcall.sandbox.processes import free_ports
from tests.harness.dns import ask, gist
from tests.harness.waiting import eventually


def test_padded_annotations_take_no_room_from_other_namespaces(space, other_space, operator):
    for number in range(5):
        other_space.service({"export": "false" + " " * 250_000}, f"padded-{number}")
    eventually(lambda: len(other_space.records()), 5)
    space.virtual_node()

    space.wait_for_instances(space.pod("web-0"))
    assert [each["annotations"] for each in other_space.records()] == [{"export": "false"}] * 5


def test_after_a_typo_and_a_restart_of_both_replicas_both_know_the_name(
    space, any_operator, standby
):
    ports = free_ports(2)
    flags = [(f"--dns-listen=127.0.0.1:{port}", f"--dns-zone={space.name}") for port in ports]
    ip = space.pod("web-0")
    space.service({"cloud-map": space.name, "cloud-map-ttl": "5"})
    any_operator.ensure()
    space.wait_for_instances(ip)
    space.annotate_service({"cloud-map-ttl": "soon"})
    space.wait_for("InvalidAnnotation", of=SERVICE, kind="RollcallReady")

    any_operator.restart(*flags[0])
    standby.launch(*flags[1])

    for replica, port in zip((any_operator, standby), ports, strict=True):
        replica.wait_until_ready()
        assert gist(ask(port, f"web.{space.name}")) == ("NOERROR", [ip])
