"""The operations on namespaces, services and operations."""

from typing import Any

from rollcall.model.aws import region_of
from rollcall.model.bodies import Body
from rollcall.sandbox.cloudmap import rules
from rollcall.sandbox.cloudmap.calls import Call, api
from rollcall.sandbox.cloudmap.state import ACCOUNT, Service, World, identity
from rollcall.sandbox.cloudmap.validation import Refusal, invalid

_SERVICE_OPTIONS = ("Description", "DnsConfig", "HealthCheckConfig", "HealthCheckCustomConfig")


def new_namespace(world: World, name: str, kind: str, region: str, owner: str) -> dict[str, Any]:
    namespace = identity("ns", "namespace", region, owner)
    local = (each for each in world.namespaces.values() if region_of(each["Arn"]) == region)
    reused = any(each["Name"] == name for each in local)
    http_name = f"{name}_{namespace['Id'][-6:]}" if reused else name
    properties = {"HttpProperties": {"HttpName": http_name}}
    return namespace | {"Name": name, "Type": kind, "Properties": properties}


def _create_namespace(call: Call, kind: str) -> Body:
    name, namespaces = call.request["Name"], call.world.namespaces
    for other in filter(call.is_local, namespaces.values()):
        if kind != "DNS_PRIVATE" and (other["Name"], other["Type"]) == (name, kind):
            raise Refusal("NamespaceAlreadyExists", f"{name} exists", NamespaceId=other["Id"])
    new = new_namespace(call.world, name, kind, call.region, ACCOUNT)
    targets = {"NAMESPACE": new["Id"]}
    return call.start("CREATE_NAMESPACE", targets, lambda: namespaces.update({new["Id"]: new}))


@api
def create_http_namespace(call: Call) -> Body:
    return _create_namespace(call, "HTTP")


@api
def create_private_dns_namespace(call: Call) -> Body:
    return _create_namespace(call, "DNS_PRIVATE")


@api
def create_public_dns_namespace(call: Call) -> Body:
    return _create_namespace(call, "DNS_PUBLIC")


@api
def get_namespace(call: Call) -> Body:
    return {"Namespace": call.world.namespace(call.request["Id"])}


@api
def list_namespaces(call: Call) -> Body:
    local = list(filter(call.is_local, call.world.namespaces.values()))
    page, token = call.page(local, lambda each: each["Id"])
    admitted = [
        each
        for each in page
        if call.admits(
            TYPE=each["Type"],
            NAME=each["Name"],
            HTTP_NAME=each["Properties"]["HttpProperties"]["HttpName"],
            RESOURCE_OWNER=_ownership(each),
        )
    ]
    return {"Namespaces": admitted, **token}


@api
def delete_namespace(call: Call) -> Body:
    namespace = call.world.namespace(call.request["Id"])
    if call.world.services_in(namespace):
        raise Refusal("ResourceInUse", "the namespace has services")

    def delete() -> None:
        call.world.namespaces.pop(namespace["Id"], None)

    return call.start("DELETE_NAMESPACE", {"NAMESPACE": namespace["Id"]}, delete)


@api
def create_service(call: Call) -> Body:
    request = call.request
    reference = request.get("NamespaceId") or request.get("DnsConfig", {}).get("NamespaceId")
    if not reference:
        raise invalid("a service needs a NamespaceId")
    namespace = call.world.namespace(reference)
    rules.check_service(request, namespace["Type"])
    fold = str if namespace["Type"] == "HTTP" else str.lower
    for other in (service.description for service in call.world.services_in(namespace)):
        if fold(other["Name"]) == fold(request["Name"]):
            members = {"ServiceId": other["Id"], "ServiceArn": other["Arn"]}
            raise Refusal("ServiceAlreadyExists", f"{other['Name']} exists", 400, **members)
    description = {
        **identity("srv", "service", call.region, namespace["ResourceOwner"]),
        **{key: request[key] for key in (*_SERVICE_OPTIONS, "CreatorRequestId") if key in request},
        "Name": request["Name"],
        "NamespaceId": namespace["Id"],
        "Type": "DNS_HTTP" if "DnsConfig" in request else "HTTP",
        "CreatedByAccount": ACCOUNT,
    }
    service = call.world.services[description["Id"]] = Service(description, namespace)
    service.tags = request.get("Tags", [])
    return {"Service": _described(service)}


