# A plain ClusterIP for whatever is healthy in the Cloud Map service `web`, be it pods or ECS tasks.
apiVersion: rollcall.dev/v1
kind: CloudMapImport
metadata: {name: imported}
spec:
  namespaceName: sandbox.internal
  serviceName: web
---
apiVersion: v1
kind: Service
metadata:
  name: imported
  annotations:
    rollcall.dev/backends: cloudmapimport/imported
spec:
  ports:
    - {name: http, port: 80}
