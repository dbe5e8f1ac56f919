"""The record of one Cloud Map service that Rollcall has written to."""

from typing import NamedTuple

from rollcall.model.bodies import Body
from rollcall.model.cloudmap import Target
from rollcall.model.sources import SourceKey
from rollcall.publish.records import Records, RecordStore


class ServiceRecord(NamedTuple):
    target: Target
    namespace_arn: str
    """Names are not unique, and a name alone does not tell which account it was in."""
    sources: frozenset[SourceKey]
    """Those that may have instances there."""
    retained_by: frozenset[SourceKey]
    """Those whose last word was Retain. They stay listed when they are gone."""

    def to_json(self) -> Body:
        return {
            "namespaceName": self.target.namespace,
            "namespaceArn": self.namespace_arn,
            "serviceName": self.target.service,
            "sources": sorted(map(str, self.sources)),
            "retainedBy": sorted(map(str, self.retained_by)),
        }


ServiceRecords = Records[Target, ServiceRecord]


def service_records(store: RecordStore, cluster_uid: str, region: str) -> ServiceRecords:
    return Records(store, "cloud-map", {"clusterUID": cluster_uid, "region": region}, _parse)


def _parse(raw: Body) -> tuple[Target, ServiceRecord]:
    target = Target(raw["namespaceName"], raw["serviceName"])
    sources = frozenset(map(SourceKey.parse, raw["sources"]))
    return target, ServiceRecord(
        target, raw["namespaceArn"], sources, frozenset(map(SourceKey.parse, raw["retainedBy"]))
    )
