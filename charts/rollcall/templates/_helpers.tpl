{{- define "rollcall.name" -}}
{{ default .Chart.Name .Values.nameOverride | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "rollcall.fullname" -}}
{{- $name := include "rollcall.name" . }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- default $joined .Values.fullnameOverride | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "rollcall.selectorLabels" -}}
app.kubernetes.io/name: {{ include "rollcall.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rollcall.labels" -}}
{{- $ours := dict "app.kubernetes.io/version" .Chart.AppVersion "app.kubernetes.io/managed-by" .Release.Service }}
{{- mergeOverwrite $ours .Values.commonLabels (include "rollcall.selectorLabels" . | fromYaml) | toYaml }}
{{- end }}

{{/* The name and labels that nearly every object has. */}}
{{- define "rollcall.metadata" -}}
name: {{ include "rollcall.fullname" . | quote }}
labels:
  {{- include "rollcall.labels" . | nindent 2 }}
{{- end }}

{{- define "rollcall.serviceAccount" -}}
{{ default (include "rollcall.fullname" .) .Values.serviceAccount.name }}
{{- end }}

{{- define "rollcall.stateNamespace" -}}
{{ default .Release.Namespace .Values.stateNamespace }}
{{- end }}

{{- define "rollcall.image" -}}
{{- with .Values.image }}
{{- .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ default $.Chart.AppVersion .tag }}{{ end }}
{{- end }}
{{- end }}

{{- define "rollcall.args" -}}
{{- $v := .Values }}
{{- if and $v.cloudMap.enabled (not $v.cloudMap.allow) }}
{{- fail "cloudMap.allow is required. Say who may publish where, such as --set 'cloudMap.allow={shop=shop.internal/*}', or allow everyone with --set 'cloudMap.allow={*}'." }}
{{- end }}
{{- if and $v.xds.listen (not (or $v.xds.tlsSecret (isAbs $v.xds.tlsCert) $v.xdsPlaintext.enabled)) }}
{{- fail "xds.listen needs xds.tlsSecret. To serve xDS without TLS, set xdsPlaintext.enabled." }}
{{- end }}
{{- $switches := dict
  "app-mesh" $v.appMesh.enabled
  "app-mesh-only-cluster" $v.appMeshOnlyCluster.enabled
  "cloud-map" $v.cloudMap.enabled
  "dry-run" $v.dryRun.enabled
  "endpoint-slices" $v.endpointSlices.enabled
  "identity" (and $v.identity.enabled (not $v.watchNamespaces))
  "source-trigger-time" $v.sourceTriggerTime.enabled
  "xds-plaintext" $v.xdsPlaintext.enabled
}}
{{- $options := dict
  "admin-listen" $v.adminListen
  "cloud-map-allow" $v.cloudMap.allow
  "cloud-map-rate" $v.cloudMap.rate
  "cloud-map-resync" $v.cloudMap.resync
  "cloud-map-settle-time" $v.cloudMap.settleTime
  "cluster-domain" $v.clusterDomain
  "cluster-name" $v.clusterName
  "default-health-check" $v.defaultHealthCheck
  "default-ttl" (int64 $v.defaultTtl)
  "dns-listen" $v.dns.listen
  "dns-ttl" (int64 $v.dns.ttl)
  "dns-zone" $v.dns.zones
  "export-stale-limit" $v.exports.staleLimit
  "finalizer-timeout" $v.finalizerTimeout
  "gate-timeout" $v.gateTimeout
  "import-allow" $v.imports.allow
  "import-cidr" $v.imports.cidrs
  "import-interval" $v.imports.interval
  "lease-duration" $v.leaseDuration
  "log-format" $v.logFormat
  "log-level" $v.logLevel
  "node-loss-delay" $v.nodeLossDelay
  "node-loss-threshold" $v.nodeLossThreshold
  "peer" $v.peers.addresses
  "peer-cidr" $v.peers.cidrs
  "peer-lease" $v.peers.lease
  "watch-namespace" $v.watchNamespaces
  "state-namespace" (include "rollcall.stateNamespace" .)
  "xds-client-timeout" $v.xds.clientTimeout
  "xds-listen" $v.xds.listen
  "xds-max-streams" (int64 $v.xds.maxStreams)
}}
{{- range $flag, $file := dict "xds-tls-ca" $v.xds.tlsCa "xds-tls-cert" $v.xds.tlsCert "xds-tls-key" $v.xds.tlsKey }}
{{- if isAbs $file }}
{{- $_ := set $options $flag $file }}
{{- else if and $file $v.xds.tlsSecret }}
{{- $_ := set $options $flag (printf "/etc/rollcall/tls/%s" $file) }}
{{- else if and $file (isAbs $v.xds.tlsCert) }}
{{- fail (printf "Without xds.tlsSecret, %s must be an absolute path. For no client certificates, set xds.tlsCa to \"\"." $file) }}
{{- end }}
{{- end }}
{{- $args := list "run" }}
{{- range $flag, $on := $switches }}
{{- $args = append $args (printf "--%s%s" (ternary "" "no-" $on) $flag) }}
{{- end }}
{{- range $flag, $given := $options }}
{{- range $value := ternary $given (list $given) (kindIs "slice" $given) }}
{{- if toString $value }}
{{- $args = append $args (printf "--%s=%v" $flag $value) }}
{{- end }}
{{- end }}
{{- end }}
{{- toYaml (concat $args $v.extraArgs) }}
{{- end }}

{{/* Metadata with more labels. Takes a list: the root context, then the labels. */}}
{{- define "rollcall.labelledMetadata" -}}
{{- $root := first . -}}
name: {{ include "rollcall.fullname" $root | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{ mergeOverwrite (include "rollcall.labels" $root | fromYaml) (last .) | toJson }}
{{- end }}
