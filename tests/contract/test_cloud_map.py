"""What Rollcall believes of Cloud Map. `make test-aws` asks AWS itself.

Against AWS this creates one HTTP namespace and one public DNS namespace, named
rollcall-contract-*, and deletes them afterwards.
"""

import uuid

import pytest
from botocore.exceptions import ClientError

from tests.harness.waiting import eventually

PATIENCE = 300
ADDRESS = {"AWS_INSTANCE_IPV4": "192.0.2.1"}
ALIAS = {"AWS_ALIAS_DNS_NAME": "web-0123456789abcdef.elb.us-east-1.amazonaws.com"}


def refused(code):
    return pytest.raises(ClientError, match=rf"\({code}\)")


def attempt(call, **request):
    """The reply, or the error's code."""
    try:
        return call(**request)
    except ClientError as error:
        return error.response["Error"]["Code"]


def records(*types, **config):
    return {"DnsRecords": [{"Type": kind, "TTL": 10} for kind in types], **config}


class Account:
    def __init__(self, client):
        self.client = client

    def operation(self, reply):
        return self.client.get_operation(OperationId=reply["OperationId"])["Operation"]

    def finish(self, reply):
        eventually(lambda: self.operation(reply)["Status"], "SUCCESS", PATIENCE)
        return self.operation(reply)

    def listed(self, operation, key, **request):
        return [
            i
            for page in self.client.get_paginator(operation).paginate(**request)
            for i in page[key]
        ]

    def services(self, namespace):
        filters = [{"Name": "NAMESPACE_ID", "Values": [namespace["Id"]]}]
        return self.listed("list_services", "Services", Filters=filters)

    def instances(self, service):
        listed = self.listed("list_instances", "Instances", ServiceId=service["Id"])
        return {each["Id"]: each["Attributes"] for each in listed}

    def create(self, namespace, **request):
        request.setdefault("Name", f"s{uuid.uuid4().hex[:8]}")
        return self.client.create_service(NamespaceId=namespace["Id"], **request)["Service"]

    def start(self, service, name="a", attributes=ADDRESS):
        return self.client.register_instance(
            ServiceId=service["Id"], InstanceId=name, Attributes=attributes
        )

    def register(self, service, name="a", attributes=ADDRESS):
        self.finish(self.start(service, name, attributes))
        eventually(lambda: self.instances(service).get(name), attributes, PATIENCE)

    def discover(self, namespace, service, **request):
        reply = self.client.discover_instances(
            NamespaceName=namespace["Name"], ServiceName=service["Name"], **request
        )
        return {each["InstanceId"]: each["HealthStatus"] for each in reply["Instances"]}

    def namespace(self, create):
        name = f"rollcall-contract-{uuid.uuid4().hex[:12]}.com"
        created = self.finish(create(Name=name))["Targets"]["NAMESPACE"]
        namespace = self.client.get_namespace(Id=created)["Namespace"]
        yield namespace
        for service in self.services(namespace):
            eventually(lambda service=service: self._try_to_delete(service), timeout=PATIENCE)
        self.finish(self.client.delete_namespace(Id=created))

    def _try_to_delete(self, service):
        for name in self.instances(service):
            attempt(self.client.deregister_instance, ServiceId=service["Id"], InstanceId=name)
        return isinstance(attempt(self.client.delete_service, Id=service["Id"]), dict)


@pytest.fixture(scope="module")
def aws(client):
    return Account(client)


@pytest.fixture(scope="module")
def http(aws, client):
    yield from aws.namespace(client.create_http_namespace)


@pytest.fixture(scope="module")
def dns(aws, client):
    yield from aws.namespace(client.create_public_dns_namespace)


def test_an_operation_finishes_late_and_excludes_others_on_its_instance(aws, client, http):
    service = aws.create(http)
    first = aws.start(service)

    with refused("DuplicateRequest") as caught:
        client.deregister_instance(ServiceId=service["Id"], InstanceId="a")

    assert caught.value.response["DuplicateOperationId"] == first["OperationId"]
    assert aws.operation(first)["Status"] in ("SUBMITTED", "PENDING")
    aws.finish(aws.start(service, "b"))
    assert aws.finish(first)["Targets"]["INSTANCE"] == "a"


