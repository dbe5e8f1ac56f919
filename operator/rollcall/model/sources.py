"""A source is an object that stands for endpoints: a VirtualNode, a Service or an import."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar

from rollcall.model.annotation_values import PREFIX, parse_flag
from rollcall.model.bodies import (
    TRIGGER_TIME,
    Body,
    created_at,
    parse_time,
)
from rollcall.model.cloudmap import OWNER, CloudMapSpec, FixedAddress
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.selectors import Selector, parse_selector

APP_MESH = "appmesh-virtualnode"
IMPORT = "cloudmapimport"
CLUSTER_SET = "clusterset"
"""The kind of a key that stands for every cluster's exports of one name, and for no object."""


class SourceKey(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)

    @classmethod
    def parse(cls, text: str) -> Self:
        kind, namespace, name = text.split("/")
        return cls(kind, namespace, name)

    @property
    def is_external(self) -> bool:
        """Whether its endpoints are something other than pods of this cluster."""
        return self.kind in (IMPORT, CLUSTER_SET)


def name_of(key: tuple[str, str, str]) -> str:
    """Return KIND/NAME, which is how users write a source or a route within its namespace."""
    kind, _, name = key
    return f"{kind}/{name}"


def owner_in(attributes: Mapping[str, str]) -> SourceKey | None:
    """The source that an instance is marked with."""
    # The cluster's name comes first in the mark, and is ignored because it can change.
    parts = attributes.get(OWNER, "").split("/")
    return SourceKey(*parts[1:]) if len(parts) == 4 else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Source:
    """What the user asked for in one object. A kind may subclass it to add fields."""

    key: SourceKey
    uid: str
    generation: int
    created: float
    deleted: float | None
    selector: Selector | None = None
    cloud_map: CloudMapSpec | None = None
    addresses: tuple[FixedAddress, ...] | None = None
    """What it registers in Cloud Map in place of pods. None if it registers pods."""
    address_problem: Problem | None = None
    """Why it has none of those to register."""
    backends: tuple[SourceKey, ...] = ()
    """Those whose endpoints are this one's too."""
    hostnames: tuple[str, ...] = ()
    exported: bool | None = False
    """None if the annotation that says so cannot be read."""
    protect: bool | None = None
    """What `rollcall.dev/protect` says, or None without it."""
    problem: Problem | None = None
    """Why what it wants of Cloud Map is unknown, which is not the same as "nothing"."""
    cloud_map_invalid: bool = False
    """It asks for Cloud Map, but `cloud_map` is None because of `problem`."""
    selector_invalid: bool = False
    """Because of `problem`, even which pods it means is unknown."""
    spec_warning: Problem | None = None
    """A mistake that has been worked around."""
    paused: bool = False
    """Another controller is in charge of it for now, so nothing may be written for it."""

    @property
    def is_served(self) -> bool:
        """Whether its names and its export still stand."""
        return self.deleted is None

    @property
    def reads_slices(self) -> bool:
        """Whether what it registers comes from hand-written EndpointSlices."""
        return self.addresses is not None and not (self.cloud_map and self.cloud_map.load_balancer)

    @property
    def uses_rollcall(self) -> bool:
        """Whether it asks anything of Rollcall."""
        return True


S = TypeVar("S", bound=Source)


class Stored(NamedTuple):
    """The parts of a source's object that Rollcall writes.

    They are kept apart from `Source`, so that the echo of our own write wakes no output.
    """

    version: int
    finalizers: tuple[str, ...]
    status: Body
    trigger_time: str | None


def identify(kind: str, body: Body) -> dict[str, Any]:
    """Return the fields that every kind of source reads from its metadata."""
    metadata = body["metadata"]
    return {
        "key": SourceKey(kind, metadata["namespace"], metadata["name"]),
        "uid": metadata["uid"],
        "generation": metadata.get("generation", 0),
        "created": created_at(body),
        "deleted": parse_time(metadata.get("deletionTimestamp")),
    }


def with_protection(source: S, body: Body) -> S:
    """Read `rollcall.dev/protect`. A value that cannot be read errs on the side of protecting."""
    if (text := (body["metadata"].get("annotations") or {}).get(f"{PREFIX}protect")) is None:
        return source
    try:
        return replace(source, protect=parse_flag("protect", text))
    except RollcallError as error:
        return replace(source, protect=True, spec_warning=source.spec_warning or error.problem)


def specified(source: S, spec: Body, cloud_map: Callable[[], CloudMapSpec | None]) -> S:
    """Add a spec's selector and Cloud Map settings. A mistake in one does not cost the other."""
    try:
        source = replace(source, cloud_map=cloud_map())
    except RollcallError as error:
        source = replace(source, problem=error.problem, cloud_map_invalid=True)
    try:
        selector = spec.get("podSelector")
        return replace(source, selector=None if selector is None else parse_selector(selector))
    except RollcallError as error:
        return replace(source, problem=error.problem, selector_invalid=True)


def parse_stored(body: Body) -> Stored:
    metadata = body["metadata"]
    return Stored(
        version=int(metadata["resourceVersion"]),
        finalizers=tuple(metadata.get("finalizers") or ()),
        status=body.get("status") or {},
        trigger_time=(metadata.get("annotations") or {}).get(TRIGGER_TIME),
    )
