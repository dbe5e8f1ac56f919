# A Service with no selector, in front of the two VirtualNodes in blue-green.yaml.
# Rollcall keeps its EndpointSlices, so kube-proxy balances over both.
apiVersion: v1
kind: Service
metadata:
  name: shop
  annotations:
    rollcall.dev/backends: virtualnode/shop-blue, virtualnode/shop-green
spec:
  ports:
    - {name: http, port: 80, targetPort: http}
