"""The record of one Cloud Map service that Rollcall has written to, under one of its names."""

import contextlib
import json
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import NamedTuple

from rollcall.model.bodies import Body
from rollcall.model.cloudmap import Target
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap.ownership import Adoption
from rollcall.publish.records.formats import Records, entries_of
from rollcall.publish.records.store import RecordStore

_KIND = "cloud-map"

DEPARTED = SourceKey("*", "*", "*")
"""In `retained_by`, stands for every source that said Retain and has left."""


class ServiceRecord(NamedTuple):
    target: Target
    namespace_arn: str
    """Names are not unique, and a name alone does not tell which account it was in."""
    service_id: str = ""
    """Lets a new leader find the service without listing all the others."""
    sources: Mapping[SourceKey, str] = MappingProxyType({})
    """Those that may have instances there, with their UIDs where these are known."""
    draining: frozenset[SourceKey] = frozenset()
    """Those whose instances are being removed, and must not come back after a restart."""
    retained_by: frozenset[SourceKey] = frozenset()
    protect: Mapping[SourceKey, bool] = MappingProxyType({})
    """For each source whose protection is not the default."""
    app_mesh_uids: frozenset[str] = frozenset()
    adopted: Mapping[str, Adoption] = MappingProxyType({})
    migrated: bool = True
    """False if it was found in format 1. It then differs from what it should be, and is saved."""

    @property
    def namespaces(self) -> Collection[str]:
        return {key.namespace for key in self.sources}

    @property
    def needed_after_rollback(self) -> bool:
        """Nothing else says that the service must outlive its present sources."""
        return bool(self.sources) and DEPARTED in self.retained_by

    def migrating(self, newer_format: "ServiceRecord | None") -> "ServiceRecord":
        """Keep what either says, since an earlier release may have run after a later one.

        A source that is listed in vain is drained of nothing, and a Retain only keeps a service.
        """
        if newer_format is None or newer_format.namespace_arn != self.namespace_arn:
            return self._replace(migrated=False)
        return newer_format._replace(
            sources={**self.sources, **newer_format.sources},
            retained_by=self.retained_by | newer_format.retained_by,
            app_mesh_uids=self.app_mesh_uids | newer_format.app_mesh_uids,
            adopted={**newer_format.adopted, **self.adopted},
            migrated=False,
        )

    def to_json(self) -> Body:
        sources = sorted(self.sources, key=str)
        optional = {
            "serviceID": self.service_id,
            "sourceUIDs": [self.sources[key] for key in sources],
            "draining": sorted(map(str, self.draining)),
            "protect": {str(key): value for key, value in sorted(self.protect.items())},
            "appMeshUIDs": sorted(self.app_mesh_uids),
            "adopted": {
                i: [str(each.source), each.pod] for i, each in sorted(self.adopted.items())
            },
        }
        return {
            "namespaceName": self.target.namespace,
            "namespaceArn": self.namespace_arn,
            "serviceName": self.target.service,
            "sources": list(map(str, sources)),
            "retainedBy": sorted(map(str, self.retained_by)),
            **{key: value for key, value in optional.items() if value},
        }


ServiceRecords = Records[Target, ServiceRecord]


def service_records(store: RecordStore, cluster_uid: str, region: str) -> ServiceRecords:
    return Records(store, _KIND, {"clusterUID": cluster_uid, "region": region}, _parse)


def recorded_regions(store: RecordStore, cluster_uid: str) -> set[str]:
    """The regions in which this cluster has records. Entries that cannot be read are skipped."""
    regions = set()
    for text in entries_of(store, _KIND):
        with contextlib.suppress(ValueError, KeyError, TypeError):
            if (raw := json.loads(text))["clusterUID"] == cluster_uid:
                regions.add(str(raw["region"]))
    return regions


def _parse(raw: Body) -> tuple[Target, ServiceRecord]:
    target = Target(raw["namespaceName"], raw["serviceName"])
    sources = list(map(SourceKey.parse, raw["sources"]))
    uids = dict(zip(sources, raw.get("sourceUIDs", ()), strict=False))
    adopted = raw.get("adopted", {}).items()
    return target, ServiceRecord(
        target=target,
        namespace_arn=raw["namespaceArn"],
        service_id=raw.get("serviceID", ""),
        sources={key: uids.get(key, "") for key in sources},
        draining=frozenset(map(SourceKey.parse, raw.get("draining", ()))),
        retained_by=frozenset(map(SourceKey.parse, raw["retainedBy"])),
        protect={SourceKey.parse(key): bool(each) for key, each in raw.get("protect", {}).items()},
        app_mesh_uids=frozenset(raw.get("appMeshUIDs", ())),
        adopted={i: Adoption(SourceKey.parse(source), pod) for i, (source, pod) in adopted},
    )
