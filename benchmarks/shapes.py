"""Workloads that each have one dimension to grow. In all of them, pod 0 is the one that changes."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from benchmarks import workload
from benchmarks.replica import CLOUD_MAP_NAMESPACE, Replica
from rollcall.catalog.imports import PollResult
from rollcall.model.bodies import CLOUD_MAP_IMPORT, POD, SERVICE, VIRTUAL_NODE, Body
from rollcall.model.contracts import MAX_XDS_PORTS
from rollcall.model.pods import GATE
from rollcall.model.sources import IMPORT, SourceKey
from rollcall.serve.xds.types import CLUSTERS, ENDPOINTS, SERVICE_ENTRIES
from rollcall.wire import peering

WEB = {"app": "web"}
NAME = "web.default.vn.cluster.local"
ISTIO = SERVICE_ENTRIES[0]


class Shape(NamedTuple):
    sources: Sequence[Body]
    pods: int
    labels: Callable[[int], Mapping[str, str]] = lambda number: WEB
    endpoints: Sequence[str] = ()
    """The EDS resources that an Envoy follows."""
    wildcards: Sequence[str] = (CLUSTERS,)
    """The types that a client follows all of."""
    questions: Sequence[str] = ()
    """The names that DNS is asked for after each change."""
    gated: bool = False
    """Its pods have Rollcall's readiness gate, which the API server never shows to be open."""

    async def load(self, replica: Replica) -> None:
        """Create the pods and then the sources, connect the clients, and wait for every output."""
        await replica.apply(pod(n, self.labels(n), gated=self.gated) for n in range(self.pods))
        await replica.apply(self.sources)
        for number, key in enumerate(list(replica.state.shards.imports.unknown)):
            _poll(replica, key, range(5 * number, 5 * number + 5))
            await asyncio.sleep(0)
        await replica.settle()
        replica.questions += self.questions
        for url in self.wildcards:
            replica.subscribe(url)
        if self.endpoints:
            replica.subscribe(ENDPOINTS, self.endpoints)
        await replica.settle()

    def change(self, replica: Replica, *, ready: bool) -> None:
        """Set the readiness of pod 0. With no pods, an import gains or loses an instance."""
        if self.pods:
            with replica.loop.apart():
                body = pod(0, self.labels(0), ready=ready, gated=self.gated)
            replica.kube.store(body)
        else:
            _poll(replica, SourceKey(IMPORT, "default", "s0"), range(5 if ready else 4))


def pod(number: int, labels: Mapping[str, str], *, ready: bool = True, gated: bool = False) -> Body:
    spec: dict[str, object] = {"nodeName": f"node-{number % workload.NODES}", "containers": []}
    if gated:
        spec["readinessGates"] = [{"conditionType": GATE}]
    status = workload.pod_status(number, ready=ready)
    return POD.body({"name": f"pod-{number}", "labels": labels}, spec=spec, status=status)


def virtual_node(name: str, selector: Mapping[str, str] = WEB, **spec: object) -> Body:
    given = {"podSelector": {"matchLabels": selector}, "listeners": _listeners(1), **spec}
    return VIRTUAL_NODE.body({"name": name, "generation": 1}, spec=given)


def service(name: str, backends: Iterable[str] = (), **spec: object) -> Body:
    annotations = {"rollcall.dev/backends": ",".join(backends)} if backends else {}
    ports = [{"name": "l0", "port": 80, "targetPort": 8080}]
    given = {"ports": ports, "ipFamilies": ["IPv4"], "clusterIP": "None", **spec}
    return SERVICE.body({"name": name, "annotations": annotations}, spec=given)


def exported(source: Body) -> Body:
    metadata = source["metadata"] | {"annotations": {"rollcall.dev/export": "true"}}
    return {**source, "metadata": metadata}


def in_cloud_map(source: Body) -> Body:
    target = {"namespaceName": CLOUD_MAP_NAMESPACE, "serviceName": source["metadata"]["name"]}
    return {**source, "spec": source["spec"] | {"serviceDiscovery": {"awsCloudMap": target}}}


def pods(count: int) -> Shape:
    """One source in every output."""
    sources = [exported(in_cloud_map(virtual_node("web"))), service("front", ["virtualnode/web"])]
    followed = [f"{NAME}:8080", "front.default.svc.cluster.local:80"]
    wildcards = CLUSTERS, ISTIO, peering.TYPE_URL
    return Shape(sources, count, endpoints=followed, wildcards=wildcards, questions=[NAME])


