"""The operations on instances."""

import random

from rollcall.model.bodies import Body
from rollcall.sandbox.cloudmap import rules
from rollcall.sandbox.cloudmap.calls import Call, api
from rollcall.sandbox.cloudmap.state import ACCOUNT, Instance, Service
from rollcall.sandbox.cloudmap.validation import Refusal


@api
def register_instance(call: Call) -> Body:
    service, attributes = call.world.service(call.request["ServiceId"]), call.request["Attributes"]
    rules.check_attributes(attributes, service.description)
    _check_idle(call, service)
    if call.request["InstanceId"] not in service.instances:
        _check_quotas(call, service)
    initial = attributes.get("AWS_INIT_HEALTH_STATUS", "HEALTHY")
    instance = Instance(attributes, initial if service.has_custom_health else "UNKNOWN")
    return _change(call, "REGISTER_INSTANCE", service, instance)


@api
def deregister_instance(call: Call) -> Body:
    service = call.world.service(call.request["ServiceId"])
    _check_idle(call, service)
    _visible(service, call.request["InstanceId"])
    return _change(call, "DEREGISTER_INSTANCE", service, None)


@api
def get_instance(call: Call) -> Body:
    service = call.world.service(call.request["ServiceId"], "InstanceNotFound")
    instance_id = call.request["InstanceId"]
    return {
        "Instance": {"Id": instance_id, "Attributes": _visible(service, instance_id).attributes}
    }


@api
def list_instances(call: Call) -> Body:
    visible = call.world.service(call.request["ServiceId"]).visible
    page, token = call.page(list(visible), str)
    return {"Instances": [{"Id": i, "Attributes": visible[i].attributes} for i in page], **token}


@api
def get_instances_health_status(call: Call) -> Body:
    service = call.world.service(call.request["ServiceId"], "InstanceNotFound")
    if not service.has_custom_health:
        raise Refusal("InstanceNotFound", "the service has no health check")
    page, token = call.page(call.request.get("Instances") or list(service.visible), str)
    return {"Status": {each: _visible(service, each).health for each in page}, **token}


@api
def update_instance_custom_health_status(call: Call) -> Body:
    service, status = call.world.service(call.request["ServiceId"]), call.request["Status"]
    if "HealthCheckConfig" in service.description:
        raise Refusal("CustomHealthNotFound", "the service has a Route 53 health check")
    if not service.has_custom_health:
        raise Refusal("ServiceNotFound", "the service has no health check")
    shown = _visible(service, call.request["InstanceId"])
    # Reads may still show an earlier registration, but a report is about the latest one.
    instance = service.instances.get(call.request["InstanceId"], shown)
    if status == instance.health:
        instance.reported = None  # which cancels a contrary report
    elif instance.reported is None:
        report = instance.reported = object()

        def take_effect() -> None:
            if instance.reported is report:
                instance.health, instance.reported = status, None

        call.world.after(call.world.tuning.health_delay, take_effect)
    return {}


@api
def discover_instances(call: Call) -> Body:
    request, service = call.request, _discoverable(call)
    found = _having(service.visible, request.get("QueryParameters", {}))
    wanted = request.get("HealthStatus", "HEALTHY")
    if service.has_custom_health and wanted != "ALL":
        health = wanted.removesuffix("_OR_ELSE_ALL")
        fallback = found if health != wanted else {}
        found = {i: each for i, each in found.items() if each.health == health} or fallback
    found = _having(found, request.get("OptionalParameters", {})) or found
    chosen = random.sample(list(found), min(len(found), request.get("MaxResults", 100)))
    names = {key: request[key] for key in ("NamespaceName", "ServiceName")}
    return {
        "Instances": [
            {"InstanceId": i, "HealthStatus": found[i].health, "Attributes": found[i].attributes}
            | names
            for i in chosen
        ],
        "InstancesRevision": service.revision,
    }


@api
def discover_instances_revision(call: Call) -> Body:
    return {"InstancesRevision": _discoverable(call).revision}


def _change(call: Call, kind: str, service: Service, instance: Instance | None) -> Body:
    instance_id = call.request["InstanceId"]

    def store(place: dict[str, Instance]) -> None:
        place.pop(instance_id, None)
        place.update({instance_id: instance} if instance else {})

    def show() -> None:
        store(service.visible)
        service.revision += 1

    def apply() -> None:
        store(service.instances)
        # Writes show in order, even if the lag has just been shortened.
        service.unshown.append(show)
        call.world.after(call.world.tuning.read_lag, lambda: service.unshown.pop(0)())

    reply = call.start(
        kind,
        {"SERVICE": service.description["Id"], "INSTANCE": instance_id},
        apply,
        owner=service.description["ResourceOwner"],
        end=lambda: service.running.pop(instance_id),
    )
    service.running[instance_id] = reply["OperationId"]
    return reply


def _check_idle(call: Call, service: Service) -> None:
    if running := service.running.get(call.request["InstanceId"]):
        message = "another operation on this instance is running"
        raise Refusal("DuplicateRequest", message, DuplicateOperationId=running)


def _check_quotas(call: Call, service: Service) -> None:
    def size(each: Service) -> int:
        return len(each.instances) + len(each.running.keys() - each.instances.keys())

    tuning = call.world.tuning
    if size(service) >= tuning.instances_per_service:
        raise Refusal("ResourceLimitExceeded", "the service has too many instances")
    if sum(map(size, call.world.services_in(service.namespace))) >= tuning.instances_per_namespace:
        raise Refusal("ResourceLimitExceeded", "the namespace has too many instances")


def _visible(service: Service, instance_id: str) -> Instance:
    if instance_id not in service.visible:
        raise Refusal("InstanceNotFound", f"no instance {instance_id}")
    return service.visible[instance_id]


def _having(instances: dict[str, Instance], attributes: Body) -> dict[str, Instance]:
    return {i: e for i, e in instances.items() if attributes.items() <= e.attributes.items()}


def _discoverable(call: Call) -> Service:
    name, owner = call.request["NamespaceName"], call.request.get("OwnerAccount", ACCOUNT)
    for namespace in filter(call.is_local, call.world.namespaces.values()):
        http_name = namespace["Properties"]["HttpProperties"]["HttpName"]
        if (http_name, namespace["ResourceOwner"]) == (name, owner):
            for service in call.world.services_in(namespace):
                if service.description["Name"] == call.request["ServiceName"]:
                    return service
            raise Refusal("ServiceNotFound", f"no service {call.request['ServiceName']}")
    raise Refusal("NamespaceNotFound", f"no namespace {name}")
