"""The Cloud Map API, in Rollcall's terms."""

import asyncio
import logging
import uuid
from collections.abc import Set

from rollcall.clients.aws import Aws, AwsError, Proceed
from rollcall.model.aws import (
    Attributes,
    Namespace,
    NewService,
    Service,
    account_of,
    health_status,
    parse_namespace,
    parse_service,
    region_of,
)
from rollcall.model.bodies import Body
from rollcall.runtime import metrics
from rollcall.runtime.pacing import backoff

log = logging.getLogger(__name__)


_UNFINISHED = ("SUBMITTED", "PENDING")
_MOST_INSTANCES = 1000  # in a service, by AWS's quota
_FAILED_POLLS = 5
_MOST_POLLS = 300  # about ten minutes


class CloudMap:
    def __init__(self, aws: Aws) -> None:
        self.region = aws.region
        self._aws = aws
        self._warned: set[str] = set()

    async def namespaces(self, region: str = "") -> list[Namespace]:
        return [
            parse_namespace(raw)
            async for page in self._aws.in_region(region).pages("ListNamespaces")
            for raw in page["Namespaces"]
        ]

    async def services(self, namespace: Namespace) -> list[Service]:
        filters = [{"Name": "NAMESPACE_ID", "Values": [namespace.id], "Condition": "EQ"}]
        pages = self._at(namespace).pages("ListServices", Filters=filters)
        return [
            parse_service(raw, namespace.name, namespace.owner, listed=True)
            async for page in pages
            for raw in page["Services"]
        ]

    async def every_service(self) -> list[Service]:
        """In far fewer calls than one listing for each namespace, which these do not name."""
        pages = self._aws.pages("ListServices")
        listed = [raw async for page in pages for raw in page["Services"]]
        return [parse_service(raw, "", None, listed=True) for raw in listed]

    async def service_by_id(self, namespace: Namespace, service_id: str) -> Service:
        arn = f"{account_of(namespace.arn)}:service/{service_id}"
        reply = await self._at(namespace).call(
            "GetService", Id=arn if namespace.owner else service_id
        )
        return parse_service(reply["Service"], namespace.name, namespace.owner)

    async def create_service(
        self, namespace: Namespace, new: NewService, proceed: Proceed
    ) -> Service:
        request: dict[str, object] = {"Name": new.name, "NamespaceId": namespace.id}
        request["CreatorRequestId"] = new.creator + uuid.uuid4().hex[:16]
        if namespace.has_dns:
            records = [{"Type": kind, "TTL": new.ttl} for kind in sorted(new.record_types)]
            policy = "WEIGHTED" if new.weighted else "MULTIVALUE"
            request["DnsConfig"] = {"RoutingPolicy": policy, "DnsRecords": records}
        if new.custom_health:
            request["HealthCheckCustomConfig"] = {"FailureThreshold": 1}
        if new.tags:
            request["Tags"] = [{"Key": k, "Value": v} for k, v in dict(new.tags).items()]
        reply = await self._at(namespace).call("CreateService", proceed, **request)
        return parse_service(reply["Service"], namespace.name, namespace.owner)

    async def describe(self, service: Service) -> Service:
        return parse_service(
            (await self._at(service).call("GetService", Id=service.id))["Service"],
            service.namespace,
            service.owner,
        )

    async def namespace_id_of(self, service: Service) -> str:
        return str(
            (await self._at(service).call("GetService", Id=service.id))["Service"]["NamespaceId"]
        )

    async def update_ttl(self, service: Service, ttl: int, proceed: Proceed) -> None:
        service = await self.describe(service)  # an update deletes what it does not repeat
        if service.ttl == ttl:
            return
        records = [{"Type": kind, "TTL": ttl} for kind in sorted(service.record_types)]
        change = {**service.other_settings, "DnsConfig": {"DnsRecords": records}}
        reply = await self._at(service).call(
            "UpdateService", proceed, Id=service.id, Service=change
        )
        await self._finish("UpdateService", service, reply)

    async def delete_service(self, service: Service, proceed: Proceed) -> None:
        await self._at(service).call("DeleteService", proceed, Id=service.id)

    async def instances(self, service: Service) -> dict[str, Attributes]:
        pages = self._at(service).pages("ListInstances", ServiceId=service.id)
        return {
            raw["Id"]: raw.get("Attributes", {})
            async for page in pages
            for raw in page["Instances"]
        }

    async def discover(
        self, namespace: Namespace, service: str, having: Attributes
    ) -> dict[str, Attributes]:
        """The healthy instances. There is no paging, and by default only 100 would come."""
        reply = await self._at(namespace).call(
            "DiscoverInstances",
            NamespaceName=namespace.http_name,
            ServiceName=service,
            MaxResults=_MOST_INSTANCES,
            HealthStatus="HEALTHY",
            **({"QueryParameters": having} if having else {}),
            **({"OwnerAccount": namespace.owner} if namespace.owner else {}),
        )
        healthy = (raw for raw in reply["Instances"] if raw.get("HealthStatus") != "UNHEALTHY")
        return {raw["InstanceId"]: raw.get("Attributes", {}) for raw in healthy}

    async def instance(self, service: Service, instance_id: str) -> Attributes | None:
        """Read one instance. If the IAM policy denies that, list them all instead."""
        try:
            request = {"ServiceId": service.id, "InstanceId": instance_id}
            reply = await self._at(service).call("GetInstance", **request)
        except AwsError as error:
            if error.code == "InstanceNotFound":
                return None
            if error.problem.reason != "AccessDenied":
                raise
            self._warn_once("Each write needs a whole listing", error)
            return (await self.instances(service)).get(instance_id)
        return dict(reply["Instance"].get("Attributes", {}))

    async def register(
        self, service: Service, instance_id: str, attributes: Attributes, proceed: Proceed
    ) -> None:
        """Returns once the operation has succeeded."""
        await self._operate(
            "RegisterInstance", service, proceed, InstanceId=instance_id, Attributes=attributes
        )

    async def deregister(self, service: Service, instance_id: str, proceed: Proceed) -> None:
        """Returns once the operation has succeeded."""
        await self._operate("DeregisterInstance", service, proceed, InstanceId=instance_id)

    async def health(self, service: Service, only: Set[str] | None = None) -> dict[str, bool]:
        """Whether each instance, or at least each of `only`, is healthy, if that is known."""
        if only is None:
            return await self._read_health(service)
        try:
            return await self._read_health(service, Instances=sorted(only))
        except AwsError as error:
            if error.code != "InstanceNotFound":
                raise
        # One instance that reads do not show, such as a new one, fails the whole request.
        return {} if len(only) == 1 else await self._read_health(service)

    async def _read_health(self, service: Service, **request: object) -> dict[str, bool]:
        request["ServiceId"] = service.id
        return {
            instance_id: status == "HEALTHY"
            async for page in self._at(service).pages("GetInstancesHealthStatus", **request)
            for instance_id, status in page.get("Status", {}).items()
            if status != "UNKNOWN"
        }

    async def report_health(
        self, service: Service, instance_id: str, healthy: bool, proceed: Proceed
    ) -> None:
        request = {
            "ServiceId": service.id,
            "InstanceId": instance_id,
            "Status": health_status(healthy),
        }
        await self._at(service).call("UpdateInstanceCustomHealthStatus", proceed, **request)

    async def unfinished_operations(self, service: Service) -> set[str] | None:
        """The IDs of those that are still running, or None if we may not ask."""
        filters = [
            {"Name": "SERVICE_ID", "Values": [service.id.rpartition("/")[2]], "Condition": "EQ"},
            {"Name": "STATUS", "Values": list(_UNFINISHED), "Condition": "IN"},
        ]
        try:
            return {
                raw["Id"]
                async for page in self._at(service).pages("ListOperations", Filters=filters)
                for raw in page["Operations"]
                if raw["Status"] in _UNFINISHED
            }
        except AwsError as error:
            if error.problem.reason != "AccessDenied":
                raise
            self._warn_once("Cleanup after a restart is slower", error)
            return None

    async def outcome(self, service: Service, operation_id: str) -> Body:
        """Poll an operation to its end. Losing sight of it is a lost reply, not a failure."""
        failures, owner = 0, {"OwnerAccount": service.owner} if service.owner else {}
        for poll in range(1, _MOST_POLLS):
            await asyncio.sleep(backoff(poll + failures, first=0.1, limit=2.0))
            try:
                reply = await self._at(service).call(
                    "GetOperation", OperationId=operation_id, **owner
                )
            except AwsError as error:
                failures += 1
                if error.problem.reason == "AccessDenied" or failures == _FAILED_POLLS:
                    error.uncertain = True
                    raise
                continue
            operation: Body = reply["Operation"]
            if operation["Status"] not in _UNFINISHED:
                metrics.CLOUD_MAP_OPERATIONS.labels(operation["Status"]).inc()
                return operation
        raise AwsError("GetOperation", "NoReply", f"{operation_id} has not finished in time")

    def _at(self, resource: Namespace | Service) -> Aws:
        return self._aws.in_region(region_of(resource.arn))

    def _warn_once(self, cost: str, denial: AwsError) -> None:
        if cost not in self._warned:
            self._warned.add(cost)
            log.warning("%s without an optional permission. %s", cost, denial)

    async def _operate(
        self, call: str, service: Service, proceed: Proceed, **params: object
    ) -> None:
        await self._finish(
            call,
            service,
            await self._at(service).call(call, proceed, ServiceId=service.id, **params),
        )

    async def _finish(self, call: str, service: Service, reply: Body) -> None:
        operation = await self.outcome(service, reply["OperationId"])
        if operation["Status"] != "SUCCESS":
            code = operation.get("ErrorCode", "FAIL")
            self._at(service).note_failure(call, code)
            raise AwsError(call, code, operation.get("ErrorMessage", "no detail"))
