"""What only the emulator can be told to do."""

import uuid

import pytest
import requests
from botocore.exceptions import BotoCoreError, ClientError

from tests.harness.waiting import eventually


@pytest.fixture
def service(emulator):
    name = uuid.uuid4().hex
    emulator.create_namespace(name)
    return emulator.client.create_service(Name="web", NamespaceId=emulator.namespace_id(name))[
        "Service"
    ]


def register(emulator, service, name="a"):
    return emulator.client.register_instance(
        ServiceId=service["Id"], InstanceId=name, Attributes={}
    )


def listed(emulator, service):
    return [
        i["Id"] for i in emulator.listed("list_instances", "Instances", ServiceId=service["Id"])
    ]


@pytest.mark.parametrize(
    ("action", "code"),
    [
        ("throttle", "ThrottlingException"),
        ("deny", "AccessDeniedException"),
        ("error", "InternalFailure"),
    ],
)
def test_a_refusal_strikes_as_often_as_told_and_changes_nothing(emulator, service, action, code):
    emulator.fault(action, operation="Register*", times=1)
    with pytest.raises(ClientError, match=code):
        register(emulator, service, "refused")
    emulator.finish(register(emulator, service))
    assert listed(emulator, service) == ["a"]


def test_an_accepted_operation_can_fail(emulator, service):
    emulator.fault("fail", instance="a", code="EXPIRED_TOKEN")
    operation = emulator.finish(register(emulator, service))
    assert (operation["Status"], operation["ErrorCode"]) == ("FAIL", "EXPIRED_TOKEN")
    assert listed(emulator, service) == []


def test_a_lost_reply_still_takes_effect(emulator, service):
    emulator.fault("lose-reply", operation="RegisterInstance")
    with pytest.raises(BotoCoreError):
        register(emulator, service)
    eventually(lambda: listed(emulator, service), ["a"])


def test_reads_can_lag(emulator, service):
    emulator.tune(read_lag=600)
    assert emulator.finish(register(emulator, service))["Status"] == "SUCCESS"
    assert listed(emulator, service) == []

    emulator.tune()
    emulator.finish(register(emulator, service, "later"))
    assert "later" not in str(listed(emulator, service)), "writes must show in order"


@pytest.mark.parametrize("quota", ["instances_per_service", "instances_per_namespace"])
def test_quotas_count_new_instances_only(emulator, service, quota):
    emulator.tune(**{quota: 1})
    emulator.finish(register(emulator, service))
    register(emulator, service)
    with pytest.raises(ClientError, match="ResourceLimitExceeded"):
        register(emulator, service, "b")


def test_an_empty_page_can_have_a_token(emulator, service):
    emulator.client.create_service(Name="second", NamespaceId=service["NamespaceId"])
    page = emulator.client.list_services(
        MaxResults=1, Filters=[{"Name": "NAMESPACE_ID", "Values": ["ns-none"]}]
    )
    assert page["Services"] == []
    assert page["NextToken"]


def test_calls_are_counted_by_operation(emulator, service):
    before = emulator.control("GET", "calls").get("RegisterInstance", 0)
    register(emulator, service)
    assert emulator.control("GET", "calls")["RegisterInstance"] == before + 1


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "faults", {"action": "explode"}),
        ("POST", "faults", []),
        ("PUT", "tuning", {"page_size": 0}),
    ],
)
def test_a_bad_control_is_refused(emulator, method, path, body):
    assert (
        requests.request(method, f"{emulator.url}/_emulator/{path}", json=body).status_code == 400
    )


def test_a_health_report_is_not_lost_on_a_registration_that_reads_have_yet_to_show(emulator):
    name, client = uuid.uuid4().hex, emulator.client
    emulator.create_namespace(name)
    service = client.create_service(
        Name="web", NamespaceId=emulator.namespace_id(name), HealthCheckCustomConfig={}
    )["Service"]
    instance = {"ServiceId": service["Id"], "InstanceId": "a"}
    emulator.finish(register(emulator, service))
    emulator.tune(read_lag=1)
    unhealthy = {"AWS_INIT_HEALTH_STATUS": "UNHEALTHY"}
    emulator.finish(client.register_instance(**instance, Attributes=unhealthy))
    client.update_instance_custom_health_status(**instance, Status="HEALTHY")
    eventually(lambda: client.get_instance(**instance)["Instance"]["Attributes"], unhealthy)
    health = client.get_instances_health_status
    eventually(lambda: health(ServiceId=service["Id"])["Status"], {"a": "HEALTHY"})
