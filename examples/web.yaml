# A Deployment, and a VirtualNode that keeps its ready pods in Cloud Map.
# The Cloud Map namespace must exist. The sandbox has one named sandbox.internal.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web, version: v1}
    spec:
      containers:
        - name: web
          image: nginxinc/nginx-unprivileged:stable
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {port: http}
---
apiVersion: rollcall.dev/v1
kind: VirtualNode
metadata:
  name: web
spec:
  podSelector:
    matchLabels: {app: web}
  listeners:
    - portMapping: {port: http, protocol: http}
  serviceDiscovery:
    awsCloudMap:
      namespaceName: sandbox.internal
      serviceName: web
      podLabels: [version]
