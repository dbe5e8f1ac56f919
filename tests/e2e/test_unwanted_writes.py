"""A denied read, a forbidden edit or a recreated Service leads to no unwanted write."""

from rollcall.model.bodies import SERVICE, VIRTUAL_NODE
from tests.harness.waiting import eventually

SUMMARY = {"of": SERVICE, "kind": "RollcallReady"}


def registrations(space):
    return [call["instance"] for call in space.calls("RegisterInstance")]


def test_someone_elses_instance_is_not_overwritten_when_get_instance_is_denied(space, operator):
    def has_acted():
        reported = space.condition().get("reason") in ("InstanceClash", "AccessDenied")
        return reported or space.instances() != {ip: theirs}

    ip = "198.19.12.1"
    space.virtual_node()
    space.wait_for("Synced")
    space.fault("deny", operation="GetInstance")
    theirs = space.register(ip, task="ecs")

    space.pod("web-0", sandbox={"ips": ip})

    eventually(has_acted)
    operator.wait_a_while(0)
    assert space.instances() == {ip: theirs}
    assert registrations(space) == [ip]  # which is theirs


def test_someone_elses_instance_is_not_deregistered_when_get_instance_is_denied(space, operator):
    def has_acted():
        reported = space.condition().get("reason") == "AccessDenied"
        return reported or space.status()["cloudMap"]["registeredInstances"] == 0

    ip = space.pod("web-0")
    space.virtual_node()
    eventually(lambda: space.status().get("cloudMap", {}).get("registeredInstances"), 1)
    operator.wait_a_while()  # until listings no longer lag behind our own write
    space.fault("deny", operation="GetInstance")
    theirs = space.register(ip, task="ecs")

    space.kill("web-0")

    eventually(has_acted)
    assert space.instances() == {ip: theirs}
    assert not space.calls("DeregisterInstance")


def test_an_edit_that_names_a_forbidden_service_adds_no_pod_to_the_old_one(space, any_operator):
    any_operator.ensure(f"--cloud-map-allow={space.name}={space.name}/web")
    ip = space.pod("web-0")
    space.pod("db-0", {"app": "db"})
    space.virtual_node()
    space.wait_for_instances(ip)
    edit = {
        "podSelector": {"matchLabels": {"app": "db"}},
        "serviceDiscovery": {"awsCloudMap": {"serviceName": "db"}},
    }

    space.patch(VIRTUAL_NODE, "web", spec=edit)

    space.wait_for("Forbidden")
    space.pod("db-1", {"app": "db"})
    any_operator.wait_a_while()
    assert registrations(space) == [ip]
    assert "db" not in space.services()


def test_a_service_recreated_while_it_was_down_inherits_no_annotations(space, operator):
    ip = space.pod("web-0")
    space.service({"cloud-map": space.name})
    space.wait_for_instances(ip)
    eventually(lambda: any("annotations" in record for record in space.records()))
    operator.stop()
    space.delete(SERVICE, "web")
    space.service({"cloudmap": space.name})
    space.pod("web-1")

    operator.start()

    space.wait_for("UnknownAnnotation", **SUMMARY)
    operator.wait_a_while()
    assert registrations(space) == [ip]
    space.wait_for_instances()  # as if Rollcall had seen the first Service go
