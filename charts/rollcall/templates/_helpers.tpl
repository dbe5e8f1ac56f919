{{/*
A value as the user wrote it. `--set` and YAML make a number or a boolean of whatever looks like
one, and Go would print a long number with an exponent.
*/}}
{{- define "rollcall.text" -}}
{{- if kindIs "float64" . }}{{ toJson . }}{{ else if not (kindIs "invalid" .) }}{{ . }}{{ end }}
{{- end }}

{{/* Labels or annotations as JSON, with each value as text, which is all that Kubernetes takes. */}}
{{- define "rollcall.textMap" -}}
{{- $texts := dict }}
{{- range $key, $value := . }}
{{- if or (kindIs "map" $value) (kindIs "slice" $value) }}
{{- fail (printf "The label or annotation %s must be text. With --set, write each dot in a key as \\." $key) }}
{{- end }}
{{- $_ := set $texts $key (include "rollcall.text" $value) }}
{{- end }}
{{- toJson $texts }}
{{- end }}

{{- define "rollcall.name" -}}
{{ include "rollcall.text" .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "rollcall.fullname" -}}
{{- $name := include "rollcall.name" . }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- include "rollcall.text" .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "rollcall.selectorLabels" -}}
app.kubernetes.io/name: {{ include "rollcall.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rollcall.labels" -}}
{{- $ours := dict "app.kubernetes.io/version" .Chart.AppVersion "app.kubernetes.io/managed-by" .Release.Service }}
{{- $common := include "rollcall.textMap" .Values.commonLabels | fromJson }}
{{- mergeOverwrite $ours $common (include "rollcall.selectorLabels" . | fromYaml) | toYaml }}
{{- end }}

{{/* The name and labels that nearly every object has. */}}
{{- define "rollcall.metadata" -}}
name: {{ include "rollcall.fullname" . | quote }}
labels:
  {{- include "rollcall.labels" . | nindent 2 }}
{{- end }}

{{- define "rollcall.serviceAccount" -}}
{{ include "rollcall.text" .Values.serviceAccount.name | default (include "rollcall.fullname" .) }}
{{- end }}

{{- define "rollcall.stateNamespace" -}}
{{ include "rollcall.text" .Values.stateNamespace | default .Release.Namespace }}
{{- end }}

{{- define "rollcall.image" -}}
{{- with .Values.image }}
{{- .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ include "rollcall.text" .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{- define "rollcall.args" -}}
{{- $v := .Values }}
{{- if and $v.cloudMap.enabled (not $v.cloudMap.allow) }}
{{- fail "cloudMap.allow is required. Say who may publish where, such as --set 'cloudMap.allow={shop=shop.internal/*}', or allow everyone with --set 'cloudMap.allow={*}'." }}
{{- end }}
{{- if not $v.adminListen }}
{{- fail "adminListen is required, since the probes use it. The default is \":8080\"." }}
{{- end }}
{{- $ownFiles := include "rollcall.text" $v.xds.tlsCert | isAbs }}
{{- if and $v.xds.listen (not (or $v.xds.tlsSecret $ownFiles $v.xdsPlaintext.enabled)) }}
{{- fail "xds.listen needs xds.tlsSecret. To serve xDS without TLS, set xdsPlaintext.enabled." }}
{{- end }}
{{- $switches := dict
  "app-mesh" $v.appMesh.enabled
  "app-mesh-only-cluster" $v.appMeshOnlyCluster.enabled
  "cloud-map" $v.cloudMap.enabled
  "dry-run" $v.dryRun.enabled
  "endpoint-slices" $v.endpointSlices.enabled
  "identity" (and $v.identity.enabled (not $v.watchNamespaces))
  "protect-by-default" (($v.protectByDefault).enabled | default false)
  "source-trigger-time" $v.sourceTriggerTime.enabled
  "xds-plaintext" $v.xdsPlaintext.enabled
}}
{{- $options := dict
  "admin-listen" $v.adminListen
  "cloud-map-allow" $v.cloudMap.allow
  "cloud-map-rate" $v.cloudMap.rate
  "cloud-map-resync" $v.cloudMap.resync
  "cloud-map-settle-time" $v.cloudMap.settleTime
  "cloud-map-tag" $v.cloudMap.tags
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
{{- $file = include "rollcall.text" $file }}
{{- if isAbs $file }}
{{- $_ := set $options $flag $file }}
{{- else if and $file $v.xds.tlsSecret }}
{{- $_ := set $options $flag (printf "/etc/rollcall/tls/%s" $file) }}
{{- else if and $file $ownFiles }}
{{- fail (printf "Without xds.tlsSecret, %s must be an absolute path. For no client certificates, set xds.tlsCa to \"\"." $file) }}
{{- end }}
{{- end }}
{{- $args := list "run" }}
{{- range $flag, $on := $switches }}
{{- $args = append $args (printf "--%s%s" (ternary "" "no-" $on) $flag) }}
{{- end }}
{{- $given := dict }}
{{- range $flag, $option := $options }}
{{- $texts := list }}
{{- range ternary $option (list $option) (kindIs "slice" $option) }}
{{- with include "rollcall.text" . }}
{{- $texts = append $texts . }}
{{- $args = append $args (printf "--%s=%s" $flag .) }}
{{- end }}
{{- end }}
{{- $_ := set $given $flag $texts }}
{{- end }}
{{- range $v.extraArgs }}
{{- $args = append $args (include "rollcall.text" .) }}
{{- end }}
{{- $mistakes := include "rollcall.malformed" (list (.Files.Get "files/flag-formats.json" | fromJson) $given) }}
{{- /* What the values lack may come as an argument or a variable of the user's own. */}}
{{- if not (or $mistakes (regexMatch "--(peer|xds)|ROLLCALL_(PEER|XDS)" (toJson (list $v.extraArgs $v.extraEnv)))) }}
{{- $mistakes = include "rollcall.conflicts" $given }}
{{- end }}
{{- with $mistakes }}
{{- fail (print "Rollcall cannot run with these values." .) }}
{{- end }}
{{- toYaml $args }}
{{- end }}

{{/* Metadata with more labels. Takes a list: the root context, then the labels. */}}
{{- define "rollcall.labelledMetadata" -}}
{{- $root := first . -}}
name: {{ include "rollcall.fullname" $root | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{ mergeOverwrite (include "rollcall.labels" $root | fromYaml) (include "rollcall.textMap" (last .) | fromJson) | toJson }}
{{- end }}
