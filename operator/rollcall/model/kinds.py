"""The registered source kinds. To add one, write its `SourceKind` and list it here."""

from typing import NamedTuple

from rollcall.model.appmesh import APP_MESH_NODES
from rollcall.model.imports import IMPORTS
from rollcall.model.services import SERVICES
from rollcall.model.source_kind import SourceKind
from rollcall.model.sources import SourceKey
from rollcall.model.virtualnodes import VIRTUAL_NODES

SOURCE_KINDS = {kind.name: kind for kind in (SERVICES, VIRTUAL_NODES, IMPORTS, APP_MESH_NODES)}


def kind_of(key: SourceKey) -> SourceKind:
    return SOURCE_KINDS[key.kind]


def exportable_kinds() -> list[str]:
    return [name for name, kind in SOURCE_KINDS.items() if kind.is_exportable]


def subdomains() -> list[str]:
    """Return the labels under the cluster domain in which sources have their own names."""
    return [kind.subdomain for kind in SOURCE_KINDS.values() if kind.subdomain]


class Scope(NamedTuple):
    """The sources that a process watches. Any other is unknown to it, which is not "deleted"."""

    kinds: frozenset[str] = frozenset(SOURCE_KINDS)
    namespaces: frozenset[str] = frozenset()
    """Empty means all."""

    def has(self, namespace: str) -> bool:
        return not self.namespaces or namespace in self.namespaces

    def covers(self, key: SourceKey) -> bool:
        return key.kind in self.kinds and self.has(key.namespace)


EVERYTHING = Scope()
