"""Answers the status store for Cloud Map."""

from collections.abc import Mapping
from dataclasses import dataclass

from rollcall.catalog.status import Condition
from rollcall.catalog.store import Catalog
from rollcall.model.cloudmap import Target
from rollcall.model.pods import Pod
from rollcall.model.problems import Problem
from rollcall.model.sources import Source, SourceKey
from rollcall.publish.cloudmap import progress
from rollcall.publish.cloudmap.claims import Claims
from rollcall.publish.cloudmap.registries import Registries


@dataclass
class Reporter:
    catalog: Catalog
    claims: Claims
    registries: Registries
    problems: Mapping[Target, Problem]

    def report(self, key: SourceKey) -> Condition | None:
        source = self.catalog.entries[key].source
        if target := self.claims.named(key):
            return self._report_on(source, target)
        if obstacle := self._obstacle(source):
            return progress.failed(obstacle)._replace(
                needs_finalizer=bool(self.claims.targets(key))
            )
        return progress.failed(leftovers) if (leftovers := self._leftovers(key)) else None

    def gate_status(self, key: SourceKey, pod: Pod) -> list[Problem]:
        """One for each service that the source would have the pod in."""
        entry = self.catalog.entries[key]
        if obstacle := self._obstacle(entry.source):
            return [obstacle]
        targets = [t for t in sorted(self.claims.targets(key)) if self.claims.claim(key, t)]
        if targets and not (member := entry.members[pod.uid]).registrable:
            return [Problem("PodNotReady", f"Not registered, since the pod {member.state.value}.")]
        return [
            progress.verdict(key, member, registry, target)
            if (registry := self.registries.listed(target))
            else self.problems.get(target) or Problem("Pending", f"Looking at {target}.")
            for target in targets
        ]

    def _obstacle(self, source: Source) -> Problem | None:
        concerned = source.cloud_map or self.claims.targets(source.key)
        return self.claims.obstacle(source) if concerned and source.deleted is None else None

    def _report_on(self, source: Source, target: Target) -> Condition:
        problem = self.problems.get(target)
        if (registry := self.registries.listed(target)) is None:
            return progress.failed(problem) if problem else progress.undecided()
        measured = progress.measure(source.key, registry)
        count = len(measured.registered)
        fields = {"cloudMap": {"serviceArn": registry.service.arn, "registeredInstances": count}}
        nodes_lost = self.registries.node_loss.widespread
        problem = problem or progress.shortfall(measured, target, nodes_lost=nodes_lost)
        if problem := problem or self._leftovers(source.key):
            return progress.failed(problem, fields)
        if registry.review.lags(self.claims.ttl(self.registries.spellings(target))):
            return progress.undecided()
        return progress.synced(
            measured, target, fields, list(progress.notes(source, measured, registry))
        )

    def _leftovers(self, key: SourceKey) -> Problem | None:
        """What keeps the source in a service that it no longer names."""
        if (
            target := min(self.claims.targets(key) - {self.claims.named(key)}, default=None)
        ) is None:
            return None
        registry = self.registries.listed(target)
        failure = self.problems.get(target) or (
            registry and progress.measure(key, registry).problem
        )
        return failure or Problem("Syncing", f"It has yet to finish leaving {target}.")
