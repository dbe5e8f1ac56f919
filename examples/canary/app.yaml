# Two versions of one application, for the sandbox. Each pod stands for a server on this machine.
apiVersion: v1
kind: Pod
metadata:
  name: blue
  labels: {app: color, version: blue}
  annotations: {sandbox.rollcall.dev/ips: 127.0.0.8}
spec:
  containers: [{name: app, image: color}]
---
apiVersion: v1
kind: Service
metadata: {name: blue}
spec:
  selector: {app: color, version: blue}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: v1
kind: Pod
metadata:
  name: green
  labels: {app: color, version: green}
  annotations: {sandbox.rollcall.dev/ips: 127.0.0.9}
spec:
  containers: [{name: app, image: color}]
---
apiVersion: v1
kind: Service
metadata: {name: green}
spec:
  selector: {app: color, version: green}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: v1
kind: Service
metadata: {name: color}
spec:
  selector: {app: color}
  ports: [{port: 80, targetPort: 8080}]
