"""Stand-ins for the CRDs of Gateway API and the Multi-Cluster Services API.

The sandbox can download neither. These have the fields that Rollcall reads and writes, and check
only their types. The real ones can be applied over them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from rollcall.model.bodies import (
    CRD,
    GRPC_ROUTE,
    HTTP_ROUTE,
    SERVICE_EXPORT,
    SERVICE_IMPORT,
    Body,
    Kind,
)

_ANYTHING: dict[str, Any] = {}
_REFERENCE = {"group": str, "kind": str, "namespace": str, "name": str, "port": int}
_CONDITIONS = [{"type": str, "name": str, "value": str}]
_HEADERS = [{"name": str, "value": str}]
_HEADER_CHANGES = {"set": _HEADERS, "add": _HEADERS, "remove": [str]}
_URL = {"hostname": str, "path": {"type": str, "replaceFullPath": str, "replacePrefixMatch": str}}
_FILTER = {
    "type": str,
    "requestHeaderModifier": _HEADER_CHANGES,
    "responseHeaderModifier": _HEADER_CHANGES,
    "requestMirror": _ANYTHING,
    "extensionRef": _ANYTHING,
}
_HTTP_FILTER = {
    **_FILTER,
    "requestRedirect": {**_URL, "scheme": str, "port": int, "statusCode": int},
    "urlRewrite": _URL,
    "cors": _ANYTHING,
}
_RULE = {"name": str, "backendRefs": [{**_REFERENCE, "weight": int, "filters": [_ANYTHING]}]}
_HTTP_MATCH = {
    "path": {"type": str, "value": str},
    "method": str,
    "headers": _CONDITIONS,
    "queryParams": _CONDITIONS,
}
_GRPC_MATCH = {"method": {"type": str, "service": str, "method": str}, "headers": _CONDITIONS}
_RULES = {
    HTTP_ROUTE: {
        **_RULE,
        "matches": [_HTTP_MATCH],
        "filters": [_HTTP_FILTER],
        "timeouts": {"request": str, "backendRequest": str},
        "retry": {"codes": [int], "attempts": int, "backoff": str},
    },
    GRPC_ROUTE: {**_RULE, "matches": [_GRPC_MATCH], "filters": [_FILTER]},
}


def route_crds() -> list[Body]:
    parents = [{**_REFERENCE, "sectionName": str}]
    return [
        _crd(api, {"parentRefs": parents, "hostnames": [str], "rules": [rule]}, ["v1"])
        for api, rule in _RULES.items()
    ]


def multicluster_crds(versions: Sequence[str] = ("v1beta1", "v1alpha1")) -> list[Body]:
    exported = {"exportedLabels": Mapping, "exportedAnnotations": Mapping}
    texts = "type", "sessionAffinity", "internalTrafficPolicy", "trafficDistribution"
    imported = {
        **dict.fromkeys(texts, str),
        "ips": [str],
        "ipFamilies": [str],
        "ports": [{"name": str, "port": int, "protocol": str, "appProtocol": str}],
        "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": int}},
    }
    return [
        _crd(SERVICE_EXPORT, exported, versions, "svcex"),
        _crd(SERVICE_IMPORT, imported, versions, "svcim"),
    ]


def _crd(api: Kind, spec: object, versions: Sequence[str], *short_names: str) -> Body:
    """The first of the versions is the one that is stored."""
    version = {
        "served": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": _schema({"spec": spec, "status": _ANYTHING})},
    }
    # The API server demands this of any CRD in one of Kubernetes' own groups.
    approval = {"api-approved.kubernetes.io": "unapproved, a stand-in for Rollcall's sandbox"}
    return CRD.body(
        {"name": f"{api.plural}.{api.group}", "annotations": approval},
        spec={
            "group": api.group,
            "scope": "Namespaced",
            "names": {"kind": api.name, "plural": api.plural, "shortNames": list(short_names)},
            "versions": [{"name": v, "storage": v == versions[0], **version} for v in versions],
        },
    )


def _schema(shape: object) -> Body:
    if isinstance(shape, list):
        return {"type": "array", "items": _schema(shape[0])}
    if shape is Mapping:
        return {"type": "object", "additionalProperties": _schema(str)}
    if not isinstance(shape, dict):
        return {"type": "string" if shape is str else "integer"}
    if shape == _ANYTHING:
        return {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    return {"type": "object", "properties": {name: _schema(each) for name, each in shape.items()}}
