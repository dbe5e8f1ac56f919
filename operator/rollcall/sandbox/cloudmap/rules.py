"""The rules that the Cloud Map documentation states and its model cannot."""

import ipaddress

from rollcall.model.bodies import Body
from rollcall.sandbox.cloudmap.validation import Refusal, invalid

_RECORD_SETS = (["A"], ["AAAA"], ["A", "AAAA"], ["SRV"], ["CNAME"])
_NEEDED = {
    "A": "AWS_INSTANCE_IPV4",
    "AAAA": "AWS_INSTANCE_IPV6",
    "SRV": "AWS_INSTANCE_PORT",
    "CNAME": "AWS_INSTANCE_CNAME",
}
_RESERVED = {
    *_NEEDED.values(),
    "AWS_ALIAS_DNS_NAME",
    "AWS_EC2_INSTANCE_ID",
    "AWS_INIT_HEALTH_STATUS",
}


def record_types(service: Body) -> list[str]:
    return sorted(record["Type"] for record in service.get("DnsConfig", {}).get("DnsRecords", ()))


def check_service(request: Body, namespace_type: str) -> None:
    if len(request.get("Tags", ())) > 50:
        raise Refusal("TooManyTagsException", "a resource can have 50 tags")
    if "HealthCheckConfig" in request and (
        "HealthCheckCustomConfig" in request or namespace_type == "DNS_PRIVATE"
    ):
        raise invalid("a Route 53 health check excludes custom health and private namespaces")
    if namespace_type == "HTTP" or request.get("Type") == "HTTP":
        if "DnsConfig" in request:
            raise invalid("an HTTP service cannot have a DnsConfig")
    elif record_types(request) not in _RECORD_SETS:
        raise invalid("a DNS service needs records: A, AAAA, A and AAAA, SRV or CNAME")
    elif (
        "CNAME" in record_types(request) and request["DnsConfig"].get("RoutingPolicy") != "WEIGHTED"
    ):
        raise invalid("a CNAME record needs the WEIGHTED routing policy")
    elif "CNAME" in record_types(request) and "HealthCheckConfig" in request:
        raise invalid("a CNAME record excludes a Route 53 health check")


def check_attributes(attributes: dict[str, str], service: Body) -> None:
    custom = attributes.keys() - _RESERVED
    if unknown := [key for key in custom if key.startswith("AWS_")]:
        raise invalid(f"{unknown[0]} is not an attribute that AWS defines")
    if len(custom) > 30:
        raise invalid(f"an instance can have 30 custom attributes, not {len(custom)}")
    if sum(len(key) + len(value) for key, value in attributes.items()) > 5000:
        raise invalid("the attributes' keys and values exceed 5,000 characters")
    if "AWS_ALIAS_DNS_NAME" in attributes:
        _check_alias(attributes, service)
    else:
        _check_addresses(attributes, service)
    _check_reserved_values(attributes)


def _check_alias(attributes: dict[str, str], service: Body) -> None:
    records = record_types(service)
    if not records or set(records) - {"A", "AAAA"}:
        raise invalid("an alias needs a service with A or AAAA records")
    if service["DnsConfig"].get("RoutingPolicy") != "WEIGHTED":
        raise invalid("an alias needs the WEIGHTED routing policy")
    if any(key.startswith("AWS_INSTANCE_") for key in attributes):
        raise invalid("an alias excludes the AWS_INSTANCE_ attributes")
    if ".elb." not in attributes["AWS_ALIAS_DNS_NAME"]:
        raise invalid("an alias must be of an Elastic Load Balancing load balancer")


def _check_addresses(attributes: dict[str, str], service: Body) -> None:
    for record in record_types(service):
        if _NEEDED[record] not in attributes:
            raise invalid(f"the service has a {record} record, which needs {_NEEDED[record]}")
    if record_types(service) == ["SRV"] and not attributes.keys() & {_NEEDED["A"], _NEEDED["AAAA"]}:
        raise invalid("an SRV record needs an IP address")
    if "HealthCheckConfig" in service and "AWS_INSTANCE_PORT" not in attributes:
        raise invalid("the service has a Route 53 health check, which needs AWS_INSTANCE_PORT")


def _check_reserved_values(attributes: dict[str, str]) -> None:
    try:
        ipaddress.IPv4Address(attributes.get("AWS_INSTANCE_IPV4", 0))
        ipaddress.IPv6Address(attributes.get("AWS_INSTANCE_IPV6", 0))
    except ValueError as error:
        raise invalid(f"not an IP address: {error}") from error
    port = attributes.get("AWS_INSTANCE_PORT", "0")
    if not (port.isdecimal() and int(port) <= 65535):
        raise invalid(f"{port!r} is not a port")
    if attributes.get("AWS_INIT_HEALTH_STATUS", "HEALTHY") not in ("HEALTHY", "UNHEALTHY"):
        raise invalid("AWS_INIT_HEALTH_STATUS must be HEALTHY or UNHEALTHY")
