# A Service that only made a VirtualService's name resolve, now pointed at the nodes behind that.
# `rollcall migrate` prints the annotation. See docs/app-mesh.md.
apiVersion: v1
kind: Service
metadata:
  name: colorapp
  annotations:
    rollcall.dev/backends: appmesh-virtualnode/blue, appmesh-virtualnode/red
spec:
  ports:
    - {name: http, port: 8080}
