{{- if .Values.rbac.create }}
{{- $name := include "rollcall.fullname" . }}
{{- $state := include "rollcall.stateNamespace" . }}
{{- $identity := and .Values.identity.enabled (not .Values.watchNamespaces) }}
{{- $multicluster := (.Values.multicluster).enabled }}
# What is needed of the cluster as a whole.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "rollcall.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # The UID of kube-system is the cluster's identity.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system, {{ quote $state }}]
    verbs: [get]
  # To notice a second installation.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rollcall]
    verbs: [list]
  {{- if .Values.cloudMap.enabled }}
  # A source that goes because its CRD is being deleted counts as protected.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - virtualnodes.rollcall.dev
      {{- if .Values.appMesh.enabled }}
      - virtualnodes.appmesh.k8s.aws
      {{- end }}
    verbs: [get]
  {{- end }}
  {{- if $identity }}
  - apiGroups: [rollcall.dev]
    resources: [localinstances]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rollcall.dev]
    resources: [localinstances/status]
    verbs: [update]
  {{- end }}
  {{- if .Values.appMesh.enabled }}
  - apiGroups: [appmesh.k8s.aws]
    resources: [meshes]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [appmesh-controller-leader-election]
    verbs: [list, watch]
  {{- end }}
  {{- if or .Values.appMesh.enabled $multicluster }}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  {{- end }}
---
# What is needed in each namespace that is watched.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s-workloads" $name | quote }}
  labels:
    {{- include "rollcall.labels" . | nindent 4 }}
rules:
  {{- $groups := ternary "rollcall.dev, appmesh.k8s.aws" "rollcall.dev" .Values.appMesh.enabled }}
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [{{ $groups }}]
    resources: [virtualnodes]
    verbs: [list, watch, patch]
  - apiGroups: [{{ $groups }}]
    resources: [virtualnodes/status]
    verbs: [patch]
  - apiGroups: [rollcall.dev]
    resources: [cloudmapimports]
    verbs: [list, watch]
  - apiGroups: [rollcall.dev]
    resources: [cloudmapimports/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  {{- if .Values.cloudMap.enabled }}
  # For readiness gates.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  {{- if .Values.sourceTriggerTime.enabled }}
  - apiGroups: [""]
    resources: [services]
    verbs: [patch]
  {{- end }}
  {{- end }}
  {{- if (.Values.routes).enabled }}
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes, grpcroutes]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes/status, grpcroutes/status]
    verbs: [patch]
  {{- end }}
  {{- if $multicluster }}
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports]
    verbs: [list, watch]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceimports]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports/status, serviceimports/status]
    verbs: [patch]
  # For the Service that gives each import its address.
  - apiGroups: [""]
    resources: [services]
    verbs: [create, patch, delete]
  {{- end }}
  {{- if or .Values.endpointSlices.enabled $multicluster }}
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch, create, update, delete]
  # For a slice's owner reference, where OwnerReferencesPermissionEnforcement is on.
  - apiGroups: [""]
    resources: [services/finalizers]
    verbs: [update]
  {{- else if or .Values.dns.listen .Values.xds.listen }}
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "rollcall.metadata" . | nindent 2 }}
  namespace: {{ quote $state }}
rules:
  # Kubernetes cannot limit `create` by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rollcall]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      - rollcall-records
      {{- range until 64 }}
      - rollcall-records-{{ . }}
      {{- end }}
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [rollcall-draining]
    verbs: [list, watch]
  {{- if .Values.cloudMap.enabled }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [rollcall-requests]
    verbs: [list, watch, patch]
  {{- end }}
{{- $workloads := printf "%s-workloads" $name }}
{{- $bindings := list (list "ClusterRole" $name "") (list "Role" $name $state) }}
{{- range $namespace := default (list "") (uniq .Values.watchNamespaces) }}
{{- $bindings = append $bindings (list "ClusterRole" $workloads $namespace) }}
{{- end }}
{{- range $bindings }}
{{- $namespace := index . 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if not $namespace }}Cluster{{ end }}RoleBinding
metadata:
  name: {{ index . 1 | quote }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "rollcall.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 0 }}
  name: {{ index . 1 | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "rollcall.serviceAccount" $ | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
