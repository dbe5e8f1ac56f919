"""The objects that every benchmark uses."""

from rollcall.model.bodies import NODE, POD, SERVICE, VIRTUAL_NODE, Body

PODS_PER_SERVICE = 50
NODES = 200
_PORTS = [{"name": "http", "port": 80, "targetPort": "http"}]
_WHEN = "2026-01-01T00:00:00Z"


def node(number: int) -> Body:
    place = {"region": "us-east-1", "zone": f"us-east-1{'abc'[number % 3]}"}
    labels = {f"topology.kubernetes.io/{key}": value for key, value in place.items()}
    status = {"conditions": [{"type": "Ready", "status": "True"}]}
    return NODE.body({"name": f"node-{number}", "labels": labels}, status=status)


def service(name: str) -> Body:
    return SERVICE.body({"name": name}, spec={"ports": _PORTS, "selector": {"app": name}})


def twin(name: str) -> Body:
    metadata = {
        "name": f"{name}-twin",
        "annotations": {"rollcall.dev/backends": f"virtualnode/{name}"},
    }
    return SERVICE.body(metadata, spec={"ports": _PORTS})


def virtual_node(name: str, labels: dict[str, str]) -> Body:
    spec = {"podSelector": {"matchLabels": labels}, "listeners": [{"portMapping": {"port": 8080}}]}
    return VIRTUAL_NODE.body({"name": name}, spec=spec)


def pod(number: int) -> Body:
    """About 4 KB once it is stored with its status."""
    container = {
        "name": "app",
        "image": "shop/app:1.42.0",
        "env": [{"name": f"SETTING_{n}", "value": "x" * 40} for n in range(6)],
        "ports": [{"name": "http", "containerPort": 8080}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    }
    app, thousand = f"s{number // PODS_PER_SERVICE}", number // 1000
    groups = {"thousand": str(thousand), "five-thousand": str(thousand // 5)}
    labels = {"app": app, **groups, "pod-template-hash": f"{app}-6d4b75cb6d"}
    spec = {"nodeName": f"node-{number % NODES}", "containers": [container]}
    return POD.body({"name": f"pod-{number}", "labels": labels}, spec=spec)


def pod_status(number: int, *, ready: bool = True) -> Body:
    container = {"name": "app", "image": "shop/app:1.42.0", "imageID": "", "restartCount": 0}
    return {
        "phase": "Running",
        "podIP": ip_of(number),
        "podIPs": [{"ip": ip_of(number)}],
        "conditions": conditions(ready=ready),
        "containerStatuses": [container | {"ready": ready, "state": {"running": {}}}],
    }


def conditions(*, ready: bool) -> list[Body]:
    kinds = "Ready", "ContainersReady"
    return [{"type": each, "status": str(ready), "lastTransitionTime": _WHEN} for each in kinds]


def ip_of(number: int) -> str:
    """In the range that is set aside for benchmarks."""
    return f"198.{18 + number // 64_000 % 2}.{number // 250 % 256}.{number % 250 + 1}"


def as_stored(body: Body, **fields: object) -> Body:
    """For a benchmark that has no API server."""
    given = {"uid": body["metadata"]["name"], "namespace": "default", "resourceVersion": "1"}
    return {**body, **fields, "metadata": {**body["metadata"], **given}}