@api
def list_tags_for_resource(call: Call) -> Body:
    service = call.world.service(call.request["ResourceARN"], "ResourceNotFoundException")
    return {"Tags": service.tags}


@api
def get_service(call: Call) -> Body:
    return {"Service": _described(call.world.service(call.request["Id"]))}


@api
def list_services(call: Call) -> Body:
    # As in AWS, the filter applies after paging, so a page can be empty and still have a token.
    local = [each for each in call.world.services.values() if call.is_local(each.description)]
    page, token = call.page(local, lambda s: s.description["Id"])
    by_id = [each for each in call.request.get("Filters", ()) if each["Name"] == "NAMESPACE_ID"]
    for criterion in by_id:
        criterion["Values"] = [_namespace_id(call, value) for value in criterion["Values"]]
    summaries = [
        {k: v for k, v in _described(s).items() if k not in ("CreatorRequestId", "NamespaceId")}
        for s in page
        if call.admits(NAMESPACE_ID=s.namespace["Id"], RESOURCE_OWNER=_ownership(s.namespace))
    ]
    return {"Services": summaries, **token}


@api
def update_service(call: Call) -> Body:
    service, change = call.world.service(call.request["Id"]), call.request["Service"]
    description = service.description
    if service.namespace["Type"] == "HTTP":
        raise invalid("a service in an HTTP namespace cannot be updated")
    if rules.record_types(change) != rules.record_types(description):
        raise invalid("record types cannot be changed")

    def update() -> None:
        description["DnsConfig"] = description.get("DnsConfig", {}) | change.get("DnsConfig", {})
        for key in ("Description", "HealthCheckConfig"):  # what is omitted is deleted
            description.pop(key, None)
            description.update({key: change[key]} if key in change else {})

    targets = {"SERVICE": description["Id"]}
    return call.start("UPDATE_SERVICE", targets, update, owner=description["ResourceOwner"])


@api
def delete_service(call: Call) -> Body:
    service = call.world.service(call.request["Id"])
    if service.instances or service.visible or service.running:
        raise Refusal("ResourceInUse", "the service has instances")
    del call.world.services[service.description["Id"]]
    return {}


@api
def get_operation(call: Call) -> Body:
    operation = call.world.operations.get(call.request["OperationId"])
    if operation is None or operation["OwnerAccount"] != call.request.get("OwnerAccount", ACCOUNT):
        raise Refusal("OperationNotFound", f"no operation {call.request['OperationId']}")
    return {"Operation": operation}


@api
def list_operations(call: Call) -> Body:
    admitted = [
        each
        for each in call.world.operations.values()
        if call.admits(
            NAMESPACE_ID=each["Targets"].get("NAMESPACE", ""),
            SERVICE_ID=each["Targets"].get("SERVICE", ""),
            STATUS=each["Status"],
            TYPE=each["Type"],
        )
    ]
    page, token = call.page(admitted, lambda each: each["Id"])
    return {"Operations": [{"Id": each["Id"], "Status": each["Status"]} for each in page], **token}


def _namespace_id(call: Call, reference: str) -> str:
    try:
        return str(call.world.namespace(reference)["Id"])
    except Refusal:
        return ""


def _ownership(namespace: Body) -> str:
    return "SELF" if namespace["ResourceOwner"] == ACCOUNT else "OTHER_ACCOUNTS"


def _described(service: Service) -> Body:
    return {**service.description, "InstanceCount": len(service.visible)}
