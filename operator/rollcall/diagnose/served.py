"""What EndpointSlices, DNS and xDS have for some sources."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rollcall.diagnose.replicas import Answer, ask_replicas
from rollcall.diagnose.survey import Survey, Unchecked, in_brief
from rollcall.model.bodies import ENDPOINT_SLICE, Body
from rollcall.model.names import NameClaim
from rollcall.model.outputs import SLICES
from rollcall.model.problems import RollcallError, some_of
from rollcall.model.slices import MANAGED_BY, SERVICE_NAME, Endpoint, Slice, parse_slice
from rollcall.model.sources import SourceKey, name_of
from rollcall.runtime.settings import Settings

_NAMES = "DNS and xDS"


class Served(NamedTuple):
    """What one output has under one name."""

    output: str
    where: str
    endpoints: int | None
    """How many are ready. None if that cannot be told."""
    detail: str = ""


def count_endpoints(endpoints: Iterable[tuple[str, Endpoint]]) -> int:
    """Count endpoints, given with their families. One with an address in each counts once."""
    addresses = defaultdict(set)
    for family, endpoint in endpoints:
        addresses[family].add(endpoint.addresses[0])
    return max(map(len, addresses.values()), default=0)


def endpoints_in(slices: Iterable[Slice], *, ready: bool) -> list[tuple[str, Endpoint]]:
    return [
        (each.content.group.family, endpoint)
        for each in slices
        for endpoint in each.content.endpoints
        if endpoint.is_ready == ready
    ]


async def slices_of(survey: Survey, service: SourceKey) -> list[Slice]:
    """Return a Service's slices, whoever manages them, since kube-proxy goes by them all."""
    selector = f"{SERVICE_NAME}={service.name}"
    bodies, _ = await survey.kube.list(ENDPOINT_SLICE, service.namespace, labelSelector=selector)
    return list(map(parse_slice, bodies))


async def in_slices(survey: Survey, service: SourceKey) -> list[Served]:
    """Return what each manager of slices has for a Service."""
    output, where = str(SLICES.written_to), name_of(service)
    if why := survey.forbidden.get(ENDPOINT_SLICE):
        return [Served(output, where, None, why)]
    by_manager = defaultdict(list)
    for each in await slices_of(survey, service):
        by_manager[each.content.labels.get(MANAGED_BY, "an unknown manager")].append(each)
    found = []
    for manager, slices in sorted(by_manager.items()):
        ready = endpoints_in(slices, ready=True)
        unready = count_endpoints(endpoints_in(slices, ready=False))
        addresses = some_of(sorted({endpoint.addresses[0] for _, endpoint in ready}))
        parts = addresses, f"{unready} not ready" if unready else "", f"kept by {manager}"
        found.append(Served(output, where, count_endpoints(ready), "; ".join(filter(None, parts))))
    return found or [Served(output, where, 0, "it has no slices")]


async def in_names(
    survey: Survey, keys: Sequence[SourceKey]
) -> tuple[list[Served], list[Unchecked]]:
    """Ask the replicas what they serve under the names of these sources."""
    operator, settings = survey.operator, survey.operator.settings
    if not keys or not (operator.hidden or settings.serves_names):
        return [], []
    answers = await _ask(survey, keys)
    unchecked = [
        Unchecked(f"What {a.replica} serves over {_NAMES}", a.error or "It is of an older release.")
        for a in answers
        if a.report is None
    ]
    if answered := [each for each in answers if each.report is not None]:
        return merge_answers(answered, settings), unchecked
    return [Served(_NAMES, name, None) for name in _requested_names(survey, keys)], unchecked


async def _ask(survey: Survey, keys: Sequence[SourceKey]) -> list[Answer]:
    operator, sources = survey.operator, ",".join(map(str, keys))
    if operator.hidden:
        return [Answer("the operator", error="You cannot see its replicas.")]
    try:
        return await ask_replicas(survey.kube, operator, "/names", sources=sources)
    except RollcallError as error:
        return [Answer("the operator", error=in_brief(error))]


def _requested_names(survey: Survey, keys: Sequence[SourceKey]) -> list[str]:
    rules = survey.operator.settings.name_rules
    names = set(filter(None, map(rules.own_name, keys)))
    for entry in filter(None, map(survey.catalog.entries.get, keys)):
        names.update(entry.source.hostnames)
        names.update(c.name for c in rules.claims(entry.source) if isinstance(c, NameClaim))
    return sorted(names)


def merge_answers(answers: Sequence[Answer], settings: Settings) -> list[Served]:
    """Give what the replicas agree on once, and name the replicas wherever they differ."""
    replicas = defaultdict(list)
    for answer in answers:
        for name in answer.report:
            for served in _served(name, settings):
                replicas[served].append(answer.replica)
    merged = []
    for served, some in replicas.items():
        only = "" if len(some) == len(answers) else f"only on {some_of(some)}"
        merged.append(served._replace(detail="; ".join(filter(None, [served.detail, only]))))
    return sorted(merged, key=lambda each: (each.output, each.where))


def _served(report: Body, settings: Settings) -> Iterator[Served]:
    name, clusters = report["name"], sorted(report["clusters"].items())
    remarks = [f"{count} from {cluster}" for cluster, count in clusters]
    if report["unknown"]:
        remarks.append("the replica does not know all its endpoints")
    detail = ", ".join(remarks)

    def counted(output: str, where: str, count: int) -> Served:
        return Served(output, where, None if report["unknown"] and not count else count, detail)

    if settings.dns_listen:
        if report["alias"]:
            yield Served("DNS", name, 1, f"an alias of {report['alias']}")
        elif report["clusterIPs"]:
            yield Served("DNS", name, 1, f"the cluster IP {', '.join(report['clusterIPs'])}")
        elif ips := report.get("clusterSetIPs"):  # which a replica of an older release lacks
            yield Served("DNS", name, 1, f"the ClusterSetIP {', '.join(ips)}")
        else:
            yield counted("DNS", name, report["endpoints"])
    if settings.xds_listen and not report["alias"]:
        for port, count in report["tcpPorts"].items():
            yield counted("xDS", f"{name}:{port}", count)
        if not report["tcpPorts"]:
            yield Served("xDS", name, 0, "it has no TCP port")
