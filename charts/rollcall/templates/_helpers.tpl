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

{{/*
Both xDS listeners as JSON, whether or not they are on. The extra one's defaults are repeated, since
`helm upgrade --reuse-values` from a chart that lacked them does not add them.
*/}}
{{- define "rollcall.xdsListeners" -}}
{{- $v := .Values }}
{{- $main := dict "group" "xds" "name" "xds" "folder" "/etc/rollcall/tls" "plaintext" $v.xdsPlaintext.enabled "from" $v.networkPolicy.xdsFrom }}
{{- $extra := dict "group" "xdsExtra" "name" "xds-extra" "folder" "/etc/rollcall/extra-tls" "plaintext" (($v.xdsExtraPlaintext).enabled | default false) "from" $v.networkPolicy.xdsExtraFrom }}
{{- $_ := mergeOverwrite $extra (dict "serviceType" "ClusterIP" "tlsCert" "tls.crt" "tlsKey" "tls.key") ($v.xdsExtra | default dict) }}
{{- list (mergeOverwrite $main $v.xds) $extra | toJson }}
{{- end }}

{{- define "rollcall.args" -}}
{{- $v := .Values }}
{{- if and $v.cloudMap.enabled (not $v.cloudMap.allow) }}
{{- fail "cloudMap.allow is required. Say who may publish where, such as --set 'cloudMap.allow={shop=shop.internal/*}', or allow everyone with --set 'cloudMap.allow={*}'." }}
{{- end }}
{{- if not $v.adminListen }}
{{- fail "adminListen is required, since the probes use it. The default is \":8080\"." }}
{{- end }}
{{- $switches := dict
  "app-mesh" $v.appMesh.enabled
  "app-mesh-only-cluster" $v.appMeshOnlyCluster.enabled
  "cloud-map" $v.cloudMap.enabled
  "dry-run" $v.dryRun.enabled
  "endpoint-slices" $v.endpointSlices.enabled
  "identity" (and $v.identity.enabled (not $v.watchNamespaces))
  "multicluster" (($v.multicluster).enabled | default false)
  "protect-by-default" (($v.protectByDefault).enabled | default false)
  "routes" (($v.routes).enabled | default false)
  "source-trigger-time" $v.sourceTriggerTime.enabled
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
  "istio-trust-domain" (($v.istio).trustDomain | default "cluster.local")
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
  "xds-max-streams" (int64 $v.xds.maxStreams)
}}
{{- range $listener := include "rollcall.xdsListeners" . | fromJsonArray }}
{{- $ownFiles := include "rollcall.text" .tlsCert | isAbs }}
{{- if and .listen (not (or .tlsSecret $ownFiles .plaintext)) }}
{{- fail (printf "%[1]s.listen needs %[1]s.tlsSecret. To serve xDS without TLS, set %[1]sPlaintext.enabled." .group) }}
{{- end }}
{{- $_ := set $switches (print .name "-plaintext") .plaintext }}
{{- $_ := set $options (print .name "-listen") .listen }}
{{- range $part, $file := dict "ca" .tlsCa "cert" .tlsCert "key" .tlsKey }}
{{- $flag := print $listener.name "-tls-" $part }}
{{- $file = include "rollcall.text" $file }}
{{- if isAbs $file }}
{{- $_ := set $options $flag $file }}
{{- else if and $file $listener.tlsSecret }}
{{- $_ := set $options $flag (print $listener.folder "/" $file) }}
{{- else if and $file $ownFiles }}
{{- fail (printf "Without %[1]s.tlsSecret, %[2]s must be an absolute path. For no client certificates, set %[1]s.tlsCa to \"\"." $listener.group $file) }}
{{- end }}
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
{{- $mistakes = include "rollcall.conflicts" (merge $given (pick $switches "routes" "multicluster")) }}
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
