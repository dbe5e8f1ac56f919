"""Clients that read as usual, and log and count each write in place of sending it."""

import logging
import uuid
from collections import defaultdict
from collections.abc import Set
from typing import Any

from rollcall.clients.aws import Aws, Proceed
from rollcall.clients.cloudmap import CloudMap
from rollcall.clients.kube import Kube, resource_of
from rollcall.model.aws import Attributes, Namespace, NewService, Service
from rollcall.model.bodies import Body
from rollcall.runtime import metrics

log = logging.getLogger(__name__)

_IMAGINED = "dry-run"


def _would(operation: str, what: str) -> None:
    log.info("Dry run: would %s %s.", operation, what)
    metrics.DRY_RUN_CHANGES.labels(operation).inc()


class DryRunKube(Kube):
    """An object never changes, so it is planned again and again; it is mentioned once."""

    def __init__(self, real: Kube) -> None:
        super().__init__(real.login, real._session)
        self._mentioned: set[tuple[str, str]] = set()

    async def _call(self, method: str, path: str, **options: Any) -> Body:
        if method == "GET":
            return await super()._call(method, path, **options)
        body = options["json"]
        metadata = body.get("metadata", {})
        name = (
            metadata.get("generateName", "") + "*" if "name" not in metadata else metadata["name"]
        )
        what = f"{path}/{name}" if method == "POST" else path
        if (method, what) not in self._mentioned:
            self._mentioned.add((method, what))
            _would(f"{method} {resource_of(path)}", what)
        namespace = path.partition("/namespaces/")[2].partition("/")[0]
        served = {
            "name": name,
            "namespace": namespace,
            "uid": uuid.uuid4().hex,
            "resourceVersion": "1",
        }
        return {**body, "metadata": served | metadata}


class DryRunCloudMap(CloudMap):
    """Reads show the writes that would have been made, so each is planned once."""

    def __init__(self, aws: Aws) -> None:
        super().__init__(aws)
        self._instances: defaultdict[str, dict[str, Attributes | None]] = defaultdict(dict)
        self._health: defaultdict[str, dict[str, bool]] = defaultdict(dict)
        self._ttls: dict[str, int] = {}

    async def create_service(
        self, namespace: Namespace, new: NewService, proceed: Proceed
    ) -> Service:
        _would("CreateService", f"{namespace.name}/{new.name}")
        records, ttl = (
            (new.record_types, new.ttl) if namespace.has_dns else (frozenset[str](), None)
        )
        return Service(
            _IMAGINED,
            f"{namespace.arn}/{new.name}",
            new.name,
            records,
            new.custom_health,
            ttl,
            namespace.name,
            creator=new.creator,
            weighted=new.weighted,
        )

    async def delete_service(self, service: Service, proceed: Proceed) -> None:
        _would("DeleteService", str(service))

    async def update_ttl(self, service: Service, ttl: int, proceed: Proceed) -> None:
        _would("UpdateService", f"{service}, to a TTL of {ttl}")
        self._ttls[service.arn] = ttl

    async def register(
        self, service: Service, instance_id: str, attributes: Attributes, proceed: Proceed
    ) -> None:
        _would("RegisterInstance", f"{instance_id} in {service} with {dict(attributes)}")
        self._instances[service.arn][instance_id] = attributes
        self._health[service.arn].setdefault(instance_id, True)

    async def deregister(self, service: Service, instance_id: str, proceed: Proceed) -> None:
        _would("DeregisterInstance", f"{instance_id} from {service}")
        self._instances[service.arn][instance_id] = None
        self._health[service.arn].pop(instance_id, None)

    async def report_health(
        self, service: Service, instance_id: str, healthy: bool, proceed: Proceed
    ) -> None:
        _would("UpdateInstanceCustomHealthStatus", f"{instance_id} in {service} to {healthy=}")
        self._health[service.arn][instance_id] = healthy

    async def describe(self, service: Service) -> Service:
        found = service if service.id == _IMAGINED else await super().describe(service)
        return found._replace(ttl=self._ttls.get(service.arn, found.ttl))

    async def instances(self, service: Service) -> dict[str, Attributes]:
        real = {} if service.id == _IMAGINED else await super().instances(service)
        imagined = self._instances[service.arn].items()
        self._instances[service.arn] = {i: found for i, found in imagined if found or i in real}
        merged = {**real, **self._instances[service.arn]}
        return {instance_id: found for instance_id, found in merged.items() if found is not None}

    async def health(self, service: Service, only: Set[str] | None = None) -> dict[str, bool]:
        real = {} if service.id == _IMAGINED else await super().health(service, only)
        return real | self._health[service.arn]
