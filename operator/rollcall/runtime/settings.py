"""The settings of `rollcall run`. Each field is a flag and a ROLLCALL_* environment variable."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

from rollcall.model.addresses import Network
from rollcall.model.bodies import Kind
from rollcall.model.cloudmap import HealthCheck
from rollcall.model.kinds import SOURCE_KINDS, Scope
from rollcall.model.names import NameRules, is_label
from rollcall.model.outputs import OUTPUTS, Output
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.source_kind import SourceKind
from rollcall.model.tenancy import AllowRule
from rollcall.runtime import values
from rollcall.runtime.pacing import Rate
from rollcall.runtime.rates import DEFAULT_RATES, parse_rate
from rollcall.runtime.values import Address, Peer


class Flag(NamedTuple):
    help: str
    default: str | bool | tuple[()] | None
    """As a user would write it. A bool makes the flag a switch, and `()` makes it repeatable."""
    metavar: str = ""
    parse: Callable[[str], object] = str

    def read(self, given: str | bool | list[str] | tuple[()] | None) -> object:
        if isinstance(given, list | tuple):
            return tuple(map(self.parse, given))
        return self.parse(given) if isinstance(given, str) else given


class XdsListener(NamedTuple):
    """An address that xDS is served on, and its TLS settings."""

    address: Address
    cert: str | None
    key: str | None
    ca: str | None
    plaintext: bool
    is_extra: bool = False

    @property
    def flags(self) -> str:
        """What the names of its flags start with."""
        return "--xds-extra" if self.is_extra else "--xds"


class BadFlag(ValueError):  # noqa: N818
    def __init__(self, name: str, given: object, cause: ValueError) -> None:
        super().__init__(f"{' '.join(given) if isinstance(given, list) else given!r}: {cause}")
        self.flag = f"--{name.replace('_', '-')} (or ROLLCALL_{name.upper()})"


def flag_field(*args: Any) -> Any:
    flag = Flag(*args)
    return field(default=flag.read(flag.default), metadata={"flag": flag})


@dataclass(frozen=True, kw_only=True)
class Settings:
    cluster_name: str | None = flag_field(
        "A name for people and peers, shown in each instance's owner. Default: kube-system's UID.",
        None,
        "NAME",
        values.cluster_name,
    )
    state_namespace: str | None = flag_field(
        "Where the Lease and the records are kept. Default: the pod's own namespace; "
        "outside a pod, that of the installation found, else 'default'.",
        None,
        "NAMESPACE",
        values.dns_label,
    )
    watch_namespace: tuple[str, ...] = flag_field(
        "Watch only these namespaces, which turns identity off. Repeatable. Default: all.",
        (),
        "NAMESPACE",
        values.dns_label,
    )
    admin_listen: Address = flag_field(
        "Where /healthz, /readyz and /metrics are served.",
        "127.0.0.1:8080",
        "HOST:PORT",
        Address.parse,
    )
    lease_duration: float = flag_field(
        "How long a leader that has gone silent keeps the Lease.", "15s", "DURATION", values.period
    )
    cloud_map: bool = flag_field("Publish to AWS Cloud Map.", True)
    cloud_map_allow: tuple[AllowRule, ...] = flag_field(
        "Who may publish and import where: NAMESPACE=CLOUD_MAP_NAMESPACE/SERVICE, with globs, "
        "or '*'. {namespace} stands for the source's namespace. Repeatable. "
        "Default: anyone anywhere, with a warning.",
        (),
        "RULE",
        AllowRule.parse,
    )
    cloud_map_rate: tuple[tuple[str, Rate], ...] = flag_field(
        "Replace one operation's rate limit: OPERATION=PER_SECOND:BURST. Repeatable.",
        (),
        "RATE",
        parse_rate,
    )
    cloud_map_tag: tuple[tuple[str, str], ...] = flag_field(
        "A tag for the services that Rollcall creates: KEY=VALUE. Repeatable.",
        (),
        "TAG",
        values.tag,
    )
    cloud_map_resync: float = flag_field(
        "How often each service is listed again, to repair changes made by hand.",
        "5m",
        "DURATION",
        values.period,
    )
    cloud_map_settle_time: float = flag_field(
        "How long Cloud Map may take to show a finished write in its listings.",
        "10s",
        "DURATION",
        values.period,
    )
    source_trigger_time: bool = flag_field(
        "Annotate each source with the trigger time of the last change that Cloud Map confirmed.",
        True,
    )
    endpoint_slices: bool = flag_field("Keep EndpointSlices for Services that name backends.", True)
    identity: bool = flag_field("Keep a table of pod IPs for each Node.", True)
    dns_listen: Address | None = flag_field(
        "Answer DNS here, over UDP and TCP. With no host, on IPv4 and IPv6. Default: off.",
        None,
        "HOST:PORT",
        Address.parse,
    )
    cluster_domain: str = flag_field(
        "The zone of Services' and VirtualNodes' names.", "cluster.local", "ZONE", values.zone
    )
    dns_zone: tuple[str, ...] = flag_field(
        "Another zone for DNS and xDS: of hostnames, of Cloud Map names, or reverse. Repeatable.",
        (),
        "ZONE",
        values.zone,
    )
    dns_ttl: int = flag_field(
        "The TTL of DNS answers, negative ones too.", "5", "SECONDS", values.ttl
    )
    xds_listen: Address | None = flag_field(
        "Serve xDS here. Off loopback it needs TLS or --xds-plaintext. Default: off.",
        None,
        "HOST:PORT",
        Address.parse,
    )
    xds_tls_cert: str | None = flag_field(
        "The xDS server's certificate chain, in PEM. It is read again when it changes.",
        None,
        "FILE",
    )
    xds_tls_key: str | None = flag_field("That certificate's private key, in PEM.", None, "FILE")
    xds_tls_ca: str | None = flag_field(
        "Require each xDS client to have a certificate from one of these authorities.", None, "FILE"
    )
    xds_plaintext: bool = flag_field(
        "Allow xDS without TLS on an address that is not loopback.", False
    )
    xds_extra_listen: Address | None = flag_field(
        "Also serve xDS here, with TLS settings of its own and without exports. It is for clients "
        "that present no certificate, such as istiod and grpc-java. Default: off.",
        None,
        "HOST:PORT",
        Address.parse,
    )
    xds_extra_tls_cert: str | None = flag_field(
        "As --xds-tls-cert, for the extra listener.", None, "FILE"
    )
    xds_extra_tls_key: str | None = flag_field(
        "As --xds-tls-key, for the extra listener.", None, "FILE"
    )
    xds_extra_tls_ca: str | None = flag_field(
        "As --xds-tls-ca, for the extra listener.", None, "FILE"
    )
    xds_extra_plaintext: bool = flag_field("As --xds-plaintext, for the extra listener.", False)
    istio_trust_domain: str = flag_field(
        "The trust domain of Istio's mesh, in which pods' certificates are named.",
        "cluster.local",
        "DOMAIN",
        values.zone,
    )
    xds_max_streams: int = flag_field(
        "How many xDS streams a replica takes on each listener.", "2000", "COUNT", values.count
    )
    xds_client_timeout: float = flag_field(
        "How long an xDS client may leave a response unanswered before it is dropped.",
        "60s",
        "DURATION",
        values.period,
    )
    routes: bool = flag_field(
        "Shape xDS clients' traffic by HTTPRoutes and GRPCRoutes. Needs Gateway API's CRDs.", False
    )
    peer: tuple[Peer, ...] = flag_field(
        "Merge the exports of the cluster of this name, from its xDS server. Repeatable.",
        (),
        "NAME=HOST:PORT",
        Peer.parse,
    )
    peer_cidr: tuple[tuple[str, Network], ...] = flag_field(
        "A range that a peer's addresses may lie in. Each peer needs one. Repeatable.",
        (),
        "NAME=CIDR",
        values.peer_network,
    )
    peer_lease: float = flag_field(
        "How long a silent peer's endpoints stay.", "35s", "DURATION", values.lease
    )
    multicluster: bool = flag_field(
        "Serve ServiceExports and keep ServiceImports. Needs the Multi-Cluster Services CRDs.",
        False,
    )
    export_stale_limit: float = flag_field(
        "How long a replica that cannot watch this cluster goes on renewing its peers' leases.",
        "10m",
        "DURATION",
        values.duration,
    )
    import_allow: tuple[AllowRule, ...] = flag_field(
        "Who else may import what, without being allowed to publish there. The rules are written "
        "as for --cloud-map-allow. Repeatable.",
        (),
        "RULE",
        AllowRule.parse,
    )
    import_interval: float = flag_field(
        "How often each replica polls each CloudMapImport.", "5s", "DURATION", values.period
    )
    import_cidr: tuple[Network, ...] = flag_field(
        "A range that imported addresses may lie in. Repeatable. Default: any but loopback.",
        (),
        "CIDR",
        values.network,
    )
    default_health_check: HealthCheck = flag_field(
        "None or Custom, for services that Rollcall creates.",
        "None",
        "MODE",
        values.one_of("None", "Custom"),
    )
    default_ttl: int = flag_field(
        "The TTL of DNS records, for services that Rollcall creates.", "10", "SECONDS", values.ttl
    )
    protect_by_default: bool = flag_field(
        "Protect each source that has no rollcall.dev/protect annotation, so that a mistake "
        "cannot empty its Cloud Map service.",
        False,
    )
    finalizer_timeout: float = flag_field(
        "How long a deleted VirtualNode waits for Cloud Map. Cleanup goes on without it.",
        "5m",
        "DURATION",
        values.duration,
    )
    gate_timeout: float = flag_field(
        "Open a ready pod's readiness gate once it has waited this long for AWS. 0 never does.",
        "0s",
        "DURATION",
        values.duration,
    )
    app_mesh: bool = flag_field(
        "Also serve App Mesh's VirtualNodes, once its controller stops.", False
    )
    app_mesh_only_cluster: bool = flag_field(
        "No other cluster registers these App Mesh VirtualNodes, so remove their instances that "
        "match no pod here.",
        False,
    )
    dry_run: bool = flag_field(
        "Log and count what would change, and write nothing anywhere.", False
    )
    node_loss_threshold: float = flag_field(
        "When more than this share of Nodes, and at least 3, are not Ready, their pods stay in "
        "Cloud Map. 1 turns this off.",
        "0.55",
        "SHARE",
        values.fraction,
    )
    node_loss_delay: float = flag_field(
        "How long a lost Node's pods stay in Cloud Map, in case the other Nodes follow.",
        "12s",
        "DURATION",
        values.duration,
    )
    log_level: str = flag_field(
        "debug, info, warning or error.",
        "info",
        "LEVEL",
        values.one_of("debug", "info", "warning", "error"),
    )
    log_format: str = flag_field("text or json.", "text", "FORMAT", values.one_of("text", "json"))
    written: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """Each flag as it was written, for other commands to read back from the Lease."""

    def is_on(self, part: SourceKind | Output) -> bool:
        return part.setting is None or bool(getattr(self, part.setting))

    @property
    def source_kinds(self) -> list[SourceKind]:
        """The source kinds that are turned on."""
        return [kind for kind in SOURCE_KINDS.values() if self.is_on(kind)]

    @property
    def outputs(self) -> list[Output]:
        """The outputs that are turned on."""
        return [output for output in OUTPUTS if self.is_on(output)]

    @property
    def scope(self) -> Scope:
        kinds = frozenset(kind.name for kind in self.source_kinds)
        return Scope(kinds, frozenset(self.watch_namespace))

    @property
    def serves_exports(self) -> bool:
        return self.exports_disabled_reason is None

    @property
    def serves_names(self) -> bool:
        return bool(self.dns_listen or self.xds_listen)

    @property
    def name_rules(self) -> NameRules:
        return NameRules(self.cluster_domain, self.dns_zone, self.cloud_map_allow)

    @property
    def xds_listeners(self) -> list[XdsListener]:
        """The main listener, and after it the extra one, as far as they are on."""
        if not self.xds_listen:
            return []
        tls = self.xds_tls_cert, self.xds_tls_key, self.xds_tls_ca
        listeners = [XdsListener(self.xds_listen, *tls, self.xds_plaintext)]
        if address := self.xds_extra_listen:
            tls = self.xds_extra_tls_cert, self.xds_extra_tls_key, self.xds_extra_tls_ca
            listeners.append(XdsListener(address, *tls, self.xds_extra_plaintext, is_extra=True))
        return listeners

    def check(self) -> None:
        """Raise RollcallError if the flags do not fit together."""
        for flag, is_on in (
            ("--xds-extra-listen", self.xds_extra_listen),
            ("--routes", self.routes),
        ):
            if is_on and not self.xds_listen:
                raise RollcallError(
                    "XdsOff", f"{flag} needs --xds-listen (xds.listen in the chart)."
                )
        clusters = [self.cluster_name, *(peer.name for peer in self.peer)]
        for name in filter(None, clusters if self.multicluster else ()):
            if len(name) > 63 or not all(map(is_label, name.split("."))):
                raise RollcallError(
                    "InvalidPeer",
                    f"--multicluster puts the cluster name {name} in labels and DNS names, so it "
                    "may have only 63 lower-case letters, digits, inner dashes and dots.",
                )

    def watches(self, api: Kind) -> bool:
        return any(api in output.watches for output in self.outputs)

    @property
    def rates(self) -> Mapping[str, Rate]:
        return DEFAULT_RATES | dict(self.cloud_map_rate)

    @property
    def tls_files(self) -> tuple[str, str, str | None] | None:
        """The chain, its key and the authorities, for serving xDS and for calling peers alike."""
        chain, key = self.xds_tls_cert, self.xds_tls_key
        return (chain, key, self.xds_tls_ca) if chain and key else None

    @property
    def has_mutual_tls(self) -> bool:
        return bool(self.tls_files and self.xds_tls_ca)

    @property
    def exports_disabled_reason(self) -> Problem | None:
        if self.xds_listen and (self.xds_listen.is_loopback or self.has_mutual_tls):
            return None
        needs = "mutual TLS (xds.tlsSecret" if self.xds_listen else "--xds-listen (xds.listen"
        return Problem(
            "Disabled",
            f"Only this cluster can use its exports, since peers need {needs} in the chart).",
        )

    @classmethod
    def read(cls, written: Mapping[str, Any]) -> Self:
        """Parse flags as they were written, ignoring unknown ones. Raises BadFlag."""
        if written.get("watch_namespace"):  # a table with some pods left out would mislead
            written = {**written, "identity": False}
        parsed = {}
        for name, flag in FLAGS.items():
            given = flag.default if written.get(name) is None else written[name]
            try:
                parsed[name] = flag.read(given)
            except ValueError as error:
                raise BadFlag(name, given, error) from error
        return cls(**parsed, written=written)  # type: ignore[arg-type]


FLAGS: dict[str, Flag] = {
    each.name: each.metadata["flag"] for each in fields(Settings) if each.metadata
}
