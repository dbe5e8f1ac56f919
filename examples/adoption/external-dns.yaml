# A headless Service that external-dns has been publishing. See docs/external-dns.md.
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    rollcall.dev/cloud-map: sandbox.internal/web
    rollcall.dev/cloud-map-adopt: "true"
spec:
  clusterIP: None
  selector: {app: web}
  ports:
    - {name: http, port: 8080}
