"""The emulator's model on the virtual clock, as the operator and everyone else reach it."""

import json
from typing import NamedTuple

from tests.simulation import names
from tests.simulation.seams import ACCOUNT, AwsError, Fault, Model, World, new_namespace


class Entry(NamedTuple):
    """One call of the operator's, as it arrived."""

    time: float
    operation: str
    service: str
    instance: str
    result: str
    request: dict


def is_write(operation):
    return not operation.startswith(("Get", "List", "Discover"))


def ttl_of(service):
    records = service.description.get("DnsConfig", {}).get("DnsRecords", ())
    return next((record["TTL"] for record in records), None)


class _TimedWorld(World):
    """Late effects come on time, not with the next request, so that the oracle sees each."""

    def __init__(self, loop, changed):
        super().__init__(clock=lambda: loop.now)
        self._loop = loop
        self._changed = changed

    def after(self, delay, effect):
        self._loop.call_later(delay, self._take_effect, effect)

    def _take_effect(self, effect):
        effect()
        self._changed()


class Cloud:
    """A service goes by NAMESPACE/SERVICE, with its namespace's name."""

    def __init__(self, simulation):
        self.journal = []
        self._simulation = simulation
        self._trace = simulation.trace
        self._world = _TimedWorld(simulation.loop, self._on_effect)
        self._model = Model(self._world)
        self._others = Model(self._world)  # whom no fault strikes
        self._running = {}
        self.tuning = self._world.tuning
        self.arns = {}
        self.add_namespace(names.DNS_NAMESPACE, "DNS_PRIVATE")
        self.add_namespace(names.HTTP_NAMESPACE, "HTTP")

    def add_namespace(self, name, kind, account=ACCOUNT):
        namespace = new_namespace(self._world, name, kind, names.REGION, account)
        self._world.namespaces[namespace["Id"]] = namespace
        self.arns[name] = namespace["Arn"]

    def clear(self):
        """Take every namespace and service away, and return a function that puts them back."""
        stores = self._world.namespaces, self._world.services
        saved = [dict(each) for each in stores]

        def replace_with(contents):
            for store, content in zip(stores, contents, strict=True):
                store.clear()
                store.update(content)

        replace_with([{}, {}])
        return lambda: replace_with(saved)

    def by_arn(self, name):
        """The other spelling of a service."""
        namespace, _, service = name.partition("/")
        return f"{self.arns[namespace]}/{service}"

    def by_name(self, text):
        for name, arn in self.arns.items():
            text = text.replace(arn, name)
        return text

    def services(self):
        return {service.name: service for service in self._world.services.values()}

    def instances(self, name):
        service = self.services().get(name)
        return service.instances if service else {}

    def calls(self, operation, since=0.0):
        return [each for each in self.journal if each.operation == operation and each.time >= since]

    def fault(self, action, operation="*", **scope):
        """Takes what the emulator's Fault does. Setting the result's `times` to 0 ends it."""
        self._trace.say("fault", f"AWS: {action} {operation} {scope or ''}")
        self._model.faults.append(fault := Fault(action, operation, **scope))
        return fault

    def heal(self):
        self._model.faults.clear()

    def create_service(self, name, *, creator="someone", record_type="A", custom_health=False):
        namespace, _, service = name.partition("/")
        request = {"Name": service, "NamespaceId": self.arns[namespace]}
        if namespace != names.HTTP_NAMESPACE:
            request["DnsConfig"] = {"DnsRecords": [{"Type": record_type, "TTL": 300}]}
        if custom_health:
            request["HealthCheckCustomConfig"] = {"FailureThreshold": 1}
        self._as_other("CreateService", name, request | {"CreatorRequestId": creator})

    def by_hand(self, operation, name, **request):
        """Make a call on an existing service, as anyone but the operator."""
        if service := self.services().get(name):
            key = "Id" if operation.endswith("Service") else "ServiceId"
            self._as_other(operation, name, {key: service.description["Id"], **request})

    async def transmit(self, operation, params):
        """Carry one of the operator's requests there, and its reply back."""
        simulation = self._simulation
        call = self._model.admit(operation, json.loads(json.dumps(params)), names.REGION)
        if is_write(operation):
            simulation.oracle.judge_call(operation, call.service_name, call.request)
        return await simulation.exchange(
            lambda: self._serve(operation, call), is_write=is_write(operation)
        )

    def _serve(self, operation, call):
        name, instance = call.service_name, call.request.get("InstanceId", "")
        reply = self._model.answer(operation, call)
        body = json.loads(json.dumps(reply.body))
        now = self._simulation.loop.now
        self.journal.append(Entry(now, operation, name, instance, reply.result, call.request))
        self._report(self.journal[-1], reply)
        if "OperationId" in body:
            self._running[body["OperationId"]] = self.journal[-1]
        if is_write(operation):
            self._simulation.oracle.observe()
        if reply.lost:
            return AwsError(operation, "NoReply", "the connection was closed")
        if reply.status != 200:
            body["ResponseMetadata"] = {"HTTPStatusCode": reply.status}
            return AwsError(operation, reply.result, body["Message"], reply=body)
        return body

    def _report(self, entry, reply):
        self._trace.count("AWS calls", f"{entry.operation}: {entry.result}")
        for action in reply.faults:
            self._trace.count("Faults that struck", f"AWS {action}")
        if entry.operation != "GetOperation" or reply.faults:
            faults = f" ({', '.join(reply.faults)})" if reply.faults else ""
            what = f"{entry.operation} {entry.service} {_details(entry.request)}".rstrip()
            self._trace.say("aws", f"{what} -> {entry.result}{faults}")

    def _as_other(self, operation, name, request):
        reply = self._others.answer(operation, self._others.admit(operation, request, names.REGION))
        self._trace.say("other", f"{operation} {name} {_details(request)} -> {reply.result}")
        self._trace.count("Other writers' calls", f"{operation}: {reply.result}")
        if reply.status == 200 and operation not in ("CreateService", "UpdateService"):
            self._simulation.oracle.note_unseen(name, request.get("InstanceId"))
        self._simulation.oracle.observe()

    def _on_effect(self):
        for operation_id, entry in list(self._running.items()):
            status = self._world.operations[operation_id]["Status"]
            if status in ("SUCCESS", "FAIL"):
                del self._running[operation_id]
                what = f"{entry.operation} {entry.service} {entry.instance}"
                self._trace.say("aws", f"{what} ends in {status}")
                self._trace.count("AWS operations", f"{entry.operation}: {status}")
                if (entry.operation, status) == ("RegisterInstance", "SUCCESS"):
                    self._simulation.oracle.note_registered(entry)
        self._simulation.oracle.observe()


def _details(request):
    attributes = request.get("Attributes", {})
    shown = names.POD_KEY, names.OWNER_KEY, names.INITIAL_HEALTH_KEY, "color", "version"
    records = request.get("Service", request).get("DnsConfig", {}).get("DnsRecords", ())
    parts = [
        request.get("InstanceId"),
        request.get("Status"),
        *map(attributes.get, shown),
        *(f"{record['Type']} TTL={record['TTL']}" for record in records),
        "HealthCheckCustomConfig" in request and "custom health",
    ]
    return " ".join(filter(None, parts))
