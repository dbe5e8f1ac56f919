# A database outside the cluster, listed by hand. See docs/topologies.md.
apiVersion: v1
kind: Service
metadata:
  name: db
  annotations:
    rollcall.dev/cloud-map: sandbox.internal
spec:
  ports:
    - {name: sql, port: 5432}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: db
  labels:
    kubernetes.io/service-name: db
addressType: IPv4
ports:
  - {name: sql, port: 6432}
endpoints:
  - addresses: [198.19.0.10]
