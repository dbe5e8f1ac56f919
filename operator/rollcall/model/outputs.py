"""The outputs: everything that Rollcall publishes or serves for a source.

Watching, status, `doctor`, `explain`, `cleanup` and the RBAC check all iterate over `OUTPUTS`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from rollcall.model import conditions, requests
from rollcall.model.bodies import (
    CONFIG_MAP,
    ENDPOINT_SLICE,
    GRPC_ROUTE,
    HTTP_ROUTE,
    LOCAL_INSTANCES,
    NAMESPACE,
    POD,
    SERVICE,
    SERVICE_EXPORT,
    SERVICE_IMPORT,
    Kind,
)
from rollcall.model.permissions import Permission, may
from rollcall.model.slices import (
    IMPORT_MANAGER,
    IMPORT_NAME,
    MADE_BY,
    MANAGED_BY,
    MANAGER,
    OUR_SLICES,
)
from rollcall.model.sources import Source

DRAINING = "rollcall-draining"
"""While a ConfigMap with this name is in the state namespace, peers withdraw our endpoints."""


class Owned(NamedTuple):
    """The Kubernetes objects that an output creates, and that `cleanup` deletes."""

    api: Kind
    label_selector: str = ""
    namespaced: bool = True


@dataclass(frozen=True, kw_only=True, eq=False)
class Output:
    """The rules of one output."""

    name: str
    """Its key in the JSON of `rollcall status`."""
    setting: str | None = None
    """The attribute of `Settings` that turns it on. None means that it is always on."""
    condition: str | None = None
    """The type of the condition in which it reports on a source."""
    advisory: bool = False
    """A source cannot ask for it or refuse it, so a False condition is not a fault."""
    is_requested: Callable[[Source], object] = lambda source: False
    """Whether a source's spec asks for it."""
    off_message: str | None = None
    """What a source that asks for it is told while it is off."""
    written_to: str | None = None
    """Where the leader writes it, as `explain` names that. None if every replica serves it."""
    watches: tuple[Kind, ...] = ()
    owns: tuple[Owned, ...] = ()
    permissions: tuple[Permission, ...] = ()
    """What it needs while it is on."""


_WRITING_SLICES = (
    *may("list watch create update delete", ENDPOINT_SLICE),
    # For a slice's owner reference, where OwnerReferencesPermissionEnforcement is on.
    Permission("update", SERVICE, "finalizers", optional=True),
)

CLOUD_MAP = Output(
    name="cloudMap",
    setting="cloud_map",
    condition=conditions.CLOUD_MAP_SYNCED,
    is_requested=lambda source: source.cloud_map,
    off_message="Rollcall runs with --no-cloud-map (cloudMap.enabled in the chart).",
    written_to="Cloud Map",
    permissions=(
        *may("patch", POD, "status"),  # for readiness gates
        *may(
            "list watch patch", CONFIG_MAP, where="state namespace", name=requests.CONFIG_MAP_NAME
        ),
    ),
)
SLICES = Output(
    name="endpointSlices",
    setting="endpoint_slices",
    condition=conditions.SLICES_SYNCED,
    is_requested=lambda source: source.backends,
    off_message="Rollcall runs with --no-endpoint-slices (endpointSlices.enabled in the chart).",
    written_to="EndpointSlices",
    watches=(ENDPOINT_SLICE,),
    owns=(Owned(ENDPOINT_SLICE, OUR_SLICES),),
    permissions=_WRITING_SLICES,
)
IDENTITY = Output(
    name="identity",
    setting="identity",
    written_to="Identity",
    watches=(LOCAL_INSTANCES,),
    owns=(Owned(LOCAL_INSTANCES, namespaced=False),),
    permissions=(
        *may("get list watch create patch delete", LOCAL_INSTANCES, where="cluster"),
        *may("update", LOCAL_INSTANCES, "status", where="cluster"),
    ),
)
NAMES = Output(
    name="names",
    setting="serves_names",
    condition=conditions.NAMES_GRANTED,
    is_requested=lambda source: source.hostnames,
    off_message="Its hostnames are not served without --dns-listen or --xds-listen.",
    watches=(ENDPOINT_SLICE,),
    permissions=may("list watch", ENDPOINT_SLICE),
)
ISTIO = Output(
    name="istio", setting="xds_listen", condition=conditions.SENT_TO_ISTIO, advisory=True
)
ROUTES = Output(
    name="routes",
    setting="routes",
    watches=(HTTP_ROUTE, GRPC_ROUTE),
    permissions=(
        *may("list watch", HTTP_ROUTE),
        *may("list watch", GRPC_ROUTE),
        *may("patch", HTTP_ROUTE, "status"),
        *may("patch", GRPC_ROUTE, "status"),
    ),
)
EXPORT = Output(
    name="export",
    setting="serves_exports",
    condition=conditions.EXPORTED,
    watches=(CONFIG_MAP,),
    permissions=may("list watch", CONFIG_MAP, where="state namespace", name=DRAINING),
)
MERGED_EXPORT = Output(name="clusterSet", condition=conditions.EXPORT_MERGED)
MULTICLUSTER = Output(
    name="multicluster",
    setting="multicluster",
    watches=(SERVICE_EXPORT, SERVICE_IMPORT, NAMESPACE, ENDPOINT_SLICE),
    owns=(
        Owned(SERVICE_IMPORT, f"{MADE_BY}={MANAGER}"),
        Owned(SERVICE, f"{MADE_BY}={MANAGER},{IMPORT_NAME}"),
        Owned(ENDPOINT_SLICE, f"{MANAGED_BY}={IMPORT_MANAGER}"),
    ),
    permissions=(
        *may("list watch", SERVICE_EXPORT),
        *may("list watch create patch delete", SERVICE_IMPORT),
        *may("patch", SERVICE_EXPORT, "status"),
        *may("patch", SERVICE_IMPORT, "status"),
        *may("create patch delete", SERVICE),
        *may("list watch", NAMESPACE, where="cluster"),
        *_WRITING_SLICES,
    ),
)
IMPORTED_INSTANCES = Output(name="import", condition=conditions.IMPORTED)

OUTPUTS = [
    CLOUD_MAP,
    SLICES,
    IDENTITY,
    NAMES,
    ISTIO,
    ROUTES,
    EXPORT,
    MERGED_EXPORT,
    MULTICLUSTER,
    IMPORTED_INSTANCES,
]
