# Each comment here becomes the value's description in values.schema.json and in the docs.

image:
  # No image is published: build the Dockerfile and push it to a registry of yours.
  repository: rollcall
  # Defaults to the chart's appVersion.
  tag: ""
  # If set, it is used in place of the tag.
  digest: ""
  # The container's imagePullPolicy.
  pullPolicy: IfNotPresent
# Secrets for pulling the image, each as {name: NAME}.
imagePullSecrets: []
# Replaces the chart's name in labels.
nameOverride: ""
# Replaces the name of the Deployment and the other objects.
fullnameOverride: ""
# Labels for every object.
commonLabels: {}

aws:
  # The region of Cloud Map. IRSA and Pod Identity set one if this is empty.
  region: ""

cloudMap:
  # --cloud-map
  enabled: true
  # --cloud-map-allow. Required; ["*"] allows all.
  allow: []
  # --cloud-map-rate
  rate: []
  # --cloud-map-tag, each as KEY=VALUE.
  tags: []
  # --cloud-map-resync
  resync: 5m
  # --cloud-map-settle-time
  settleTime: 10s

injection:
  # Add the readiness gate and a preStop sleep to new pods, where the label rollcall.dev/inject says so.
  enabled: false
  # The length of that sleep. With 0, only the gate is added.
  preStopSeconds: 15
  # Of MutatingAdmissionPolicy: v1, v1beta1 or v1alpha1. If empty, the newest that the cluster serves.
  apiVersion: ""

sourceTriggerTime:
  # --source-trigger-time
  enabled: true

endpointSlices:
  # --endpoint-slices
  enabled: true

identity:
  # --identity
  enabled: true

dns:
  # --dns-listen. Use a high port, such as ":5353"; the Service has port 53.
  listen: ""
  # --dns-zone
  zones: []
  # --dns-ttl
  ttl: 5
  # A fixed address for the DNS Service, which CoreDNS needs to forward to it.
  clusterIP: ""

xds:
  # --xds-listen, such as ":15010". The Service has the same port.
  listen: ""
  # A Secret with the server's certificate, as cert-manager makes. Required unless xdsPlaintext is enabled.
  tlsSecret: ""
  # --xds-tls-cert, as a key of that Secret or an absolute path.
  tlsCert: tls.crt
  # --xds-tls-key, likewise.
  tlsKey: tls.key
  # --xds-tls-ca, likewise. If empty, clients need no certificate.
  tlsCa: ca.crt
  # --xds-max-streams
  maxStreams: 2000
  # --xds-client-timeout
  clientTimeout: 60s
  # The type of the xDS Service.
  serviceType: ClusterIP
  # Annotations for that Service, such as those that make a load balancer internal.
  serviceAnnotations: {}

xdsPlaintext:
  # --xds-plaintext
  enabled: false

xdsExtra:
  # --xds-extra-listen, such as ":15011". It has a Service of its own, which is always of the type ClusterIP.
  listen: ""
  # A Secret with that listener's certificate. Required unless xdsExtraPlaintext is enabled.
  tlsSecret: ""
  # --xds-extra-tls-cert, as a key of that Secret or an absolute path.
  tlsCert: tls.crt
  # --xds-extra-tls-key, likewise.
  tlsKey: tls.key
  # --xds-extra-tls-ca, likewise. If empty, clients need no certificate.
  tlsCa: ""

xdsExtraPlaintext:
  # --xds-extra-plaintext
  enabled: false

istio:
  # --istio-trust-domain
  trustDomain: cluster.local

routes:
  # --routes
  enabled: false

peers:
  # --peer, each as NAME=HOST:PORT.
  addresses: []
  # --peer-cidr, each as NAME=CIDR.
  cidrs: []
  # --peer-lease
  lease: 35s

multicluster:
  # --multicluster
  enabled: false

exports:
  # --export-stale-limit
  staleLimit: 10m
  # Have every peer withdraw this cluster's endpoints. It restarts nothing.
  draining: false

imports:
  # --import-allow
  allow: []
  # --import-interval
  interval: 5s
  # --import-cidr
  cidrs: []

appMesh:
  # --app-mesh
  enabled: false

appMeshOnlyCluster:
  # --app-mesh-only-cluster
  enabled: false

protectByDefault:
  # --protect-by-default
  enabled: false

dryRun:
  # --dry-run
  enabled: false

# --cluster-name
clusterName: ""
# --cluster-domain
clusterDomain: cluster.local
# --state-namespace
stateNamespace: ""
# --watch-namespace
watchNamespaces: []
# --admin-listen
adminListen: ":8080"
# --lease-duration
leaseDuration: 15s
# --default-health-check
defaultHealthCheck: None
# --default-ttl
defaultTtl: 10
# --finalizer-timeout
finalizerTimeout: 5m
# --gate-timeout
gateTimeout: 0s
# --node-loss-threshold
nodeLossThreshold: 0.55
# --node-loss-delay
nodeLossDelay: 12s
# --log-level
logLevel: info
# --log-format
logFormat: json

crds:
  # Install and upgrade the CRDs.
  enabled: true
  # Keep the CRDs, and so every VirtualNode, on uninstall.
  keep: true

serviceAccount:
  # Create the ServiceAccount.
  create: true
  # Defaults to the Deployment's name. A Pod Identity association names this.
  name: ""
  # For IRSA, set eks.amazonaws.com/role-arn here.
  annotations: {}

rbac:
  # Create the roles and their bindings.
  create: true

podDisruptionBudget:
  # Let only one replica be evicted at a time, if there are several.
  enabled: true

serviceMonitor:
  # Have the Prometheus Operator scrape every replica.
  enabled: false
  # More labels, such as those that your Prometheus selects by.
  labels: {}
  # How often to scrape.
  interval: 30s
  # The endpoint's relabelings.
  relabelings: []
  # The endpoint's metricRelabelings.
  metricRelabelings: []

prometheusRule:
  # Install the alerts.
  enabled: false
  # More labels, such as those that your Prometheus selects by.
  labels: {}

grafanaDashboard:
  # Install the dashboard, as a ConfigMap.
  enabled: false
  # The labels that Grafana's sidecar looks for.
  labels: {grafana_dashboard: "1"}

networkPolicy:
  # Admit only the admin, DNS and xDS ports, and let out only what `egress` allows.
  enabled: false
  # Who may reach the admin port, as NetworkPolicy peers. If empty, anyone.
  adminFrom: []
  # Who may reach the xDS port, likewise.
  xdsFrom: []
  # Who may reach the extra xDS port, likewise.
  xdsExtraFrom: []
  # If empty: DNS, HTTPS, the API server's port 6443, the ports of the peers and of a proxy in `extraEnv`, and the Pod Identity agent.
  egress: []
  # Rules to add to those, such as for a proxy whose address comes from a Secret.
  extraEgress: []

# One replica writes; the others stand by.
replicaCount: 2
# The container's requests and limits. This is enough memory for 10,000 pods.
resources:
  requests: {cpu: 100m, memory: 256Mi}
# The pods' securityContext.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
# The container's securityContext.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
# More labels for the pods.
podLabels: {}
# Annotations for the pods.
podAnnotations: {}
# The pods' nodeSelector.
nodeSelector: {}
# The pods' affinity.
affinity: {}
# The pods' tolerations.
tolerations: []
# If empty, the pods are spread over zones and hosts where that is possible.
topologySpreadConstraints: []
# The pods' priorityClassName.
priorityClassName: ""
# More arguments for `rollcall run`.
extraArgs: []
# More environment variables.
extraEnv: []
# More volumes.
extraVolumes: []
# More volume mounts.
extraVolumeMounts: []
