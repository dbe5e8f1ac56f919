"""The Grafana dashboard, which is far shorter as a table than as JSON."""

import json

_SOURCE = "kind, namespace, name"
_SOURCE_LEGEND = "{{kind}}/{{namespace}}/{{name}}"


def _rate(metric: str, by: str) -> str:
    return f"sum by ({by}) (rate({metric}[$__rate_interval]))"


def _p99(histogram: str) -> str:
    return f"histogram_quantile(0.99, {_rate(f'{histogram}_bucket', 'output, le')})"


# The title, the unit, the query and its legend.
PANELS = [
    ("Leader", "none", "rollcall_leader", "{{instance}}"),
    ("Sources", "none", "sum by (reason) (rollcall_sources)", "{{reason}}"),
    (
        "Sources with no ready endpoint",
        "none",
        f'(max by ({_SOURCE}) (rollcall_source_endpoints{{state="ready"}}) == 0) + 1',
        _SOURCE_LEGEND,
    ),
    (
        "Protected instances",
        "none",
        f"max by ({_SOURCE}) (rollcall_protected_instances)",
        _SOURCE_LEGEND,
    ),
    ("Pods waiting at a gate", "none", "sum(rollcall_gates_waiting)", "pods"),
    ("Trigger to published, p99", "s", _p99("rollcall_trigger_to_published_seconds"), "{{output}}"),
    ("Event to published, p99", "s", _p99("rollcall_event_to_published_seconds"), "{{output}}"),
    (
        "Since Cloud Map was last listed",
        "s",
        "time() - max(rollcall_cloud_map_last_sync_timestamp_seconds > 0)",
        "age",
    ),
    (
        "Cloud Map calls",
        "reqps",
        _rate("rollcall_cloud_map_calls_total", "operation, result"),
        "{{operation}} {{result}}",
    ),
    (
        "Cloud Map throttles",
        "reqps",
        _rate("rollcall_cloud_map_throttles_total", "operation"),
        "{{operation}}",
    ),
    (
        "Kubernetes writes",
        "reqps",
        _rate("rollcall_kubernetes_writes_total", "resource"),
        "{{resource}}",
    ),
    ("Queue depth", "none", "sum by (queue) (rollcall_queue_depth)", "{{queue}}"),
    ("Queue age", "s", "max by (queue) (rollcall_queue_age_seconds)", "{{queue}}"),
    (
        "Since the last successful reconcile",
        "s",
        "time() - max by (queue) (rollcall_last_success_timestamp_seconds)",
        "{{queue}}",
    ),
    ("Stale watches", "none", "sum by (kind) (rollcall_watch_stale)", "{{kind}}"),
    ("Listings", "reqps", _rate("rollcall_watch_listings_total", "kind"), "{{kind}}"),
    ("xDS streams", "none", "sum by (instance) (rollcall_xds_streams)", "{{instance}}"),
    ("xDS responses", "reqps", _rate("rollcall_xds_responses_total", "type"), "{{type}}"),
    ("xDS rejections", "reqps", _rate("rollcall_xds_nacks_total", "type"), "{{type}}"),
    ("Peers' leases", "s", "min by (peer) (rollcall_peer_lease_seconds)", "{{peer}}"),
    ("Peers' endpoints", "none", "min by (peer) (rollcall_peer_endpoints)", "{{peer}}"),
    ("Imports", "none", "max by (state) (rollcall_imports)", "{{state}}"),
    ("Memory", "bytes", "process_resident_memory_bytes and rollcall_leader", "{{instance}}"),
]


def dashboard() -> str:
    panels = [
        {
            "id": number + 1,
            "type": "timeseries",
            "title": title,
            "datasource": {"type": "prometheus", "uid": "${datasource}"},
            "gridPos": {"x": number % 3 * 8, "y": number // 3 * 8, "w": 8, "h": 8},
            "fieldConfig": {"defaults": {"unit": unit, "min": 0}},
            "targets": [{"refId": "A", "expr": query, "legendFormat": legend}],
        }
        for number, (title, unit, query, legend) in enumerate(PANELS)
    ]
    source = {"name": "datasource", "type": "datasource", "query": "prometheus"}
    head = {"uid": "rollcall", "title": "Rollcall", "schemaVersion": 39, "refresh": "30s"}
    return json.dumps({**head, "templating": {"list": [source]}, "panels": panels}, indent=1) + "\n"
