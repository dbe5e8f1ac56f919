"""Objects as a user would write them."""

from rollcall.model.bodies import POD, SERVICE, VIRTUAL_NODE

WEB = {"app": "web"}


def pod(name, labels=WEB, *, node="node-1", sandbox=None, ports=None, **spec):
    """`sandbox` holds instructions for the simulated kubelet."""
    annotations = {f"sandbox.rollcall.dev/{key}": value for key, value in (sandbox or {}).items()}
    named = [{"name": key, "containerPort": number} for key, number in (ports or {}).items()]
    container = {"name": "app", "image": "app", "ports": named}
    metadata = {"name": name, "labels": labels, "annotations": annotations}
    return POD.body(metadata, spec={"nodeName": node, "containers": [container], **spec})


def virtual_node(name, cloud_map=None, *, labels=WEB, port=8080, export=None, **spec):
    spec = {
        "podSelector": {"matchLabels": labels},
        "listeners": [{"portMapping": {"port": port, "protocol": "http"}}] if port else [],
        **({"serviceDiscovery": {"awsCloudMap": cloud_map}} if cloud_map else {}),
        **spec,
    }
    return VIRTUAL_NODE.body(
        {"name": name, "annotations": ours({"export": export} if export else {})}, spec=spec
    )


def ours(annotations):
    return {f"rollcall.dev/{key}": value for key, value in annotations.items()}


def service(name, selector=WEB, *, annotations=None, **spec):
    spec = {
        "selector": selector,
        "ports": [{"name": "http", "port": 80, "targetPort": 8080}],
        **spec,
    }
    return SERVICE.body({"name": name, "annotations": ours(annotations or {})}, spec=spec)
