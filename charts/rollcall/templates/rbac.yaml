{{- if .Values.rbac.create }}
{{- $state := include "rollcall.stateNamespace" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "rollcall.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods, services]
    verbs: [list, watch]
  # The UID of kube-system is the cluster's identity.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system, {{ quote $state }}]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [rollcall.dev]
    resources: [virtualnodes]
    verbs: [list, watch, patch]
  - apiGroups: [rollcall.dev]
    resources: [virtualnodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  {{- if and .Values.cloudMap.enabled .Values.sourceTriggerTime.enabled }}
  - apiGroups: [""]
    resources: [services]
    verbs: [patch]
  {{- end }}
  {{- if .Values.endpointSlices.enabled }}
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch, create, update, delete]
  # For a slice's owner reference, where OwnerReferencesPermissionEnforcement is on.
  - apiGroups: [""]
    resources: [services/finalizers]
    verbs: [update]
  {{- end }}
  {{- if .Values.identity.enabled }}
  - apiGroups: [rollcall.dev]
    resources: [localinstances]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rollcall.dev]
    resources: [localinstances/status]
    verbs: [update]
  {{- end }}
  {{- if .Values.cloudMap.enabled }}
  # For readiness gates.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  {{- end }}
  {{- if .Values.appMesh.enabled }}
  - apiGroups: [appmesh.k8s.aws]
    resources: [virtualnodes]
    verbs: [list, watch, patch]
  - apiGroups: [appmesh.k8s.aws]
    resources: [virtualnodes/status]
    verbs: [patch]
  - apiGroups: [appmesh.k8s.aws]
    resources: [meshes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [appmesh-controller-leader-election]
    verbs: [list, watch]
  {{- end }}
  # To notice a second installation.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rollcall]
    verbs: [list]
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
    resourceNames: [rollcall-records]
    verbs: [get, patch]
{{- range $role := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  {{- include "rollcall.metadata" $ | nindent 2 }}
  {{- if eq $role "Role" }}
  namespace: {{ quote $state }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: {{ include "rollcall.fullname" $ | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "rollcall.serviceAccount" $ | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- if .Values.identity.enabled }}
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
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s-%s" (include "rollcall.fullname" $) $role | quote }}
  labels:
    {{- include "rollcall.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [rollcall.dev]
    resources: [virtualnodes]
    verbs: [{{ $verbs }}]
{{- end }}
{{- end }}
