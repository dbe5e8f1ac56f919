{{- if (.Values.injection).enabled }}
{{- if or (not .Values.cloudMap.enabled) .Values.dryRun.enabled }}
{{- fail "injection.enabled needs cloudMap.enabled, and no dry run. Nothing would open the gates that it adds." }}
{{- end }}
{{- $version := .Values.injection.apiVersion }}
{{- range list "v1" "v1beta1" "v1alpha1" }}
{{- if and (not $version) ($.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .)) }}
{{- $version = . }}
{{- end }}
{{- end }}
{{- if not $version }}
{{- fail "injection.enabled needs MutatingAdmissionPolicy, which this cluster does not serve. It is on by default from Kubernetes 1.36. Write the readiness gate into your pod templates instead, as docs/rollouts.md shows. With `helm template`, set injection.apiVersion." }}
{{- else if not (has $version (list "v1" "v1beta1" "v1alpha1")) }}
{{- fail (printf "injection.apiVersion: expected v1, v1beta1 or v1alpha1, and not %v." $version) }}
{{- end }}
{{- $sleep := dig "preStopSeconds" 15 .Values.injection | include "rollcall.text" }}
{{- if not (regexMatch "^(0|[1-9][0-9]{0,3})$" $sleep) }}
{{- fail (printf "injection.preStopSeconds: expected whole seconds from 0 to 9999, and not %v." $sleep) }}
{{- end }}
{{- $name := printf "%s-injection" (include "rollcall.fullname" .) }}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "rollcall.labels" . | nindent 4 }}
spec:
  # A pod without the gate is better than no pod.
  failurePolicy: Ignore
  # So that a sidecar which a webhook adds afterwards gets the sleep too.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    {{- with .Values.watchNamespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toStrings . | toJson }}}
    {{- end }}
  matchConditions:
    - name: not-a-static-pod
      expression: '!("kubernetes.io/config.mirror" in object.metadata.?annotations.orValue({}))'
  mutations:
    # The annotation tells the operator that nobody has asked for this gate by hand.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.?readinessGates.orValue([]).exists(g, g.conditionType == "rollcall.dev/cloud-map-registered")
          ? []
          : [
            has(object.spec.readinessGates)
            ? JSONPatch{op: "add", path: "/spec/readinessGates/-", value: {"conditionType": "rollcall.dev/cloud-map-registered"}}
            : JSONPatch{op: "add", path: "/spec/readinessGates", value: [{"conditionType": "rollcall.dev/cloud-map-registered"}]},
            has(object.metadata.annotations)
            ? JSONPatch{op: "add", path: "/metadata/annotations/rollcall.dev~1injected-gate", value: "true"}
            : JSONPatch{op: "add", path: "/metadata/annotations", value: {"rollcall.dev/injected-gate": "true"}}
          ]
    {{- if ne $sleep "0" }}
    # The sleep would use up the application's own time to stop, so the grace period grows by as
    # much. The annotation keeps it from growing twice.
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          object.spec.containers.all(c, c.?lifecycle.?preStop.hasValue())
          ? Object{}
          : Object{
            metadata: Object.metadata{annotations: {"rollcall.dev/injected-sleep": "{{ $sleep }}"}},
            spec: Object.spec{
              terminationGracePeriodSeconds:
                "rollcall.dev/injected-sleep" in object.metadata.?annotations.orValue({})
                && object.spec.terminationGracePeriodSeconds >= {{ $sleep }}
                ? object.spec.terminationGracePeriodSeconds
                : object.spec.terminationGracePeriodSeconds + {{ $sleep }},
              containers: object.spec.containers.filter(c, !c.?lifecycle.?preStop.hasValue()).map(c,
                Object.spec.containers{
                  name: c.name,
                  lifecycle: Object.spec.containers.lifecycle{
                    preStop: Object.spec.containers.lifecycle.preStop{
                      sleep: Object.spec.containers.lifecycle.preStop.sleep{seconds: {{ $sleep }}}
                    }
                  }
                }
              )
            }
          }
    {{- end }}
{{- range $by := list "namespace" "pod" }}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ printf "%s-by-%s" $name $by | quote }}
  labels:
    {{- include "rollcall.labels" $ | nindent 4 }}
spec:
  policyName: {{ quote $name }}
  matchResources:
    {{- if eq $by "pod" }}
    objectSelector:
      matchLabels: {rollcall.dev/inject: enabled}
    {{- else }}
    namespaceSelector:
      matchLabels: {rollcall.dev/inject: enabled}
    objectSelector:
      matchExpressions:
        - {key: rollcall.dev/inject, operator: NotIn, values: [enabled, disabled]}
    {{- end }}
{{- end }}
{{- end }}
