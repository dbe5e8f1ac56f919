"""Taking over from external-dns, by the steps of docs/external-dns.md."""

import re

from rollcall.model.bodies import SERVICE
from tests.harness.callers import LOOPBACK, calling, failures
from tests.harness.waiting import eventually

OF_SERVICE = {"of": SERVICE, "kind": "RollcallReady"}


def test_the_guide_hands_each_instance_over_in_one_registration_under_traffic(
    space, any_operator, cluster
):
    any_operator.stop()
    space.create_service(Description="heritage=external-dns,external-dns/owner=prod")
    ips = [space.pod(f"web-{number}", sandbox=LOOPBACK) for number in range(3)]
    for ip in ips:
        space.register(ip)
    before = len(space.writes())

    with calling(space) as answers:
        space.apply_example("adoption/external-dns.yaml")
        any_operator.start("--dry-run", "--no-identity")
        eventually(lambda: any_operator.log().count(f"in {space.name}/web with"), 3)
        assert f"Adopted 3 instances in {space.name}/web" in any_operator.log()
        assert len(space.writes()) == before

        any_operator.restart()
        space.kubectl("wait", "--for=condition=RollcallReady", "service/web")
        assert cluster.rollcall("diff", "-n", space.name).returncode == 0
        assert len(set(answers)) == 3

    assert failures(answers) == []
    assert sorted(space.writes()[before:]) == [("RegisterInstance", ip) for ip in sorted(ips)]
    space.kill("web-0")
    space.wait_for_instances(*ips[1:])


def test_only_an_unowned_instance_at_a_selected_pod_s_address_is_taken(space, operator, cluster):
    space.create_service()
    pods = {name: space.pod(name) for name in ("free", "marked", "namesake")}
    unready = space.pod("unready", sandbox={"unready": "true"})
    unselected = space.pod("unselected", {"app": "db"})
    for ip in (pods["free"], unready):
        space.register(ip)
    theirs = {
        pods["marked"]: space.register(pods["marked"], **{"rollcall.dev/cluster-uid": "west"}),
        pods["namesake"]: space.register(pods["namesake"], **{"k8s.io/pod": "elsewhere"}),
        unselected: space.register(unselected),
    }
    space.virtual_node()
    assert "awsCloudMap.adopt" in space.wait_for("InstanceClash")

    space.retarget(adopt=True)

    found = space.wait_for_instances(pods["free"], *theirs)
    eventually(lambda: space.instances()[pods["free"]].get("k8s.io/pod"), "free")
    assert {ip: found[ip] for ip in theirs} == theirs
    shown = cluster.rollcall("explain", "virtualnode/web", "-n", space.name).stdout
    assert re.search(f"{unselected} +- +foreign", shown)
