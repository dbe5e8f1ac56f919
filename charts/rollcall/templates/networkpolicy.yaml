{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "rollcall.labelledMetadata" (list $ dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "rollcall.selectorLabels" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: admin}]
      from: {{ toJson .adminFrom }}
    {{- if $.Values.dns.listen }}
    - ports: [{port: dns, protocol: UDP}, {port: dns-tcp}]
    {{- end }}
    {{- range include "rollcall.xdsListeners" $ | fromJsonArray }}
    {{- if .listen }}
    - ports: [{port: {{ .name }}}]
      from: {{ toJson (.from | default list) }}
    {{- end }}
    {{- end }}
  egress:
    {{- range .egress }}
    - {{ toJson . }}
    {{- else }}
    - ports: [{port: 53, protocol: UDP}, {port: 53}, {port: 443}, {port: 6443}]
    {{- range $.Values.peers.addresses }}
    - ports: [{port: {{ toString . | splitList ":" | last | int }}}]
    {{- end }}
    {{- range $.Values.extraEnv }}
    {{- if and .value (has (lower .name) (list "https_proxy" "http_proxy")) }}
    {{- $port := regexFind ":[0-9]+/?$" .value | trimAll ":/" }}
    - ports: [{port: {{ $port | default (ternary 443 80 (hasPrefix "https:" .value)) }}}]
    {{- end }}
    {{- end }}
    # The EKS Pod Identity agent.
    - ports: [{port: 80}]
      to: [{ipBlock: {cidr: 169.254.170.23/32}}, {ipBlock: {cidr: "fd00:ec2::23/128"}}]
    {{- end }}
    {{- range .extraEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
