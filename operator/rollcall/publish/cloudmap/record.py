"""The record of one Cloud Map service that Rollcall has written to."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from rollcall.model.bodies import Body
from rollcall.model.cloudmap import Target
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap.adoption import Adoption
from rollcall.publish.records import Records, RecordStore


class ServiceRecord(NamedTuple):
    target: Target
    namespace_arn: str = ""
    """Names are not unique, and a name alone does not tell which account it was in."""
    sources: frozenset[SourceKey] = frozenset()
    """Those that may have instances there."""
    retained_by: frozenset[SourceKey] = frozenset()
    """Those whose last word was Retain. They stay listed when they are gone."""
    app_mesh_uids: frozenset[str] = frozenset()
    """The App Mesh controller marked a service that it created with its VirtualNode's UID."""
    adopted: Mapping[str, Adoption] = MappingProxyType({})

    def to_json(self) -> Body:
        app_mesh = {
            "appMeshUIDs": sorted(self.app_mesh_uids),
            "adopted": {
                i: [str(each.source), each.pod] for i, each in sorted(self.adopted.items())
            },
        }
        return {
            "namespaceName": self.target.namespace,
            "namespaceArn": self.namespace_arn,
            "serviceName": self.target.service,
            "sources": sorted(map(str, self.sources)),
            "retainedBy": sorted(map(str, self.retained_by)),
            **{key: value for key, value in app_mesh.items() if value},
        }


ServiceRecords = Records[Target, ServiceRecord]


def service_records(store: RecordStore, cluster_uid: str, region: str) -> ServiceRecords:
    return Records(store, "cloud-map", {"clusterUID": cluster_uid, "region": region}, _parse)


def _parse(raw: Body) -> tuple[Target, ServiceRecord]:
    target = Target(raw["namespaceName"], raw["serviceName"])
    adopted = raw.get("adopted", {}).items()
    return target, ServiceRecord(
        target=target,
        namespace_arn=raw["namespaceArn"],
        sources=frozenset(map(SourceKey.parse, raw["sources"])),
        retained_by=frozenset(map(SourceKey.parse, raw["retainedBy"])),
        app_mesh_uids=frozenset(raw.get("appMeshUIDs", ())),
        adopted={i: Adoption(SourceKey.parse(source), pod) for i, (source, pod) in adopted},
    )