def test_unfinished_operations_can_be_listed_by_service(aws, http):
    service = aws.create(http)
    filters = [
        {"Name": "SERVICE_ID", "Values": [service["Id"]], "Condition": "EQ"},
        {"Name": "STATUS", "Values": ["SUBMITTED", "PENDING"], "Condition": "IN"},
    ]
    reply = aws.start(service)

    assert [o["Id"] for o in aws.listed("list_operations", "Operations", Filters=filters)] == [
        reply["OperationId"]
    ]
    aws.finish(reply)
    eventually(lambda: aws.listed("list_operations", "Operations", Filters=filters), [], PATIENCE)


def test_registering_again_replaces_every_attribute(aws, http):
    service = aws.create(http)
    aws.register(service, attributes=ADDRESS | {"old": "x"})
    aws.register(service, attributes=ADDRESS | {"new": ""})
    assert aws.instances(service) == {"a": ADDRESS | {"new": ""}}


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("a b", ADDRESS),
        ("a" * 65, ADDRESS),
        ("a", {"AWS_INSTANCE_IPV4": "not-an-address"}),
        ("a", ADDRESS | {"a key": "x"}),
        ("a", ADDRESS | {"k" * 256: "x"}),
        ("a", ADDRESS | {"key": " leading"}),
        ("a", ADDRESS | {"key": "v" * 1025}),
        ("a", ADDRESS | {f"key{number}": "x" for number in range(31)}),
        ("a", ADDRESS | {f"key{number}": "v" * 1000 for number in range(5)}),
    ],
)
def test_limits_on_an_instance(aws, http, name, attributes):
    service = aws.create(http)
    with refused("(InvalidInput|ValidationException)"):
        aws.start(service, name, attributes)


@pytest.mark.parametrize("types", [["AAAA"], ["A", "AAAA"], ["SRV"]])
def test_an_instance_needs_what_the_records_need(aws, dns, types):
    service = aws.create(dns, DnsConfig=records(*types))
    with refused("InvalidInput"):
        aws.start(service)
    aws.register(
        service,
        attributes=ADDRESS | {"AWS_INSTANCE_IPV6": "2001:db8::1", "AWS_INSTANCE_PORT": "80"},
    )


def test_a_cname_needs_weighted_routing_and_a_hostname(aws, dns):
    with refused("InvalidInput"):
        aws.create(dns, DnsConfig=records("CNAME", RoutingPolicy="MULTIVALUE"))
    service = aws.create(dns, DnsConfig=records("CNAME", RoutingPolicy="WEIGHTED"))
    with refused("InvalidInput"):
        aws.start(service)
    aws.register(service, attributes={"AWS_INSTANCE_CNAME": "lb.example.com"})


@pytest.mark.parametrize(
    ("config", "attributes"),
    [
        (records("A", RoutingPolicy="MULTIVALUE"), ALIAS),
        (records("SRV", RoutingPolicy="WEIGHTED"), ALIAS),
        (records("A", RoutingPolicy="WEIGHTED"), ALIAS | {"AWS_INSTANCE_PORT": "80"}),
    ],
)
def test_an_alias_needs_weighted_address_records_and_stands_alone(aws, dns, config, attributes):
    service = aws.create(dns, DnsConfig=config)
    with refused("InvalidInput"):
        aws.start(service, attributes=attributes)


def test_a_service_keeps_the_tags_that_it_was_created_with(aws, client, http):
    tags = [{"Key": "Cost Center", "Value": "a=b"}]
    service = aws.create(http, Tags=tags)
    assert client.list_tags_for_resource(ResourceARN=service["Arn"])["Tags"] == tags


def test_a_service_must_suit_its_namespace(aws, http, dns):
    for namespace, config in ((http, records("A")), (dns, records("A", "CNAME"))):
        with refused("InvalidInput"):
            aws.create(namespace, DnsConfig=config)
    with refused("NamespaceNotFound"):
        aws.create({"Id": "ns-0000000000000000"})


def test_a_service_name_is_taken_once_and_in_dns_whatever_its_case(aws, dns):
    first = aws.create(dns, Name="taken", DnsConfig=records("A"))
    with refused("ServiceAlreadyExists") as caught:
        aws.create(dns, Name="Taken", DnsConfig=records("A"))
    assert caught.value.response["ServiceId"] == first["Id"]


