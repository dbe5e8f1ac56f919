# Host-network pods that share Nodes, each on the container port that it has named `http`.
# SRV records tell them apart. See docs/topologies.md.
apiVersion: rollcall.dev/v1
kind: VirtualNode
metadata: {name: edge}
spec:
  podSelector:
    matchLabels: {app: edge}
  listeners:
    - portMapping: {port: http}
  serviceDiscovery:
    awsCloudMap:
      namespaceName: sandbox.internal
      serviceName: _edge._tcp
      dns: {recordTypes: [SRV]}
