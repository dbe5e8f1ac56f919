# With this import, web.sandbox.internal answers with the service's ECS tasks as well as with the
# pods of examples/web.yaml. See docs/dns.md.
apiVersion: rollcall.dev/v1
kind: CloudMapImport
metadata: {name: web}
spec:
  namespaceName: sandbox.internal
  serviceName: web
