"""Which Kubernetes namespaces may publish to, and import from, which Cloud Map services."""

import glob
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from rollcall.model.cloudmap import Target
from rollcall.model.problems import Problem

PLACEHOLDER = "{namespace}"

# Between brackets, the name team-a would be read as a set of characters, with a range in it.
PLACEHOLDER_IN_BRACKETS = re.compile(r"\[!?\]?[^\]]*\{namespace\}")


class AllowRule(NamedTuple):
    """One --cloud-map-allow or --import-allow rule.

    Each field is a glob, in which `{namespace}` stands for the name of the source's namespace.
    """

    namespace: str
    cloud_map_namespace: str
    service: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if text.strip() == "*":
            return cls("*", "*", "*")
        namespace, _, target = text.partition("=")
        cloud_map_namespace, _, service = target.rpartition("/")
        globs = [each.strip() for each in (namespace, cloud_map_namespace, service)]
        if not all(globs):
            raise ValueError("expected NAMESPACE=CLOUD_MAP_NAMESPACE/SERVICE, or * to allow all")
        if PLACEHOLDER_IN_BRACKETS.search(text):
            raise ValueError(f"expected {PLACEHOLDER} outside square brackets")
        return cls(*globs)

    def for_namespace(self, namespace: str) -> "AllowRule":
        """Return the rule with this namespace's name, taken literally, for each placeholder."""
        return AllowRule(*(each.replace(PLACEHOLDER, glob.escape(namespace)) for each in self))

    def allows(self, namespace: str, target: Target) -> bool:
        return all(map(fnmatchcase, (namespace, *target), self.for_namespace(namespace)))

    @property
    def governed(self) -> str:
        """A glob of the Cloud Map namespaces in which the rule gives anyone a service."""
        anyone = self.namespace.replace(PLACEHOLDER, "*")
        return self.cloud_map_namespace.replace(PLACEHOLDER, anyone)


def denied_reason(rules: Sequence[AllowRule], namespace: str, target: Target) -> Problem | None:
    """Return why a namespace may not publish to a Cloud Map service, or None if it may."""
    if not rules or any(rule.allows(namespace, target) for rule in rules):
        return None
    return Problem(
        "Forbidden",
        f"The namespace {namespace} may not publish to {target}. An administrator can allow it "
        f"with --cloud-map-allow {namespace}={target} (cloudMap.allow in the chart).",
    )


def import_denied_reason(
    rules: Sequence[AllowRule], import_rules: Sequence[AllowRule], namespace: str, target: Target
) -> Problem | None:
    """Return why a namespace may not import a service. It may import where it may publish."""
    if not rules or any(rule.allows(namespace, target) for rule in (*rules, *import_rules)):
        return None
    return Problem(
        "Forbidden",
        f"The namespace {namespace} may not import from {target}. An administrator can allow it "
        f"with --import-allow {namespace}={target} (imports.allow in the chart).",
    )


def hostname_denied_reason(
    rules: Sequence[AllowRule], namespace: str, hostname: str
) -> Problem | None:
    """Return why a namespace may not have a hostname, or None if it may.

    A hostname that reads as a Cloud Map name must not be a way round the rules.
    """
    governed = [rule.governed.lower() for rule in rules]
    rules = [AllowRule(*map(str.lower, rule.for_namespace(namespace))) for rule in rules]
    dots = (at for at, character in enumerate(hostname) if character == ".")
    readings = (Target(hostname[at + 1 :], hostname[:at]) for at in dots)
    reasons = [
        denied_reason(rules, namespace, target)
        for target in readings
        if any(fnmatchcase(target.namespace, each) for each in governed)
    ]
    return reasons[0] if reasons and all(reasons) else None
