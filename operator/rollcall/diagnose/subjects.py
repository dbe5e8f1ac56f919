"""What a name on the command line stands for: a pod, a source, a route or a Cloud Map service."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple

from rollcall.model.bodies import SERVICE_EXPORT, SERVICE_IMPORT
from rollcall.model.cloudmap import Target
from rollcall.model.kinds import SOURCE_KINDS
from rollcall.model.routes.route import ROUTE_KINDS
from rollcall.model.sources import CLUSTER_SET

_POD = "pod"
_KUBECTL_NAMES = {
    "po": _POD,
    "svc": "service",
    "rvn": "virtualnode",
    "svcex": CLUSTER_SET,
    "svcim": CLUSTER_SET,
}


class PodName(NamedTuple):
    name: str


class SourceName(NamedTuple):
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


def parse_subject(text: str) -> PodName | SourceName | Target:
    """Read POD, KIND/NAME or CLOUD_MAP_NAMESPACE/SERVICE. Raises ValueError."""
    prefix, slash, name = text.rpartition("/")
    is_arn = prefix.startswith("arn:")  # which has a slash of its own
    if not name or (slash and not prefix) or prefix.count("/") != is_arn:
        raise ValueError("expected POD, KIND/NAME or CLOUD_MAP_NAMESPACE/SERVICE")
    kind = _kind_named(prefix) if slash else _POD
    if kind is None:
        return Target(prefix, name)
    return PodName(name) if kind == _POD else SourceName(kind, name)


def _kind_named(word: str) -> str | None:
    """Take a kind as `status` prints it, or as kubectl takes or prints it."""
    names = {_POD: _POD, "pods": _POD, CLUSTER_SET: CLUSTER_SET, **_KUBECTL_NAMES}
    for kind in SOURCE_KINDS.values():
        bare = kind.api.name.lower(), kind.api.plural
        grouped = [f"{each}.{kind.api.group}" for each in bare if kind.api.group]
        # Two kinds are called VirtualNode, and without a group the first is meant.
        names = dict.fromkeys([kind.name, *bare, *grouped], kind.name) | names
    others = [*ROUTE_KINDS.items(), (CLUSTER_SET, SERVICE_EXPORT), (CLUSTER_SET, SERVICE_IMPORT)]
    for name, api in others:
        for each in (api.name.lower(), api.plural):
            names |= dict.fromkeys([each, f"{each}.{api.group}"], name)
    return names.get(word.lower())


def did_you_mean(text: str, candidates: Iterable[str]) -> str:
    """Return a sentence to append, or nothing."""
    return "".join(
        f" Did you mean {each}?" for each in difflib.get_close_matches(text, list(candidates), 1)
    )
