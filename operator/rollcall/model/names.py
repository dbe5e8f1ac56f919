"""The names that a source may ask for, and which of two claims to a name yields. No state."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rollcall.model.imports import cloud_map_service_of
from rollcall.model.kinds import kind_of, subdomains
from rollcall.model.problems import Problem
from rollcall.model.sources import CLUSTER_SET, Source, SourceKey
from rollcall.model.tenancy import AllowRule, denied_reason, hostname_denied_reason

NAMESPACES_KEY = "rollcall.dev/namespaces"
"""In an xDS client's node metadata: the namespaces whose names its wildcards are to cover."""

CLUSTER_SET_DOMAIN = "clusterset.local"
CLUSTER_SET_ZONE = f"svc.{CLUSTER_SET_DOMAIN}"

_NAME = re.compile(r"(?=.{1,253}$)[\w-]{1,63}(\.[\w-]{1,63})*", re.ASCII)
_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


class NameClaim(NamedTuple):
    """A source's request for a name. A source's own name sorts first, and then the oldest."""

    extra: bool
    created: float
    key: SourceKey
    name: str
    shared: bool
    """It is a Cloud Map name, which all the sources of that service have together."""
    is_empty: bool = False
    """It is a hostname of a source with no pods, and so is only there for routes to attach to."""

    @property
    def is_optional(self) -> bool:
        """An import has not asked for its Cloud Map name, so it yields to all, and silently."""
        return self.created == math.inf

    def excludes(self, other: "NameClaim") -> bool:
        if self.name == other.name:
            return not (self.key == other.key or self._can_share(other))
        nested = is_under(self.name, other.name) or is_under(other.name, self.name)
        # Each pod has a name under its source's, which another must not be able to answer for.
        protected = self.key.namespace != other.key.namespace or not self.extra
        return nested and protected and not (self.shared and other.shared)

    def _can_share(self, other: "NameClaim") -> bool:
        """A Cloud Map name has room for one empty hostname, of its sources' own namespace."""
        if self.shared and other.shared:
            return True
        for_routes = (self.shared and other.is_empty) or (self.is_empty and other.shared)
        return for_routes and self.key.namespace == other.key.namespace


class NameRules(NamedTuple):
    """Which names a source may ask for, given the operator's flags."""

    cluster_domain: str
    zones: Sequence[str]
    allow: Sequence[AllowRule]

    def own_name(self, key: SourceKey) -> str | None:
        if key.kind == CLUSTER_SET:
            return f"{key.name}.{key.namespace}.{CLUSTER_SET_ZONE}"
        subdomain = kind_of(key).subdomain
        name = f"{key.name}.{key.namespace}.{subdomain}.{self.cluster_domain}"
        return name if subdomain and is_name(name) else None

    def short_forms(self, name: str) -> list[str]:
        """Return the shorter names that a pod's DNS search path completes to this one.

        A Service's bare name is not among them, since its meaning depends on who asks. Nor is a
        form that could be someone's whole name, so no two names have a form in common.
        """
        if not is_under(name, self.cluster_domain):
            return []
        forms = [stem := name.removesuffix(f".{self.cluster_domain}")]
        if stem.endswith(".svc") and stem.count(".") == 2:
            forms.append(stem.removesuffix(".svc"))
        return [each for each in forms if not any(is_under(each, z) for z in self.all_zones)]

    @property
    def all_zones(self) -> tuple[str, ...]:
        return self.cluster_domain, CLUSTER_SET_ZONE, *self.zones

    def claims(self, source: Source) -> Iterator[NameClaim | Problem]:
        def claim(name: str, *, extra: bool = True, shared: bool = False) -> NameClaim:
            return NameClaim(extra, source.created, source.key, name, shared)

        if own := self.own_name(source.key):
            yield claim(own, extra=False)
        is_empty = source.selector is None and not source.selector_invalid
        for hostname in source.hostnames:
            forbidden = hostname_denied_reason(self.allow, source.key.namespace, hostname)
            problem = self._zone_problem(source.key, hostname) or forbidden
            yield problem or claim(hostname)._replace(is_empty=is_empty)
        if (name := self.cloud_map_name(source)) is None:
            return
        if spec := source.cloud_map:
            forbidden = denied_reason(self.allow, source.key.namespace, spec.target)
            yield forbidden or self._zone_problem(source.key, name) or claim(name, shared=True)
        elif not self._zone_problem(source.key, name):
            yield claim(name, shared=True)._replace(created=math.inf)

    def cloud_map_name(self, source: Source) -> str | None:
        """Return the name of the service that a source publishes to or imports, if it is served."""
        if (target := cloud_map_service_of(source)) is None:
            return None
        name = f"{target.service}.{target.namespace}".lower()
        return name if self.zone_of(name) and is_name(name) else None

    def zone_of(self, name: str) -> str | None:
        return max((zone for zone in self.zones if is_under(name, zone)), key=len, default=None)

    def ancestors(self, name: str) -> list[str]:
        """Return the names above a claimed one whose claims can exclude it, or be excluded."""
        if is_under(name, self.cluster_domain):
            zone, depth = self.cluster_domain, 3
        else:
            zone, depth = min((z for z in self.zones if is_under(name, z)), key=len), 1
        labels, fewest = name.split("."), zone.count(".") + 1 + depth
        return [".".join(labels[-count:]) for count in range(fewest, len(labels))]

    def _zone_problem(self, key: SourceKey, name: str) -> Problem | None:
        if self.zone_of(name) is None or name.endswith(".arpa") or name in self.zones:
            return refused(name, "it is not inside a zone that --dns-zone names")
        if is_under(f"x.{name}", CLUSTER_SET_ZONE):
            return refused(name, f"{CLUSTER_SET_ZONE} is for exports")
        ours = (f"{key.namespace}.{each}.{self.cluster_domain}" for each in subdomains())
        if is_under(f"x.{name}", self.cluster_domain) and not any(is_under(name, o) for o in ours):
            return refused(name, f"in {self.cluster_domain} it may use only its namespace's names")
        return None


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def is_label(text: str) -> bool:
    """Whether the text is a DNS label, as the name of a namespace or a port must be."""
    return _LABEL.fullmatch(text) is not None


def is_under(name: str, ancestor: str) -> bool:
    return name.endswith(f".{ancestor}")


def refused(name: str, why: str) -> Problem:
    return Problem("NameRefused", f"The name {name} is refused: {why}.")
