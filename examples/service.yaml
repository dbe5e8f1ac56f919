# An ordinary Service whose pods are also registered in Cloud Map, as sandbox.internal/storefront.
apiVersion: v1
kind: Service
metadata:
  name: storefront
  annotations:
    rollcall.dev/cloud-map: sandbox.internal
    rollcall.dev/cloud-map-pod-labels: version
spec:
  selector: {app: web}
  ports:
    - {name: http, port: 80, targetPort: http}
