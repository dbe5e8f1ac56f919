"""What Rollcall keeps of a Pod: only what some output reads, so other changes cost nothing."""

import ipaddress
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from sys import intern
from types import GenericAlias
from typing import Literal, NamedTuple

from rollcall.model.bodies import Body, Labels, changed_at, conditions_of, created_at, is_true, only

Family = Literal["IPv4", "IPv6"]

GATE = "rollcall.dev/cloud-map-registered"
APP_MESH_GATE = "conditions.appmesh.k8s.aws/aws-cloudmap-healthy"
CLOUD_MAP_GATES = frozenset({GATE, APP_MESH_GATE})

INJECT = "rollcall.dev/inject"
"""The label, on a pod or its Namespace, that asks the chart's admission policy to add the gate."""
_INJECTED = "rollcall.dev/injected-gate"

_CONTAINERS = GenericAlias(list, only("ports", "restartPolicy"))
POD_FIELDS = only(
    metadata=only(
        *("uid", "namespace", "name", "labels", "annotations"),
        *("creationTimestamp", "deletionTimestamp"),
    ),
    spec=only(
        *("nodeName", "hostNetwork", "hostname", "subdomain"),
        *("serviceAccountName", "readinessGates"),
        containers=_CONTAINERS,
        initContainers=_CONTAINERS,
    ),
    status=only("phase", "conditions", "podIP", "podIPs"),
)
"""All that `parse_pod` reads. A listing skips the rest, and is decoded five times as fast."""

_OCTET = r"(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_CANONICAL_IPV4 = re.compile(rf"{_OCTET}(\.{_OCTET}){{3}}")


class PortRef(NamedTuple):
    """A port on a pod, by its number or by a container port's name."""

    port: int | str
    protocol: str = "TCP"


class NamedPort(NamedTuple):
    name: str
    protocol: str
    number: int


class Pod(NamedTuple):
    uid: str
    namespace: str
    name: str
    labels: Labels
    created: float
    node: str | None
    ips: tuple[str, ...]
    """In canonical form, the primary one first."""
    named_ports: tuple[NamedPort, ...]
    host_network: bool
    service_account: str
    hostname: str | None
    subdomain: str | None
    finished: bool
    terminating: bool
    ready: bool
    ready_changed: float | None
    containers_ready: bool
    containers_ready_changed: float | None
    awaits_gates: bool
    """The kubelet gives readiness gates as its reason for withholding Ready."""
    other_gates_open: bool
    """Every gate that does not wait on Cloud Map is True."""
    other_gates_changed: float | None
    gated: bool
    """It declares a gate that waits on Cloud Map."""
    closed_gates: tuple[tuple[str, str | None], ...]
    """Each gate that waits on Cloud Map, with its condition's message if it has a condition."""
    gate_injected: bool = False
    """Rollcall's gate was added by admission, and not by the pod's author."""

    def ip(self, family: Family) -> str | None:
        return next((ip for ip in self.ips if family_of(ip) == family), None)

    def hostname_under(self, name: str) -> str | None:
        return self.hostname if self.subdomain == name else None

    def port(self, ref: PortRef) -> int | None:
        return port_numbers(self.named_ports, [ref])[0]


def port_numbers(named: tuple[NamedPort, ...], refs: Iterable[PortRef]) -> list[int | None]:
    """Return the number of each port, or None if the pod lacks it. Of namesakes the first wins."""
    by_name = {(each.name, each.protocol): each.number for each in reversed(named)}
    return [
        port if isinstance(port, int) else by_name.get((port, protocol)) for port, protocol in refs
    ]


def family_of(ip: str) -> Family:
    return "IPv6" if ":" in ip else "IPv4"


def canonical_ip(text: str) -> str:
    """Return the one spelling of an address. Raises ValueError if the text is not one."""
    if _CANONICAL_IPV4.fullmatch(text):  # as nearly all are, and parsing is slow
        return text
    if ":" not in text:
        # Kubernetes long accepted leading zeros, and read them as decimal.
        return str(ipaddress.IPv4Address(".".join(p.lstrip("0") or p[:1] for p in text.split("."))))
    address = ipaddress.IPv6Address(text)
    return str(address.ipv4_mapped or address)


def parse_pod(body: Body) -> Pod:
    metadata, spec, status = body["metadata"], body["spec"], body.get("status") or {}
    conditions = conditions_of(body)
    ready, containers_ready = conditions.get("Ready"), conditions.get("ContainersReady")
    gates = {gate["conditionType"] for gate in spec.get("readinessGates") or ()}
    other_gates = [conditions.get(gate) for gate in gates - CLOUD_MAP_GATES]
    return Pod(
        uid=metadata["uid"],
        namespace=intern(metadata["namespace"]),
        name=metadata["name"],
        labels=_shared_labels(tuple((metadata.get("labels") or {}).items())),
        created=created_at(body),
        node=intern(spec["nodeName"]) if spec.get("nodeName") else None,
        ips=_ips(status),
        named_ports=_shared_ports(tuple(_named_ports(spec))),
        host_network=bool(spec.get("hostNetwork")),
        service_account=intern(spec.get("serviceAccountName", "")),
        hostname=spec.get("hostname") or None,
        subdomain=spec.get("subdomain"),
        finished=status.get("phase") in ("Succeeded", "Failed"),
        terminating=bool(metadata.get("deletionTimestamp")),
        ready=is_true(ready),
        ready_changed=changed_at(ready),
        containers_ready=is_true(containers_ready),
        containers_ready_changed=changed_at(containers_ready),
        awaits_gates=ready is not None and ready.get("reason") == "ReadinessGatesNotReady",
        other_gates_open=all(map(is_true, other_gates)),
        other_gates_changed=max(filter(None, map(changed_at, other_gates)), default=None),
        gated=not gates.isdisjoint(CLOUD_MAP_GATES),
        closed_gates=tuple(
            (gate, conditions[gate].get("message", "") if gate in conditions else None)
            for gate in sorted(gates & CLOUD_MAP_GATES)
            if not is_true(conditions.get(gate))
        ),
        gate_injected=_INJECTED in (metadata.get("annotations") or ()),
    )


# The pods of a workload have these in common, and are listed next to each other.
@lru_cache(maxsize=256)
def _shared_labels(pairs: tuple[tuple[str, str], ...]) -> Labels:
    return {intern(key): intern(value) for key, value in pairs}


@lru_cache(maxsize=256)
def _shared_ports(ports: tuple[NamedPort, ...]) -> tuple[NamedPort, ...]:
    return ports


def _ips(status: Body) -> tuple[str, ...]:
    listed = [each.get("ip") for each in status.get("podIPs") or ()] or [status.get("podIP")]
    return tuple(canonical_ip(ip) for ip in listed if ip)


def _named_ports(spec: Body) -> Iterator[NamedPort]:
    sidecars = (c for c in spec.get("initContainers") or () if c.get("restartPolicy") == "Always")
    for container in (*spec.get("containers", ()), *sidecars):
        for port in container.get("ports") or ():
            if name := port.get("name"):
                protocol = port.get("protocol", "TCP")
                yield NamedPort(intern(name), intern(protocol), port["containerPort"])


NO_POD = parse_pod({"metadata": {"uid": "", "namespace": "", "name": ""}, "spec": {}})
