"""DNS records, shared namespaces, limits, drift, tenancy and scale."""

import pytest
from botocore.exceptions import ClientError

from rollcall.model.bodies import VIRTUAL_NODE, conditions_of
from tests.harness.waiting import eventually


@pytest.fixture
def zone(space):
    name = f"{space.name}.example"
    space.emulator.finish(
        space.emulator.client.create_private_dns_namespace(Name=name, Vpc="vpc-1")
    )
    return name


def records(space, zone, service):
    return space.emulator.services(zone)[service]["DnsConfig"]["DnsRecords"]


def addresses(space, zone, service):
    found = space.emulator.instances(zone, service).items()
    return {
        i: sorted(k[13:] for k in attributes if k.startswith("AWS_INSTANCE_"))
        for i, attributes in found
    }


def test_each_set_of_records_for_ipv6_only_and_dual_stack_pods(space, zone, operator):
    dual, v6 = (
        space.pod("dual", sandbox={"ips": "IPv4,IPv6"}),
        space.pod("v6", sandbox={"ips": "IPv6"}),
    )
    for name, types in {
        "a": ["A"],
        "aaaa": ["AAAA"],
        "both": ["A", "AAAA"],
        "srv": ["SRV"],
    }.items():
        space.virtual_node(name, cloud_map={"namespaceName": zone, "dns": {"recordTypes": types}})

    for name in ("aaaa", "srv"):
        space.wait_for("Synced", name)
    for name in ("a", "both"):
        assert "v6 has no IPv4 address" in space.wait_for("MissingAddress", name)
    eventually(lambda: addresses(space, zone, "a"), {dual: ["IPV4", "PORT"]})
    eventually(lambda: addresses(space, zone, "both"), {dual: ["IPV4", "IPV6", "PORT"]})
    assert addresses(space, zone, "aaaa") == {dual: ["IPV6", "PORT"], v6: ["IPV6", "PORT"]}
    assert addresses(space, zone, "srv") == {dual: ["IPV4", "IPV6", "PORT"], v6: ["IPV6", "PORT"]}


def test_a_ttl_is_updated_on_our_own_services_only_and_where_permitted(space, zone, operator):
    config = {"DnsRecords": [{"Type": "A", "TTL": 60}]}
    namespace = space.emulator.namespace_id(zone)
    space.emulator.client.create_service(Name="theirs", NamespaceId=namespace, DnsConfig=config)
    for name in ("web", "theirs"):
        space.virtual_node(name, cloud_map={"namespaceName": zone, "dns": {"ttl": 5}})
    space.wait_for("Synced")

    space.retarget(dns={"ttl": 0})

    space.wait_for("Synced")
    assert records(space, zone, "web") == [{"Type": "A", "TTL": 0}]
    assert "stays 60. Rollcall did not create it" in space.wait_for("TtlNotUpdated", "theirs")
    space.emulator.fault("deny", operation="UpdateService")
    space.retarget(dns={"ttl": 1})
    assert "servicediscovery:UpdateService" in space.wait_for("TtlNotUpdated")
    assert space.condition()["status"] == "True"


def test_a_slow_ttl_update_holds_up_nothing_and_two_spellings_do_not_fight_over_it(
    space, zone, operator
):
    arn = space.emulator.client.get_namespace(Id=space.emulator.namespace_id(zone))["Namespace"][
        "Arn"
    ]
    space.virtual_node(
        cloud_map={"namespaceName": zone, "dns": {"ttl": 5}, "healthCheck": "Custom"}
    )
    space.wait_for("Synced")
    space.virtual_node(
        "younger", cloud_map={"namespaceName": arn, "serviceName": "web", "dns": {"ttl": 6}}
    )
    for name in ("younger", "web"):
        space.wait_for("Synced", name)
    operator.wait_a_while(0)
    assert not space.calls("UpdateService")

    space.emulator.fault("slow", operation="UpdateService", seconds=600)
    space.retarget(dns={"ttl": 7})
    eventually(lambda: space.calls("UpdateService"))
    space.pod("web-0", readinessGates=[{"conditionType": "rollcall.dev/cloud-map-registered"}])

    space.kubectl("wait", "--for=condition=Ready", "pod/web-0", "--timeout=20s")


def test_a_service_with_a_cname_cannot_be_served(space, zone, operator):
    config = {"RoutingPolicy": "WEIGHTED", "DnsRecords": [{"Type": "CNAME", "TTL": 60}]}
    namespace = space.emulator.namespace_id(zone)
    space.emulator.client.create_service(Name="web", NamespaceId=namespace, DnsConfig=config)
    space.virtual_node(cloud_map={"namespaceName": zone})
    assert "CNAME" in space.wait_for("UnsupportedService")


def test_a_route_53_health_check_needs_a_port(space, operator):
    space.create_service(HealthCheckConfig={"Type": "TCP"})
    with pytest.raises(ClientError, match="needs AWS_INSTANCE_PORT"):
        space.register("198.19.4.1")
    ip = space.pod("web-0")
    space.virtual_node(port=None)

    assert "Route 53 health check" in space.wait_for("MissingPort")
    assert ("RegisterInstance", ip) not in space.writes()
    space.patch(VIRTUAL_NODE, "web", spec={"listeners": [{"portMapping": {"port": 8080}}]})
    space.wait_for_instances(ip)


