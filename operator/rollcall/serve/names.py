"""The admin route /names, by which `rollcall explain` learns what a replica serves.

It gives counts and no endpoint's address, since the admin port has no authentication.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from rollcall.catalog.snapshots import Publication, Snapshots
from rollcall.catalog.state import ClusterState
from rollcall.model.bodies import Body
from rollcall.model.sources import SourceKey


def describe_names(
    snapshots: Snapshots, state: ClusterState, query: Mapping[str, str]
) -> list[Body]:
    """Describe each name of the comma-separated `sources`, with all the sources behind it."""
    asked, entries = set(query.get("sources", "").split(",")), snapshots.entries
    behind: dict[str, list[Publication]] = {}
    unknown: set[str] = set()
    for key in (key for key in entries if str(key) in asked):
        behind.update({name: [] for name in _names(entries[key])})
        if _is_unknown(key, state):
            unknown.update(entries[key].backends)
    for publication in entries.values():
        for name in behind.keys() & _names(publication):
            behind[name].append(publication)
    return [
        {**_describe(name, behind[name]), "unknown": name in unknown} for name in sorted(behind)
    ]


def _names(publication: Publication) -> set[str]:
    return {*publication.backends, *filter(None, [publication.own_name])}


def _is_unknown(key: SourceKey, state: ClusterState) -> bool:
    if key.is_external:
        return state.shards.unknown_reason(key) is not None
    return key in state.catalog.entries and state.catalog.members_unknown(key)


def _describe(name: str, publications: Sequence[Publication]) -> Body:
    owner = next((each for each in publications if each.own_name == name), None)
    listing = [each for each in publications if name in each.backends]
    backends = [backend for each in listing for backend in each.backends[name]]
    offered = Counter(port.port for backend in backends for port in backend.ports)
    ports = (port.port for each in listing for port in each.contract.ports)
    return {
        "name": name,
        "clusterIPs": owner.cluster_ips if owner else (),
        "clusterSetIPs": next((each.imported.ips for each in publications if each.imported), ()),
        "alias": owner.alias if owner else None,
        "endpoints": len(backends),
        "clusters": Counter(backend.cluster for backend in backends if backend.cluster),
        "tcpPorts": {str(each.port): offered[each] for each in ports if each.protocol == "TCP"},
    }
