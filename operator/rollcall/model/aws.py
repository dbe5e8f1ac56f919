"""What Cloud Map holds: namespaces, services and the attributes of instances."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from rollcall.model.bodies import Body

Attributes = Mapping[str, str]


class Namespace(NamedTuple):
    id: str
    arn: str
    name: str
    has_dns: bool
    http_name: str = ""
    """By which it is discovered. It differs from `name` when that has been used before."""
    owner: str | None = None
    """The account, if the namespace is addressed by ARN, as one that is shared must be."""

    def by_arn(self) -> "Namespace":
        return self._replace(id=self.arn, owner=self.arn.split(":")[4])


class Service(NamedTuple):
    id: str
    arn: str
    name: str
    record_types: frozenset[str]
    custom_health: bool
    ttl: int | None = None
    namespace: str = ""
    owner: str | None = None
    creator: str | None = None
    """Its CreatorRequestId. None if it comes from a listing, which does not tell."""
    other_settings: Body = MappingProxyType({})
    """What an update would delete if it did not repeat it."""
    weighted: bool = False
    """Its routing policy, which alias and CNAME records need."""

    @property
    def route53_health(self) -> bool:
        """Whether Route 53 probes each instance."""
        return "HealthCheckConfig" in self.other_settings

    def takes_same_instances(self, other: "Service") -> bool:
        ours, theirs = ((s.record_types, s.custom_health, s.route53_health) for s in (self, other))
        return ours == theirs

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else f"{self.name} ({self.id})"


class NewService(NamedTuple):
    name: str
    creator: str
    """The start of its CreatorRequestId, by which it is known as ours later."""
    record_types: frozenset[str]
    ttl: int
    custom_health: bool
    weighted: bool = False
    tags: tuple[tuple[str, str], ...] = ()


def account_of(arn: str) -> str:
    """The part of an ARN that names its partition, region and account."""
    return arn.rpartition(":")[0]


def region_of(name: str) -> str:
    """The region in an ARN. It is empty for anything else, such as a namespace's name."""
    parts = name.split(":")
    return parts[3] if len(parts) > 5 and parts[0] == "arn" else ""


def health_status(healthy: bool) -> str:
    return "HEALTHY" if healthy else "UNHEALTHY"


def parse_namespace(raw: Body) -> Namespace:
    http_name = raw.get("Properties", {}).get("HttpProperties", {}).get("HttpName", raw["Name"])
    return Namespace(raw["Id"], raw["Arn"], raw["Name"], raw["Type"] != "HTTP", http_name)


def parse_service(raw: Body, namespace: str, owner: str | None, *, listed: bool = False) -> Service:
    records = (raw.get("DnsConfig") or {}).get("DnsRecords", ())
    return Service(
        id=raw["Arn"] if owner else raw["Id"],
        arn=raw["Arn"],
        name=raw["Name"],
        record_types=frozenset(record["Type"] for record in records),
        # The configuration may be an empty object, which is falsy.
        custom_health=raw.get("HealthCheckCustomConfig") is not None,
        weighted=(raw.get("DnsConfig") or {}).get("RoutingPolicy") == "WEIGHTED",
        ttl=min((record["TTL"] for record in records), default=None),
        namespace=namespace,
        owner=owner,
        creator=None if listed else raw.get("CreatorRequestId", ""),
        other_settings={
            key: raw[key] for key in ("Description", "HealthCheckConfig") if key in raw
        },
    )
