"""What each output should hold, and what it does. It uses none of the operator's rules.

An output is a set of (place, IP), and the truth maps each of those to who is there and why.
"""

import contextlib
from collections import defaultdict
from functools import partial

import dns.exception
import grpc
import requests
from envoy.service.discovery.v3 import discovery_pb2

from rollcall.model.bodies import SERVICE
from rollcall.wire.peering import TYPE_URL
from rollcall.wire.peering_pb2 import Offer
from tests.chaos.churn import CLASHING_IP
from tests.chaos.outside import EXPORT, FRONTS, IMPORT
from tests.harness.dns import ask, gist
from tests.harness.xds import ADS, EDS, addresses, channel, request, unpacked

# For each part of the truth that is served by name: the names, their suffix and their port.
SERVED = {
    "names": (["steady-plain", "steady-health", "node-0", "node-1", "node-2"], "vn.cluster", 8080),
    "import": ([IMPORT], "import.cluster", 8080),
    "cluster set": ([EXPORT], "svc.clusterset", 80),
}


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


def truth(space, outside):
    """By output, by (place, IP): each reason for it, as the names of a pod and its sources.

    An endpoint from outside the cluster has its address for a name.
    """
    pods = [p for p in listed(space, "/api/v1/pods") if p["status"]["phase"] == "Running"]
    nodes = {
        each["metadata"]["name"]: each["spec"]
        for each in listed(space, "/apis/rollcall.dev/v1/virtualnodes")
        if "deletionTimestamp" not in each["metadata"]
    }
    found = defaultdict(lambda: defaultdict(list))

    def selected(labels, *sources):
        return [
            (pod["status"]["podIP"], (pod["metadata"]["name"], *sources))
            for pod in filter(is_ready, pods)
            if labels.items() <= pod["metadata"]["labels"].items()
        ]

    def place(output, where, endpoints):
        for ip, why in endpoints:
            found[output][where, ip].append(why)

    exported = selected(space.get(SERVICE, EXPORT)["spec"]["selector"])
    backends = {
        f"clusterset/{EXPORT}": exported + [(ip, (ip,)) for ip in outside.exported],
        f"cloudmapimport/{IMPORT}": [(ip, (ip,)) for ip in outside.imported],
    }
    place("exports", EXPORT, exported)
    place("cluster set", EXPORT, backends[f"clusterset/{EXPORT}"])
    place("import", IMPORT, backends[f"cloudmapimport/{IMPORT}"])
    for name, spec in nodes.items():
        backends[f"virtualnode/{name}"] = own = selected(spec["podSelector"]["matchLabels"], name)
        place("cloud-map", spec["serviceDiscovery"]["awsCloudMap"]["serviceName"], own)
        place("names", name, own)
    for service in listed(space, "/api/v1/services"):
        name, annotations = service["metadata"]["name"], service["metadata"]["annotations"]
        if target := annotations.get("rollcall.dev/cloud-map"):
            own = selected(service["spec"]["selector"], name)
            place("cloud-map", target.partition("/")[2] or name, own)
        for backend in annotations.get("rollcall.dev/backends", "").split(", "):
            place("slices", name, [(ip, (*why, name)) for ip, why in backends.get(backend, ())])
    for pod in pods:
        why = (pod["metadata"]["name"],)
        place("identity", pod["spec"]["nodeName"], [(pod["status"]["podIP"], why)])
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
    found = {}
    for each in listed(space, "/apis/discovery.k8s.io/v1/endpointslices"):
        labels = each["metadata"]["labels"]
        if labels["endpointslice.kubernetes.io/managed-by"] == "rollcall.dev":
            service = labels["kubernetes.io/service-name"]
            for e in filter(lambda e: e["conditions"]["ready"], each["endpoints"] or ()):
                podless = service in FRONTS and "targetRef" not in e
                found[service, e["addresses"][0]] = None if podless else e["targetRef"]["name"]
    return found


def in_tables(space):
    return {
        (table["metadata"]["name"], ip): entry["pod"]
        for table in space.api.list("/apis/rollcall.dev/v1/localinstances")
        for ip, entry in table.get("status", {}).get("instances", {}).items()
        if entry["namespace"] == space.name
    }


def knows_peer(replica):
    try:
        [peer] = requests.get(f"{replica.operator.url}/peers", timeout=0.5).json()
    except requests.RequestException:
        return False
    return peer["state"] != "Unknown"


def in_dns(space, replica, part):
    (names, suffix, _), found = SERVED[part], {}
    # Until it has heard from the peer, a replica answers with this cluster's pods alone.
    if part == "cluster set" and not knows_peer(replica):
        raise UnavailableError
    for name in names:
        try:
            reply = ask(replica.dns, f"{name}.{space.name}.{suffix}.local", tcp=True, timeout=0.5)
        except (OSError, EOFError, dns.exception.Timeout) as error:
            raise UnavailableError from error
        rcode, ips = gist(reply)
        if rcode == "SERVFAIL":
            raise UnavailableError
        found |= {(name, ip): None for ip in ips}
    return found


def first_response(replica, method, asked):
    with contextlib.closing(channel(replica.xds)) as connection:
        call = connection.stream_stream(ADS + method)
        try:
            return next(call(iter([asked.SerializeToString()]), 0.5))
        except (grpc.RpcError, StopIteration) as error:
            raise UnavailableError from error


def in_xds(space, replica, part):
    names, suffix, port = SERVED[part]
    wanted = (f"{name}.{space.name}.{suffix}.local:{port}" for name in names)
    asked = request(EDS, *wanted, version_info="another replica's")
    data = first_response(replica, "StreamAggregatedResources", asked)
    resources = discovery_pb2.DiscoveryResponse.FromString(data).resources
    if not resources:  # which leaves a client with what it has
        raise UnavailableError
    return {
        (each.cluster_name.partition(".")[0], address.partition(":")[0]): None
        for each in map(unpacked, resources)
        for address in addresses(each)
    }


def offers(replica):
    """What a peer would be sent, by resource name."""
    asked = discovery_pb2.DeltaDiscoveryRequest(type_url=TYPE_URL, node={"id": "test"})
    data = first_response(replica, "DeltaAggregatedResources", asked)
    resources = discovery_pb2.DeltaDiscoveryResponse.FromString(data).resources
    return {each.name: Offer.FromString(each.resource.value) for each in resources}


def in_exports(space, replica):
    """Each export of the namespace, and any other that has a fault for which it should be held."""
    found = {}
    for resource, offer in offers(replica).items():
        *_, namespace, name = "", *resource.split("/")
        if namespace == space.name:
            found |= {(name, each.addresses[0]): None for each in offer.endpoints.ready}
        if "." in name or len(offer.contract.ports) > 100:
            found[name, "invalid"] = None
    return found


def readers(space, replicas):
    """For each output, the part of the truth that it must equal, and a function that reads it."""
    found = {
        "Cloud Map": ("cloud-map", lambda: in_cloud_map(space)),
        "slices": ("slices", lambda: in_slices(space)),
        "identity": ("identity", lambda: in_tables(space)),
    }
    for each in replicas:
        found[f"exports of {each.name}"] = "exports", partial(in_exports, space, each)
        for part in SERVED:
            found[f"{part} in DNS of {each.name}"] = part, partial(in_dns, space, each, part)
            found[f"{part} in xDS of {each.name}"] = part, partial(in_xds, space, each, part)
    return found


def differences(space, outside, replicas):
    expected, found = truth(space, outside), {}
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
