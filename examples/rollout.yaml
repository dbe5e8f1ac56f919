# A Deployment whose rollouts wait for Cloud Map in both directions. See docs/rollouts.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      readinessGates:
        - conditionType: rollcall.dev/cloud-map-registered
      terminationGracePeriodSeconds: 90
      containers:
        - name: api
          image: nginxinc/nginx-unprivileged:stable
          readinessProbe:
            httpGet: {port: 8080}
          lifecycle:
            preStop:
              sleep: {seconds: 60}
---
apiVersion: rollcall.dev/v1
kind: VirtualNode
metadata:
  name: api
spec:
  podSelector:
    matchLabels: {app: api}
  listeners:
    - portMapping: {port: 8080, protocol: http}
  serviceDiscovery:
    awsCloudMap:
      namespaceName: sandbox.internal
      serviceName: api
      dns: {ttl: 10}
