# Callers of the Service `color` get the green version one time in ten, or always if they ask for it.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: color}
spec:
  parentRefs:
    - {group: "", kind: Service, name: color}
  rules:
    - backendRefs:
        - {name: blue, port: 80, weight: 90}
        - {name: green, port: 80, weight: 10}
    - matches:
        - headers: [{name: x-canary, value: always}]
      backendRefs:
        - {name: green, port: 80}