def test_only_get_service_tells_the_creator(aws, client, http, dns):
    service = aws.create(http, CreatorRequestId=uuid.uuid4().hex)

    [summary] = eventually(
        lambda: [each for each in aws.services(http) if each["Id"] == service["Id"]]
    )

    assert "CreatorRequestId" not in summary
    assert (
        client.get_service(Id=service["Id"])["Service"]["CreatorRequestId"]
        == service["CreatorRequestId"]
    )
    assert service["Id"] not in [each["Id"] for each in aws.services(dns)]


def test_a_service_is_deleted_only_when_empty_and_only_once(aws, client, http):
    service = aws.create(http)
    aws.register(service)
    with refused("ResourceInUse"):
        client.delete_service(Id=service["Id"])

    aws.finish(client.deregister_instance(ServiceId=service["Id"], InstanceId="a"))

    with refused("InstanceNotFound"):
        client.deregister_instance(ServiceId=service["Id"], InstanceId="a")
    eventually(
        lambda: attempt(client.delete_service, Id=service["Id"]), "ServiceNotFound", PATIENCE
    )


def test_listings_and_discovery_stop_at_100(aws, client, http):
    service = aws.create(http)
    for reply in [aws.start(service, f"i{number}") for number in range(101)]:
        aws.finish(reply)
    eventually(lambda: len(aws.discover(http, service, MaxResults=1000)), 101, PATIENCE)

    first = client.list_instances(ServiceId=service["Id"])

    assert len(first["Instances"]) == 100
    assert (
        len(
            client.list_instances(ServiceId=service["Id"], NextToken=first["NextToken"])[
                "Instances"
            ]
        )
        == 1
    )
    assert len(aws.discover(http, service)) == 100


def test_discovery_filters_by_attribute_and_without_a_health_check_not_by_health(aws, http):
    service = aws.create(http)
    aws.register(service, "blue", ADDRESS | {"color": "blue"})
    aws.register(service, "red", ADDRESS | {"color": "red"})
    request = {"QueryParameters": {"color": "red"}, "HealthStatus": "HEALTHY"}
    eventually(lambda: aws.discover(http, service, **request), {"red": "UNKNOWN"}, PATIENCE)


def test_custom_health_starts_as_told_and_changes_late(aws, client, http):
    service = aws.create(http, HealthCheckCustomConfig={"FailureThreshold": 1})
    aws.register(service, attributes=ADDRESS | {"AWS_INIT_HEALTH_STATUS": "UNHEALTHY"})
    eventually(
        lambda: aws.discover(http, service, HealthStatus="ALL"), {"a": "UNHEALTHY"}, PATIENCE
    )
    assert aws.discover(http, service, HealthStatus="HEALTHY_OR_ELSE_ALL") == {"a": "UNHEALTHY"}
    report = {"ServiceId": service["Id"], "InstanceId": "a", "Status": "HEALTHY"}

    eventually(
        lambda: isinstance(attempt(client.update_instance_custom_health_status, **report), dict),
        timeout=PATIENCE,
    )

    assert aws.discover(http, service) == {}
    eventually(lambda: aws.discover(http, service), {"a": "HEALTHY"}, PATIENCE)
    assert client.get_instances_health_status(ServiceId=service["Id"])["Status"] == {"a": "HEALTHY"}
    named = client.get_instances_health_status(ServiceId=service["Id"], Instances=["a"])
    assert named["Status"] == {"a": "HEALTHY"}


def test_a_ttl_can_be_updated_but_not_in_an_http_namespace(aws, client, http, dns):
    change = {"DnsConfig": {"DnsRecords": [{"Type": "A", "TTL": 0}]}}
    service = aws.create(dns, DnsConfig=records("A"))

    aws.finish(client.update_service(Id=service["Id"], Service=change))

    assert client.get_service(Id=service["Id"])["Service"]["DnsConfig"]["DnsRecords"] == [
        {"Type": "A", "TTL": 0}
    ]
    with refused("InvalidInput"):
        client.update_service(Id=aws.create(http)["Id"], Service=change)
