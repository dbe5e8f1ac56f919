"""Every metric. Names and labels are public, and no label grows with the number of pods."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

LEADER = Gauge("rollcall_leader", "1 while this replica holds the Lease.")
OBJECTS = Gauge("rollcall_watch_objects", "Objects known, by kind.", ["kind"])
WATCH_EVENTS = Counter("rollcall_watch_events_total", "Watch events handled, by kind.", ["kind"])
LISTINGS = Counter("rollcall_watch_listings_total", "Complete listings, by kind.", ["kind"])
WATCH_STALE = Gauge(
    "rollcall_watch_stale", "1 while a kind cannot be watched, so its state may be old.", ["kind"]
)
QUEUE_DEPTH = Gauge("rollcall_queue_depth", "Keys waiting for a worker.", ["queue"])
QUEUE_AGE = Gauge(
    "rollcall_queue_age_seconds", "How long the oldest key has waited for a worker.", ["queue"]
)
LAST_SUCCESS = Gauge(
    "rollcall_last_success_timestamp_seconds", "When a reconcile last succeeded.", ["queue"]
)
SOURCES = Gauge(
    "rollcall_sources",
    "Sources by the status and reason of their summary condition. The leader only.",
    ["ready", "reason"],
)
SOURCE_ENDPOINTS = Gauge(
    "rollcall_source_endpoints",
    "The ready and unready endpoints of each source that uses Rollcall. The leader only.",
    ["kind", "namespace", "name", "state"],
)
RECONCILES = Counter(
    "rollcall_reconciles_total", "Reconciles, by success or error.", ["queue", "result"]
)
KUBERNETES_WRITES = Counter(
    "rollcall_kubernetes_writes_total", "Writes sent to the API server.", ["resource"]
)
CLOUD_MAP_CALLS = Counter(
    "rollcall_cloud_map_calls_total",
    "Cloud Map calls, by success or AWS's error code.",
    ["operation", "result"],
)
CLOUD_MAP_THROTTLES = Counter(
    "rollcall_cloud_map_throttles_total", "Calls that AWS throttled.", ["operation"]
)
CLOUD_MAP_LAST_SYNC = Gauge(
    "rollcall_cloud_map_last_sync_timestamp_seconds", "When a Cloud Map service was last listed."
)
CLOUD_MAP_OPERATIONS = Counter(
    "rollcall_cloud_map_operations_total",
    "Asynchronous Cloud Map operations followed to their end, by SUCCESS or FAIL.",
    ["status"],
)
WITHDRAWALS_HELD = Gauge(
    "rollcall_cloud_map_withdrawals_held",
    "1 while so many Nodes are not Ready that their pods are kept in Cloud Map.",
)
TRIGGER_TO_PUBLISHED = Histogram(
    "rollcall_trigger_to_published_seconds",
    "From a change's trigger time, which Kubernetes gives to the second, until it is published.",
    ["output"],
    buckets=(0.5, 1, 2, 3, 5, 10, 15, 20, 30, 60, 120, 300),
)
EVENT_TO_PUBLISHED = Histogram(
    "rollcall_event_to_published_seconds",
    "From hearing of a change until it is published, on a monotonic clock.",
    ["output"],
    buckets=(0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 300),
)
CONTESTED_IPS = Gauge("rollcall_identity_contested_ips", "IPs that two live pods claim just now.")
IP_CONFLICTS = Counter(
    "rollcall_identity_conflicts_total", "Times that a second live pod claimed an IP."
)
GATES_WAITING = Gauge("rollcall_gates_waiting", "Pods whose readiness gate waits on Cloud Map.")
DRY_RUN_CHANGES = Counter(
    "rollcall_dry_run_changes_total", "Writes that --dry-run held back.", ["operation"]
)
SNAPSHOT_REVISION = Gauge("rollcall_snapshot_revision", "Rises with each change that is served.")
DNS_RESPONSES = Counter("rollcall_dns_responses_total", "DNS answers, by rcode.", ["rcode"])
XDS_STREAMS = Gauge("rollcall_xds_streams", "Open xDS streams, by sotw or delta.", ["variant"])
XDS_RESPONSES = Counter("rollcall_xds_responses_total", "xDS responses sent.", ["type"])
XDS_NACKS = Counter("rollcall_xds_nacks_total", "xDS responses that a client rejected.", ["type"])
XDS_REFUSALS = Counter(
    "rollcall_xds_refusals_total", "xDS streams that Rollcall ended, by why.", ["reason"]
)
TLS_RELOADS = Counter(
    "rollcall_tls_reloads_total", "Changes to certificate files, by success or error.", ["result"]
)
PEER_LEASE = Gauge(
    "rollcall_peer_lease_seconds",
    "How long a peer's endpoints will stay if it is silent.",
    ["peer"],
)
PEER_STALE = Gauge("rollcall_peer_stale", "1 while a peer says that its view is old.", ["peer"])
PEER_ENDPOINTS = Gauge("rollcall_peer_endpoints", "The endpoints that a peer has here.", ["peer"])
PEER_REFUSALS = Counter(
    "rollcall_peer_refusals_total",
    "Messages of a peer that were refused, in whole or in part.",
    ["peer", "reason"],
)
PEER_LEFT_OUT = Gauge(
    "rollcall_peer_left_out",
    "What a peer offers and is left out just now, by endpoint or export.",
    ["peer", "part", "reason"],
)
PROTECTED_INSTANCES = Gauge(
    "rollcall_protected_instances",
    "Cloud Map instances that only protection keeps, by their source, which may be gone.",
    ["kind", "namespace", "name"],
)
IMPORTS = Gauge(
    "rollcall_imports", "CloudMapImports: all, the stale, and those still unknown.", ["state"]
)


@contextmanager
def queue_gauges(queue: str, depth: Callable[[], int], age: Callable[[], float]) -> Iterator[None]:
    QUEUE_DEPTH.labels(queue).set_function(depth)
    QUEUE_AGE.labels(queue).set_function(age)
    try:
        yield
    finally:
        QUEUE_DEPTH.remove(queue)
        QUEUE_AGE.remove(queue)


def count_reconcile(queue: str, *, success: bool) -> None:
    RECONCILES.labels(queue, "success" if success else "error").inc()
    if success:
        LAST_SUCCESS.labels(queue).set_to_current_time()


def count_tls_reload(result: str) -> None:
    TLS_RELOADS.labels(result).inc()
