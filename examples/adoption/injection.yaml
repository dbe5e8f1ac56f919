# With injection.enabled in the chart, each new pod here gets the readiness gate and a preStop sleep.
# See docs/rollouts.md.
apiVersion: v1
kind: Namespace
metadata:
  name: injected
  labels:
    rollcall.dev/inject: enabled
