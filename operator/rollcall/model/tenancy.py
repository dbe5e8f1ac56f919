"""Which Kubernetes namespaces may publish to, and import from, which Cloud Map services."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from rollcall.model.cloudmap import Target
from rollcall.model.problems import Problem


class AllowRule(NamedTuple):
    """One --cloud-map-allow rule. Each field is a glob."""

    namespace: str
    cloud_map_namespace: str
    service: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if text.strip() == "*":
            return cls("*", "*", "*")
        namespace, _, target = text.partition("=")
        cloud_map_namespace, _, service = target.rpartition("/")
        globs = [glob.strip() for glob in (namespace, cloud_map_namespace, service)]
        if not all(globs):
            raise ValueError("expected NAMESPACE=CLOUD_MAP_NAMESPACE/SERVICE, or * to allow all")
        return cls(*globs)

    def allows(self, namespace: str, target: Target) -> bool:
        return all(map(fnmatchcase, (namespace, *target), self))


def denied_reason(
    rules: Sequence[AllowRule], namespace: str, target: Target, deed: str = "publish to"
) -> Problem | None:
    """Return why a namespace may not use a Cloud Map service, or None if it may."""
    if not rules or any(rule.allows(namespace, target) for rule in rules):
        return None
    return Problem(
        "Forbidden",
        f"The namespace {namespace} may not {deed} {target}. An administrator can allow it "
        f"with --cloud-map-allow {namespace}={target} (cloudMap.allow in the chart).",
    )


def hostname_denied_reason(
    rules: Sequence[AllowRule], namespace: str, hostname: str
) -> Problem | None:
    """Return why a namespace may not have a hostname, or None if it may.

    A hostname that reads as a Cloud Map name must not be a way round the rules.
    """
    rules = [AllowRule(*map(str.lower, rule)) for rule in rules]
    dots = (at for at, character in enumerate(hostname) if character == ".")
    readings = (Target(hostname[at + 1 :], hostname[:at]) for at in dots)
    reasons = [
        denied_reason(rules, namespace, target)
        for target in readings
        if any(fnmatchcase(target.namespace, rule.cloud_map_namespace) for rule in rules)
    ]
    return reasons[0] if reasons and all(reasons) else None
