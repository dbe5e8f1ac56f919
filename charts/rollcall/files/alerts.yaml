# docs/monitoring.md says what to do about each.
groups:
  - name: rollcall
    rules:
      - alert: RollcallNoLeader
        expr: max by (namespace, job) (rollcall_leader) == 0 or absent(rollcall_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Rollcall replica is publishing, so addresses are going stale.
      - alert: RollcallWatchStale
        expr: rollcall_watch_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot watch {{ $labels.kind }} objects."
      - alert: RollcallRelistingOften
        expr: increase(rollcall_watch_listings_total{kind="Pod"}[15m]) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps listing every pod again."
      - alert: RollcallQueueBacklog
        expr: rollcall_queue_age_seconds > 60 and rollcall_queue_depth > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Work has waited over a minute in the queue {{ $labels.queue }}.
      - alert: RollcallSourcesNotReady
        expr: rollcall_sources{ready="False", reason!="Syncing"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} sources report {{ $labels.reason }}."
      - alert: RollcallSourceEmpty
        expr: >-
          max by (job, kind, namespace, name) (rollcall_source_endpoints{state="ready"}) == 0
          and max by (job, kind, namespace, name) (max_over_time(rollcall_source_endpoints{state="ready"}[1h])) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.kind }}/{{ $labels.name }} in {{ $labels.namespace }} had ready endpoints, and has none."
      - alert: RollcallInstancesProtected
        expr: max by (job, kind, namespace, name) (rollcall_protected_instances) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Only protection keeps the instances of {{ $labels.kind }}/{{ $labels.name }} in {{ $labels.namespace }}.
      - alert: RollcallCloudMapUnreachable
        expr: >-
          sum by (namespace, job) (rate(rollcall_cloud_map_calls_total[5m])) > 0
          unless sum by (namespace, job) (rate(rollcall_cloud_map_calls_total{result="success"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Every call to Cloud Map is failing.
      - alert: RollcallCloudMapThrottled
        expr: rate(rollcall_cloud_map_throttles_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: AWS keeps throttling {{ $labels.operation }}.
      - alert: RollcallWithdrawalsHeld
        expr: rollcall_cloud_map_withdrawals_held == 1 and rollcall_leader == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Most Nodes are not Ready, and their pods are being kept in Cloud Map.
      - alert: RollcallXdsRejected
        expr: increase(rollcall_xds_nacks_total[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An xDS client of {{ $labels.instance }} rejects {{ $labels.type }} responses.
      - alert: RollcallXdsRefusing
        expr: increase(rollcall_xds_refusals_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps ending xDS streams with {{ $labels.reason }}."
      - alert: RollcallPeerLost
        expr: rollcall_peer_lease_seconds == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has withdrawn the endpoints of {{ $labels.peer }}."
      - alert: RollcallPeerRefused
        expr: increase(rollcall_peer_refusals_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages of {{ $labels.peer }} are being refused with {{ $labels.reason }}.
      - alert: RollcallPeerLeftOut
        expr: rollcall_peer_left_out > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An {{ $labels.part }} of {{ $labels.peer }} is left out with {{ $labels.reason }}.
