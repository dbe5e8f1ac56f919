"""What each output should hold, and what it does. It uses none of the operator's rules.

An output is a set of (place, IP), and the truth maps each of those to who is there and why.
"""

import contextlib
from collections import defaultdict

import dns.exception
import grpc
from envoy.service.discovery.v3.discovery_pb2 import DiscoveryResponse

from tests.chaos.churn import CLASHING_IP
from tests.harness.dns import ask, gist
from tests.harness.xds import ADS, EDS, addresses, channel, request, unpacked

NAMES = ["steady-plain", "steady-health", "node-0", "node-1", "node-2"]


class UnavailableError(Exception):
    """An output that cannot be read has not thereby lost anything."""


def listed(space, path):
    group, plural = path.rsplit("/", 1)
    return space.api.list(f"{group}/namespaces/{space.name}/{plural}")


def is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def ready_since(space):
    return {
        pod["metadata"]["name"]: each["lastTransitionTime"]
        for pod in listed(space, "/api/v1/pods")
        for each in pod["status"].get("conditions", ())
        if (each["type"], each["status"]) == ("Ready", "True")
    }


def truth(space):
    """By output, by (place, IP): each reason for it, as the names of a pod and its sources."""
    pods = [p for p in listed(space, "/api/v1/pods") if p["status"]["phase"] == "Running"]
    nodes = {
        each["metadata"]["name"]: each["spec"]
        for each in listed(space, "/apis/rollcall.dev/v1/virtualnodes")
        if "deletionTimestamp" not in each["metadata"]
    }
    found = {output: defaultdict(list) for output in ("cloud-map", "slices", "identity", "names")}

    def place(output, where, labels, *sources):
        for pod in filter(is_ready, pods):
            if labels.items() <= pod["metadata"]["labels"].items():
                found[output][where, pod["status"]["podIP"]].append(
                    (pod["metadata"]["name"], *sources)
                )

    for name, spec in nodes.items():
        labels = spec["podSelector"]["matchLabels"]
        place("cloud-map", spec["serviceDiscovery"]["awsCloudMap"]["serviceName"], labels, name)
        place("names", name, labels, name)
    for service in listed(space, "/api/v1/services"):
        name, annotations = service["metadata"]["name"], service["metadata"]["annotations"]
        if target := annotations.get("rollcall.dev/cloud-map"):
            place("cloud-map", target.partition("/")[2] or name, service["spec"]["selector"], name)
        for backend in (
            annotations.get("rollcall.dev/backends", "").replace("virtualnode/", "").split(", ")
        ):
            if backend in nodes:
                place("slices", name, nodes[backend]["podSelector"]["matchLabels"], name, backend)
    for pod in pods:
        found["identity"][pod["spec"]["nodeName"], pod["status"]["podIP"]].append(
            (pod["metadata"]["name"],)
        )
    found["cloud-map"].pop(("steady-plain", CLASHING_IP), None)
    return found


def wanted_services(space):
    nodes = listed(space, "/apis/rollcall.dev/v1/virtualnodes")
    assert not [
        each["metadata"]["name"] for each in nodes if "deletionTimestamp" in each["metadata"]
    ]
    names = {each["spec"]["serviceDiscovery"]["awsCloudMap"]["serviceName"] for each in nodes}
    for each in listed(space, "/api/v1/services"):
        if target := each["metadata"]["annotations"].get("rollcall.dev/cloud-map"):
            names.add(target.partition("/")[2] or each["metadata"]["name"])
    return names


def in_cloud_map(space, health="HEALTHY"):
    """Each with the name of the pod that it claims to be."""
    return {
        (service, ip): attributes["k8s.io/pod"]
        for service in space.services()
        for ip, attributes in space.instances(service, HealthStatus=health).items()
        if "rollcall.dev/cluster-uid" in attributes
    }


def in_slices(space):
    return {
        (each["metadata"]["labels"]["kubernetes.io/service-name"], e["addresses"][0]): e[
            "targetRef"
        ]["name"]
        for each in listed(space, "/apis/discovery.k8s.io/v1/endpointslices")
        if each["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"] == "rollcall.dev"
        for e in each["endpoints"] or ()
        if e["conditions"]["ready"]
    }


def in_tables(space):
    return {
        (table["metadata"]["name"], ip): entry["pod"]
        for table in space.api.list("/apis/rollcall.dev/v1/localinstances")
        for ip, entry in table.get("status", {}).get("instances", {}).items()
        if entry["namespace"] == space.name
    }


def in_dns(space, replica):
    found = {}
    for name in NAMES:
        try:
            rcode, ips = gist(
                ask(replica.dns, f"{name}.{space.name}.vn.cluster.local", tcp=True, timeout=0.5)
            )
        except (OSError, EOFError, dns.exception.Timeout) as error:
            raise UnavailableError from error
        if rcode == "SERVFAIL":
            raise UnavailableError
        found |= {(name, ip): None for ip in ips}
    return found


def in_xds(space, replica):
    asked = request(EDS, *(f"{name}.{space.name}.vn.cluster.local:8080" for name in NAMES))
    with contextlib.closing(channel(replica.xds)) as connection:
        call = connection.stream_stream(ADS + "StreamAggregatedResources")
        try:
            response = DiscoveryResponse.FromString(
                next(call(iter([asked.SerializeToString()]), 0.5))
            )
        except (grpc.RpcError, StopIteration) as error:
            raise UnavailableError from error
    return {
        (each.cluster_name.partition(".")[0], address.partition(":")[0]): None
        for each in map(unpacked, response.resources)
        for address in addresses(each)
    }


def readers(space, replicas):
    """For each output, the part of the truth that it must equal, and a function that reads it."""
    found = {
        "Cloud Map": ("cloud-map", lambda: in_cloud_map(space)),
        "slices": ("slices", lambda: in_slices(space)),
        "identity": ("identity", lambda: in_tables(space)),
    }
    for each in replicas:
        found[f"DNS of {each.name}"] = "names", lambda each=each: in_dns(space, each)
        found[f"xDS of {each.name}"] = "names", lambda each=each: in_xds(space, each)
    return found


def differences(space, replicas):
    expected, found = truth(space), {}
    for output, (part, read) in readers(space, replicas).items():
        try:
            actual = read()
        except UnavailableError:
            return {output: "unavailable"}
        wrong = {
            k
            for k in actual.keys() & expected[part].keys()
            if actual[k] not in (None, expected[part][k][0][0])
        }
        if wrong := wrong | (actual.keys() ^ expected[part].keys()):
            found[output] = {
                key: (expected[part].get(key), actual.get(key, "absent")) for key in wrong
            }
    return found
