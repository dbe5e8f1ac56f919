# For callers that cannot reach pod IPs. See docs/topologies.md.
apiVersion: v1
kind: Service
metadata:
  name: front
  annotations:
    rollcall.dev/cloud-map: sandbox.internal
    rollcall.dev/cloud-map-target: load-balancer
spec:
  type: LoadBalancer
  selector: {app: web}
  ports:
    - {name: http, port: 80, targetPort: 8080}
