{{- /* Templates, not crds/, because Helm never upgrades what is in crds/. */}}
{{- if .Values.crds.enabled }}
{{- range $_, $file := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := toString $file | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "rollcall.labels" $ | fromYaml) }}
{{- if $.Values.crds.keep }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
