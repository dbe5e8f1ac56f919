"""The names that the simulated cluster and account use, and Rollcall's documented ones."""

CLUSTER_UID = "c1u5ter"
CLUSTER_NAME = "east"
REGION = "us-east-1"
STATE_NAMESPACE = "rollcall"
DNS_NAMESPACE = "shop.internal"
HTTP_NAMESPACE = "shop-http"
MESH_NAME = "mesh"

# A kind is its apiVersion and its plural.
CONFIG_MAP = "v1/configmaps"
CRD = "apiextensions.k8s.io/v1/customresourcedefinitions"
EVENT = "v1/events"
LEASE = "coordination.k8s.io/v1/leases"
MESH = "appmesh.k8s.aws/v1beta2/meshes"
MESH_NODE = "appmesh.k8s.aws/v1beta2/virtualnodes"
NAMESPACE = "v1/namespaces"
NODE = "v1/nodes"
POD = "v1/pods"
SERVICE = "v1/services"
VIRTUAL_NODE = "rollcall.dev/v1/virtualnodes"
SOURCE_KINDS = {VIRTUAL_NODE: "virtualnode", SERVICE: "service", MESH_NODE: "appmesh-virtualnode"}

GATE = "rollcall.dev/cloud-map-registered"
MESH_GATE = "conditions.appmesh.k8s.aws/aws-cloudmap-healthy"
FINALIZER = "rollcall.dev/cloud-map"
MESH_FINALIZERS = (
    "finalizers.appmesh.k8s.aws/aws-cloudmap-resources",
    "finalizers.appmesh.k8s.aws/aws-appmesh-resources",
)
PROTECT = "rollcall.dev/protect"
REQUESTS = "rollcall-requests"
OUR_CRD = "virtualnodes.rollcall.dev"
MESH_CRD = "virtualnodes.appmesh.k8s.aws"
CONTROLLER_LEASE = "appmesh-controller-leader-election"

CLUSTER_KEY = "rollcall.dev/cluster-uid"
OWNER_KEY = "rollcall.dev/owner"
POD_KEY = "k8s.io/pod"
POD_NAMESPACE_KEY = "k8s.io/namespace"
MESH_KEY = "appmesh.k8s.aws/mesh"
MESH_NODE_KEY = "appmesh.k8s.aws/virtualNode"
INITIAL_HEALTH_KEY = "AWS_INIT_HEALTH_STATUS"
