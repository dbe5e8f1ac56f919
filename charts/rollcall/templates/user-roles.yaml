{{- /* The roles for people and agents. The chart binds none of them. */}}
{{- if .Values.rbac.create }}
{{- $name := include "rollcall.fullname" . }}
{{- $state := include "rollcall.stateNamespace" . }}
# For teams. These two have only namespaced kinds, so they reveal nothing of other namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s-view" $name | quote }}
  labels:
    {{- include "rollcall.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [rollcall.dev]
    resources: [virtualnodes, cloudmapimports]
    verbs: [get, list, watch]
  {{- if (.Values.routes).enabled }}
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes, grpcroutes]
    verbs: [get, list, watch]
  {{- end }}
  {{- if (.Values.multicluster).enabled }}
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports, serviceimports]
    verbs: [get, list, watch]
  {{- end }}
  {{- if .Values.appMesh.enabled }}
  - apiGroups: [appmesh.k8s.aws]
    resources: [virtualnodes]
    verbs: [get, list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s-edit" $name | quote }}
  labels:
    {{- include "rollcall.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [rollcall.dev]
    resources: [virtualnodes, cloudmapimports]
    verbs: [create, update, patch, delete, deletecollection]
  {{- if (.Values.multicluster).enabled }}
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports]
    verbs: [create, update, patch, delete, deletecollection]
  {{- end }}
---
# For on-call engineers, with the Roles of the same name below.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s-on-call" $name | quote }}
  labels:
    {{- include "rollcall.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, services, endpoints, nodes, namespaces, events]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  - apiGroups: [rollcall.dev]
    resources: [virtualnodes, cloudmapimports, localinstances]
    verbs: [get, list, watch]
  {{- if (.Values.routes).enabled }}
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes, grpcroutes]
    verbs: [get, list, watch]
  {{- end }}
  {{- if (.Values.multicluster).enabled }}
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports, serviceimports]
    verbs: [get, list, watch]
  {{- end }}
  # Even with App Mesh off, since `doctor` looks for what it has left behind.
  - apiGroups: [appmesh.k8s.aws]
    resources: [virtualnodes, meshes, virtualservices, virtualrouters, virtualgateways, gatewayroutes]
    verbs: [get, list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rollcall, appmesh-controller-leader-election]
    verbs: [get, list, watch]
  # For `doctor` to find the operator's ServiceAccount, and to ask what it may do.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # For `release-gates`.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
{{- range $namespace := uniq (list .Release.Namespace $state) }}
---
# What would be too much in every namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ printf "%s-on-call" $name | quote }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "rollcall.labels" $ | nindent 4 }}
rules:
  {{- if eq $namespace $.Release.Namespace }}
  # For the replicas' admin ports.
  - apiGroups: [""]
    resources: [pods/proxy, pods/log]
    verbs: [get]
  {{- end }}
  {{- if eq $namespace $state }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      - rollcall-records
      {{- range until 64 }}
      - rollcall-records-{{ . }}
      {{- end }}
    verbs: [get]
  # For `release` and `resync`.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [rollcall-requests]
    verbs: [get, patch]
  {{- end }}
{{- end }}
{{- if and .Values.identity.enabled (not .Values.watchNamespaces) }}
---
# Bind this to the ServiceAccount of each agent that uses rollcall.identity.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s-identity-reader" (include "rollcall.fullname" .) | quote }}
  labels:
    {{- include "rollcall.labels" . | nindent 4 }}
rules:
  - apiGroups: [rollcall.dev]
    resources: [localinstances]
    verbs: [get, list, watch]
  # No watch: thousands of agents must not be sent every renewal.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rollcall]
    verbs: [get, list]
{{- end }}
{{- end }}
