"""Kubernetes objects as they come off the wire, and the kinds that Rollcall handles."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypedDict

from rollcall.model.problems import RollcallError

Body = Mapping[str, Any]
Labels = Mapping[str, str]


class Kind(NamedTuple):
    name: str
    api_version: str
    plural: str
    if_missing: str = "Install the Helm chart, or run `rollcall crds | kubectl apply -f -`."
    """The advice for a cluster that does not serve it."""
    older_version: str | None = None
    """One with the same fields, for a cluster that serves only that."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def is_ours(self) -> bool:
        """Whether its CRD is one of Rollcall's."""
        return self.group == "rollcall.dev"

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        root = "/apis" if "/" in self.api_version else "/api"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{root}/{self.api_version}{scope}/{self.plural}" + (f"/{name}" if name else "")

    def body(self, metadata: Body, **fields: object) -> dict[str, Any]:
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, **fields}

    def reference(self, name: str, uid: str | None, **fields: object) -> Body:
        """Return a reference to an object, as its dependents and its Events have."""
        return {
            "apiVersion": self.api_version,
            "kind": self.name,
            "name": name,
            "uid": uid,
            **fields,
        }

    def describes(self, body: Body) -> bool:
        return bool(body["apiVersion"] == self.api_version and body["kind"] == self.name)

    def not_installed(self) -> RollcallError:
        cause = f"The cluster does not serve {self.plural} in {self.api_version}"
        return RollcallError("MissingCRD", f"{cause}: the CRD is not installed. {self.if_missing}")


_NO_APP_MESH = "Turn --app-mesh off if App Mesh's CRDs are no longer wanted."
_NO_GATEWAY_API = (
    "Install Gateway API's CRDs, of version 1.1 or later, or turn --routes off "
    "(routes.enabled in the chart)."
)
_NO_MCS = (
    "Install the CRDs of the Multi-Cluster Services API, at v1beta1 or v1alpha1, or turn "
    "--multicluster off (multicluster.enabled in the chart)."
)
_MCS = "multicluster.x-k8s.io/v1beta1"

APP_MESH_NODE = Kind("VirtualNode", "appmesh.k8s.aws/v1beta2", "virtualnodes", _NO_APP_MESH)
CLOUD_MAP_IMPORT = Kind("CloudMapImport", "rollcall.dev/v1", "cloudmapimports")
CONFIG_MAP = Kind("ConfigMap", "v1", "configmaps")
CRD = Kind("CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions")
ENDPOINT_SLICE = Kind("EndpointSlice", "discovery.k8s.io/v1", "endpointslices")
EVENT = Kind("Event", "v1", "events")
GRPC_ROUTE = Kind("GRPCRoute", "gateway.networking.k8s.io/v1", "grpcroutes", _NO_GATEWAY_API)
HTTP_ROUTE = Kind("HTTPRoute", "gateway.networking.k8s.io/v1", "httproutes", _NO_GATEWAY_API)
LEASE = Kind("Lease", "coordination.k8s.io/v1", "leases")
LOCAL_INSTANCES = Kind("LocalInstances", "rollcall.dev/v1", "localinstances")
MESH = Kind("Mesh", "appmesh.k8s.aws/v1beta2", "meshes", _NO_APP_MESH)
NAMESPACE = Kind("Namespace", "v1", "namespaces")
NODE = Kind("Node", "v1", "nodes")
POD = Kind("Pod", "v1", "pods")
SERVICE = Kind("Service", "v1", "services")
SERVICE_EXPORT = Kind("ServiceExport", _MCS, "serviceexports", _NO_MCS, "v1alpha1")
SERVICE_IMPORT = Kind("ServiceImport", _MCS, "serviceimports", _NO_MCS, "v1alpha1")
VIRTUAL_NODE = Kind("VirtualNode", "rollcall.dev/v1", "virtualnodes")
VIRTUAL_ROUTER = Kind("VirtualRouter", "appmesh.k8s.aws/v1beta2", "virtualrouters")
VIRTUAL_SERVICE = Kind("VirtualService", "appmesh.k8s.aws/v1beta2", "virtualservices")

TRIGGER_TIME = "endpoints.kubernetes.io/last-change-trigger-time"


def only(*whole: str, **in_part: Any) -> Any:
    """Return the type of a JSON object that is cut down to these fields, all of them optional."""
    fields = dict.fromkeys(whole, Any) | in_part
    return TypedDict("Fields", fields, total=False)  # type: ignore[operator]


def parse_time(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None


def format_time(moment: float, precision: str = "seconds") -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec=precision).replace("+00:00", "Z")


def created_at(body: Body) -> float:
    return parse_time(body["metadata"].get("creationTimestamp")) or 0.0


def at_version(patch: Body, version: int) -> Body:
    """Return a merge patch that is refused, with a conflict, unless the object has this version."""
    return {**patch, "metadata": {**patch.get("metadata", {}), "resourceVersion": str(version)}}


def controller_of(body: Body) -> Body:
    """Return the owner reference of whatever controls an object, which is empty if nothing does."""
    owners = body["metadata"].get("ownerReferences") or ()
    return next((each for each in owners if each.get("controller")), {})


def conditions_of(body: Body) -> dict[str, Body]:
    return conditions_in(body.get("status") or {})


def conditions_in(status: Body) -> dict[str, Body]:
    return {each["type"]: each for each in status.get("conditions") or ()}


def is_true(condition: Body | None) -> bool:
    return condition is not None and condition.get("status") == "True"


def changed_at(condition: Body | None) -> float | None:
    return parse_time(condition.get("lastTransitionTime")) if condition else None