def test_a_namespace_that_another_account_shares_is_named_by_its_arn(space, operator):
    name, owner = f"{space.name}.shared", "210987654321"
    shared = space.emulator.control(
        "POST", "shared-namespaces", name=name, kind="HTTP", region="us-east-1", owner=owner
    )
    ip = space.pod("web-0")
    space.virtual_node(cloud_map={"namespaceName": name})
    assert "name it by its ARN" in space.wait_for("NamespaceNotFound")

    space.retarget(namespaceName=shared["Arn"])

    space.wait_for("Synced")
    assert list(space.emulator.instances(name, "web", OwnerAccount=owner)) == [ip]
    space.kubectl("delete", "rvn", "web", "--timeout=20s")
    assert space.emulator.instances(name, "web", OwnerAccount=owner) == {}


def test_a_name_and_an_arn_for_one_service_do_not_fight(space, operator):
    arn = space.emulator.client.get_namespace(Id=space.emulator.namespace_id(space.name))[
        "Namespace"
    ]["Arn"]
    ips = [space.pod(name, {"app": name}) for name in ("web", "other")]
    space.virtual_node()
    space.virtual_node(
        "other", labels={"app": "other"}, cloud_map={"namespaceName": arn, "serviceName": "web"}
    )
    space.wait_for_instances(*ips)

    operator.restart()
    space.retarget(namespaceName=arn)

    space.wait_for("Synced")
    eventually(lambda: [record["namespaceName"] for record in space.records()], [arn])
    assert not space.calls("DeregisterInstance")


def test_too_many_labels_keep_no_pod_out(space, operator):
    ip = space.pod("web-0", {"app": "web"} | {f"label-{number:02}": "x" for number in range(22)})
    space.virtual_node(cloud_map={"podLabels": ["*"]})

    assert "not attributes: label-20, label-21." in space.wait_for("LabelsDropped")
    assert len(space.instances()[ip]) == 30


def test_over_quota_it_retries_slowly_and_still_deregisters(space, operator):
    space.virtual_node()
    space.wait_for_instances(space.pod("first"))
    space.emulator.tune(instances_per_service=1)
    second = space.pod("second")
    space.wait_for("QuotaExceeded")
    operator.wait_a_while()
    assert len(space.calls("RegisterInstance")) == 2

    space.kill("first")

    space.wait_for_instances(second)


def test_the_resync_repairs_what_was_changed_by_hand(space, zone, any_operator):
    any_operator.ensure("--cloud-map-resync=1s")
    client, emulator = space.emulator.client, space.emulator
    ips = [space.pod(name) for name in ("deleted", "edited", "sickened")]
    space.virtual_node(cloud_map={"healthCheck": "Custom"})
    space.virtual_node(
        "empty", labels={"app": "none"}, cloud_map={"namespaceName": zone, "dns": {"ttl": 5}}
    )
    space.wait_for("Synced")
    before = space.instances()

    space.deregister(ips[0])
    space.register(ips[1], **before[ips[1]] | {"AWS_INSTANCE_PORT": "1"})
    client.update_instance_custom_health_status(
        ServiceId=space.services()["web"]["Id"], InstanceId=ips[2], Status="UNHEALTHY"
    )
    eventually(
        lambda: [c["instance"] for c in space.calls("UpdateInstanceCustomHealthStatus")].count(
            ips[2]
        ),
        2,
    )
    eventually(space.instances, before)

    change = {"DnsConfig": {"DnsRecords": [{"Type": "A", "TTL": 99}]}}
    emulator.finish(
        client.update_service(Id=emulator.services(zone)["empty"]["Id"], Service=change)
    )
    eventually(lambda: records(space, zone, "empty")[0]["TTL"], 5)
    client.delete_service(Id=emulator.services(zone)["empty"]["Id"])
    eventually(lambda: "empty" in emulator.services(zone))


def test_a_forbidden_source_adds_nothing_and_still_loses_its_dead_pods(space, operator):
    kept = space.pod("kept")
    space.pod("dying")
    space.virtual_node()
    space.wait_for("Synced")

    operator.restart(f"--cloud-map-allow={space.name}={space.name}/allowed-*")
    assert f"--cloud-map-allow {space.name}={space.name}/web" in space.wait_for("Forbidden")
    for name in ("allowed-one", "refused"):
        space.virtual_node(name)
    new = space.pod("new")
    space.kill("dying")

    space.wait_for_instances(kept, new, service="allowed-one")
    space.wait_for_instances(kept)
    assert "refused" not in space.services()


def test_600_services_converge_from_cold_and_a_death_does_not_wait_for_them(space, any_operator):
    any_operator.stop()
    space.pod("dying", {"app": "dying"})
    space.pod("web-0")
    space.virtual_node("0-first", labels={"app": "dying"})
    space.create_service("0-first")
    for number in range(600):
        space.virtual_node(f"s{number:03}")
    space.emulator.tune(instances_per_namespace=10_000)
    for operation in ("CreateService", "RegisterInstance"):
        space.fault("throttle", service="s*", operation=operation, above=50)
        # A slow machine may never reach that rate.
        space.fault("throttle", service="s*", operation=operation, times=10)
    hurry = [
        f"--cloud-map-rate={call}=100:100"
        for call in ("CreateService", "GetService", "DeleteService", "ListInstances")
    ]

    def ready():
        listed = space.api.list(VIRTUAL_NODE.path(space.name))
        return sum(conditions_of(each).get("Ready", {}).get("status") == "True" for each in listed)

    any_operator.start(*hurry, "--no-source-trigger-time")
    eventually(lambda: space.instances("0-first"), timeout=120)
    space.kill("dying")
    space.wait_for_instances(service="0-first")

    assert len(space.services()) < 600, "it should not have had to wait for the rest"
    eventually(ready, 601, timeout=180)
    assert "ThrottlingException" in {call["result"] for call in space.calls("CreateService")}
    space.close()
    eventually(space.records, [], timeout=120)
