"""Finding, creating and deleting Cloud Map services. Namespaces are never created."""

from collections.abc import Callable

from rollcall.catalog.store import Catalog
from rollcall.clients.aws import AwsError
from rollcall.clients.cloudmap import CloudMap
from rollcall.clients.directory import Directory
from rollcall.model.aws import Namespace, NewService, Service
from rollcall.model.cloudmap import CloudMapSpec, Target
from rollcall.model.pods import family_of
from rollcall.model.problems import RollcallError
from rollcall.publish.cloudmap.attributes import RECORD_TYPE
from rollcall.publish.cloudmap.record import ServiceRecord
from rollcall.runtime.settings import Settings


class Lifecycle:
    def __init__(
        self, cloud_map: CloudMap, catalog: Catalog, settings: Settings, cluster_uid: str
    ) -> None:
        self.directory = Directory(cloud_map)
        self._cloud_map = cloud_map
        self._catalog = catalog
        self._settings = settings
        self._cluster_uid = cluster_uid

    async def create(self, namespace: Namespace, spec: CloudMapSpec) -> Service:
        new = NewService(
            name=spec.target.service,
            creator=_creator(self._cluster_uid),
            record_types=spec.record_types or self._default_record_types(),
            ttl=self._settings.default_ttl if spec.ttl is None else spec.ttl,
            custom_health=(spec.health_check or self._settings.default_health_check) == "Custom",
        )
        return await self.directory.create(namespace, new)

    def is_ours(self, described: Service, record: ServiceRecord) -> bool:
        return created_by(described, self._cluster_uid, record)

    async def delete_if_ours(
        self, service: Service, record: ServiceRecord, still_unwanted: Callable[[], bool]
    ) -> bool:
        """Return whether the service is gone."""

        async def proceed() -> None:
            if not still_unwanted():
                raise RollcallError("WantedAgain", "The service is wanted again, and will stay.")

        try:
            if not self.is_ours(await self._cloud_map.describe(service), record):
                return False
            await self._cloud_map.delete_service(service, proceed)
        except AwsError as error:
            if error.code != "ServiceNotFound":
                raise
        return True

    def _default_record_types(self) -> frozenset[str]:
        """For the cluster's primary address family, which any pod's first IP shows."""
        primary = next((pod.ips[0] for pod in self._catalog.pods.values() if pod.ips), None)
        return frozenset({RECORD_TYPE[family_of(primary)] if primary else "A"})


def created_by(described: Service, cluster_uid: str, record: ServiceRecord) -> bool:
    creator = described.creator
    return creator.startswith(_creator(cluster_uid)) or creator in record.app_mesh_uids


def _creator(cluster_uid: str) -> str:
    return f"rollcall-{cluster_uid}-"


def no_namespace(target: Target, region: str) -> RollcallError:
    return RollcallError(
        "NamespaceNotFound",
        f"There is no Cloud Map namespace {target.namespace} in {region}, and Rollcall never "
        "creates one. Correct the name, or create it: aws servicediscovery create-http-namespace "
        f"--name {target.namespace}",
    )


def no_service(target: Target) -> RollcallError:
    return RollcallError(
        "ServiceNotFound",
        f"Waiting for the Cloud Map service {target}, which Rollcall has been told not to create. "
        "Create it, or let Rollcall do so.",
    )
