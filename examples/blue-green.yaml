# Two VirtualNodes that share one Cloud Map service. Callers choose between them by attribute:
#   aws servicediscovery discover-instances --namespace-name sandbox.internal \
#     --service-name shop --query-parameters color=blue
apiVersion: rollcall.dev/v1
kind: VirtualNode
metadata:
  name: shop-blue
spec:
  podSelector:
    matchLabels: {app: web, version: v1}
  listeners:
    - portMapping: {port: 8080, protocol: http}
  serviceDiscovery:
    awsCloudMap:
      namespaceName: sandbox.internal
      serviceName: shop
      attributes:
        - {key: color, value: blue}
---
apiVersion: rollcall.dev/v1
kind: VirtualNode
metadata:
  name: shop-green
spec:
  podSelector:
    matchLabels: {app: web}
    matchExpressions:
      - {key: version, operator: NotIn, values: [v1]}
  listeners:
    - portMapping: {port: 8080, protocol: http}
  serviceDiscovery:
    awsCloudMap:
      namespaceName: sandbox.internal
      serviceName: shop
      attributes:
        - {key: color, value: green}