def ports(count: int, protocol: str = "TCP") -> Shape:
    listed = [{"name": f"p{n}", "port": n, "protocol": protocol} for n in range(1, count + 1)]
    name = "web.default.svc.cluster.local"
    served = min(count, MAX_XDS_PORTS) if protocol == "TCP" else 0
    followed = [f"{name}:{n}" for n in range(1, served + 1)]
    sources = [service("web", selector=WEB, ports=listed)]
    return Shape(sources, 10, endpoints=followed, questions=[name])


def udp_ports(count: int) -> Shape:
    return ports(count, "UDP")


def wide(hostnames: int, listeners: int, count: int = 100) -> Shape:
    names = [f"h{n}.apps.internal" for n in range(hostnames)]
    sources = [virtual_node("web", hostnames=names, listeners=_listeners(listeners))]
    followed = [f"{name}:{8080 + n}" for name in names for n in range(listeners)]
    wildcards = CLUSTERS, ISTIO
    return Shape(sources, count, endpoints=followed, wildcards=wildcards, questions=names)


def hostnames(count: int) -> Shape:
    return wide(count, 1)


def listeners(count: int) -> Shape:
    return wide(1, count)


def backends(count: int) -> Shape:
    sources = [virtual_node(f"s{n}", {"app": f"s{n}"}) for n in range(count)]
    sources.append(service("front", [f"virtualnode/s{n}" for n in range(count)]))
    followed = ["front.default.svc.cluster.local:80"]
    return Shape(sources, 20 * count, lambda n: {"app": f"s{n % count}"}, followed)


def sources_in_a_namespace(count: int) -> Shape:
    names = [f"svc{n}.prod.apps.internal" for n in range(count)]
    sources = [virtual_node(f"s{n}", {"app": f"s{n}"}, hostnames=[names[n]]) for n in range(count)]
    return Shape(sources, count, lambda n: {"app": f"s{n}"}, [f"{name}:8080" for name in names])


def sources_on_a_pod(count: int) -> Shape:
    followed = [f"s{n}.default.vn.cluster.local:8080" for n in range(count)]
    return Shape([virtual_node(f"s{n}") for n in range(count)], 10, endpoints=followed)


def labels(count: int) -> Shape:
    many = WEB | {f"label-{n}": "value" for n in range(count - 1)}
    return pods(200)._replace(labels=lambda n: many)


def selector_terms(count: int) -> Shape:
    terms = [{"key": f"k{n}", "operator": "NotIn", "values": ["x"]} for n in range(count - 1)]
    source = virtual_node("web", podSelector={"matchLabels": WEB, "matchExpressions": terms})
    return Shape([source], 500, endpoints=[f"{NAME}:8080"])


def imports(count: int) -> Shape:
    def bodies(name: str) -> Iterator[Body]:
        spec = {"namespaceName": "far", "serviceName": name, "listeners": _listeners(1)}
        yield CLOUD_MAP_IMPORT.body({"name": name, "generation": 1}, spec=spec)
        yield service(name, [f"{IMPORT}/{name}"])

    followed = [f"s{n}.default.svc.cluster.local:80" for n in range(count)]
    return Shape([body for n in range(count) for body in bodies(f"s{n}")], 0, endpoints=followed)


def exports(count: int) -> Shape:
    sources = [exported(virtual_node(f"s{n}", {"app": f"s{n}"})) for n in range(count)]
    followed = [f"s{n}.default.svc.clusterset.local:8080" for n in range(count)]
    wildcards = CLUSTERS, peering.TYPE_URL
    return Shape(sources, 2 * count, lambda n: {"app": f"s{n % count}"}, followed, wildcards)


def _listeners(count: int) -> list[Body]:
    return [{"name": f"l{n}", "portMapping": {"port": 8080 + n}} for n in range(count)]


def _poll(replica: Replica, key: SourceKey, numbers: Iterable[int]) -> None:
    imported = replica.state.shards.imports
    source = imported.source(key)
    assert source
    found = {str(n): {"AWS_INSTANCE_IPV4": workload.ip_of(n)} for n in numbers}
    imported.record(key, PollResult(source.query, found, None))
