"""`SourceKind`, in which a kind of source states its rules. `kinds` has the registered ones."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rollcall.model.bodies import LEASE, Body, Kind
from rollcall.model.members import Member, ignoring_other_gates
from rollcall.model.outputs import EXPORT, Output
from rollcall.model.permissions import Permission, may
from rollcall.model.sources import Source, SourceKey

DependencyRecords = Mapping[Kind, Mapping[str, Any]]
"""The parsed objects of each `Dependency`, by name."""


class StatusShape(NamedTuple):
    """What Rollcall writes in a source's status, besides the conditions of its outputs."""

    summary: str = "Ready"
    """The type of the condition that sums the others up."""
    shared: bool = False
    """Other controllers write to this status too, so only our conditions are touched."""
    observed_generation: bool = True
    """A shared status has this field, and we set it."""
    pod_counts: bool = False
    """It has readyPods, notReadyPods and ignoredPods."""
    mistake_fails_outputs: bool = False
    """A mistake in the spec makes each output's condition False, and not only the summary."""


class Dependency(NamedTuple):
    """A cluster-scoped kind whose objects affect what a source means."""

    api: Kind
    parse: Callable[[Body], Any]


class Predecessor(NamedTuple):
    """Another controller that used to serve a kind, and is in charge while it holds its Lease.

    The kind's finalizer is that controller's own, so that either can clean up after the other.
    """

    product: str
    lease: str
    other_finalizers: frozenset[str]
    """Those that we release from a deleted source, since nothing else is left to."""

    @property
    def lease_selector(self) -> str:
        """The field selector that finds its Lease, in whichever namespace it runs."""
        return f"metadata.name={self.lease}"


@dataclass(frozen=True, kw_only=True, eq=False)
class SourceKind:
    """The rules of one kind of source. Other code asks for these, and does not repeat them."""

    name: str
    """The `kind` of its keys. It is stored in records and instances, so it can never change."""
    api: Kind
    parse: Callable[[Body], Source]
    outputs: tuple[Output, ...]
    """Those that can report on it."""
    status: StatusShape
    finalizer: str | None = None
    """Holds a deleted source until its outputs have cleaned up."""
    setting: str | None = None
    """The attribute of `Settings` that turns it on. None means that it is always on."""
    optional: bool = False
    """The operator starts without it if its CRD or its permissions are missing."""
    metric_label: str | None = None
    """Its name in the watch metrics, if that is not the API's."""
    honours_other_gates: bool = True
    """A pod is registered only once the readiness gates that are not ours are open."""
    takes_trigger_time: bool = False
    """It is annotated with the trigger time of the last change that Cloud Map confirmed."""
    is_backend: bool = False
    """A Service can name it in `rollcall.dev/backends`."""
    is_route_parent: bool = False
    """An HTTPRoute or a GRPCRoute can shape the traffic to its names."""
    subdomain: str | None = None
    """Gives each source the DNS and xDS name NAME.NAMESPACE.SUBDOMAIN.CLUSTER_DOMAIN, by which
    it can be a route's backend."""
    identity_field: str | None = None
    """The field of an identity table's entry that lists the sources which select the pod."""
    depends_on: tuple[Dependency, ...] = ()
    resolve: Callable[[Any, DependencyRecords], Source] = lambda source, records: source
    """Completes a parsed source from the objects that it depends on."""
    predecessor: Predecessor | None = None

    @property
    def is_exportable(self) -> bool:
        return EXPORT in self.outputs

    @property
    def crd_name(self) -> str | None:
        return f"{self.api.plural}.{self.api.group}" if self.api.group else None

    @property
    def condition_types(self) -> set[str]:
        """The types of all the conditions that Rollcall may write on it."""
        return {self.status.summary, *(each.condition for each in self.outputs if each.condition)}

    def member(self, resolved: Member) -> Member:
        """Return a pod's member as a source of this kind sees it."""
        return resolved if self.honours_other_gates else ignoring_other_gates(resolved)

    def path(self, key: SourceKey) -> str:
        return self.api.path(key.namespace, key.name)

    def permissions(self, *, trigger_times: bool) -> Iterator[Permission]:
        """Yield what it takes to serve this kind, with or without trigger time annotations."""
        yield from may("list watch", self.api)
        if self.finalizer or (trigger_times and self.takes_trigger_time):
            yield from may("patch", self.api)
        yield from may("patch", self.api, "status")
        for dependency in self.depends_on:
            yield from may("list watch", dependency.api, where="cluster")
        if self.predecessor:
            yield from may("list watch", LEASE, where="cluster", name=self.predecessor.lease)
