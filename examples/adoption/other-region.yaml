# The ARN's region is used, whichever one Rollcall runs in. See docs/cloud-map.md.
apiVersion: v1
kind: Service
metadata:
  name: web-in-ireland
  annotations:
    rollcall.dev/cloud-map: arn:aws:servicediscovery:eu-west-1:123456789012:namespace/ns-example/web
spec:
  selector: {app: web}
  ports:
    - {name: http, port: 8080}
