# A pod whose plain HTTP goes through an Envoy of its own, and so follows routes. First:
#
#   rollcall xds bootstrap envoy --rds --ca /tls/ca.crt --cert /tls/tls.crt --key /tls/tls.key > envoy.json
#   kubectl create configmap envoy --from-file=envoy.json
#
# The Secret xds-client has a certificate from the authority that the xDS server trusts.
apiVersion: v1
kind: Pod
metadata: {name: caller}
spec:
  initContainers:
    - name: envoy
      image: envoyproxy/envoy:v1.36.2
      restartPolicy: Always  # so it starts before the application, and stops after it
      args: [-c, /config/envoy.json, --service-node, $(POD_NAME), --concurrency, "1", --disable-hot-restart]
      env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
      startupProbe:
        exec: {command: [bash, -c, "</dev/tcp/127.0.0.1/15001"]}
        periodSeconds: 1
        failureThreshold: 60
      volumeMounts:
        - {name: config, mountPath: /config}
        - {name: tls, mountPath: /tls}
  containers:
    - name: app
      image: caller
      env:
        - {name: http_proxy, value: "http://127.0.0.1:15001"}
        # Envoy knows only Rollcall's names. The two addresses are where AWS credentials come from.
        - {name: no_proxy, value: "localhost,127.0.0.1,169.254.169.254,169.254.170.23"}
  volumes:
    - {name: config, configMap: {name: envoy}}
    - {name: tls, secret: {secretName: xds-client}}
