{{/*
A line for each value on which the operator would exit. Takes a list: the formats in
files/flag-formats.json, then each flag's values as a list of text.
*/}}
{{- define "rollcall.malformed" -}}
{{- $given := last . }}
{{- range $flag, $format := first . }}
{{- range $text := get $given $flag | default list }}
{{- $valid := regexMatch $format.pattern $text }}
{{- if and $valid $format.unless }}
{{- $valid = not (regexMatch $format.unless $text) }}
{{- end }}
{{- if and $valid $format.measure }}
{{- $size := regexReplaceAll $format.pattern $text "${1}" | include (print "rollcall." $format.measure) | float64 }}
{{- $valid = and (ge $size $format.least) (le $size $format.most) }}
{{- end }}
{{- if not $valid }}
{{ $format.value }} has {{ quote $text }}: expected {{ $format.expected }}.
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* The three measures that a format can name. Each takes text, and gives a number. */}}
{{- define "rollcall.number" -}}
{{ . }}
{{- end }}

{{- define "rollcall.seconds" -}}
{{- $units := dict "ms" 0.001 "s" 1 "m" 60 "h" 3600 "" 1 }}
{{- $total := 0 }}
{{- range regexFindAll "[0-9.]+[a-z]*" . -1 }}
{{- $total = addf $total (mulf (regexFind "[0-9.]+" .) (get $units (regexFind "[a-z]+" .))) }}
{{- end }}
{{- $total }}
{{- end }}

{{- define "rollcall.hostBits" -}}
{{- $bits := "" }}
{{- if contains "/" . }}
{{- $halves := list "" "" }}
{{- range $half, $groups := splitList "/" . | first | splitList "::" }}
{{- $digits := "" }}
{{- range regexFindAll "[0-9a-fA-F]+" $groups -1 }}
{{- $digits = print $digits (ternary (printf "%016b" (int (print "0x" .))) (printf "%08b" (atoi .)) (contains ":" $)) }}
{{- end }}
{{- $halves = ternary (list $digits "") (list (first $halves) $digits) (eq $half 0) }}
{{- end }}
{{- $gap := repeat (sub 128 (len (join "" $halves)) | int) "0" }}
{{- $bits = join $gap $halves | substr (splitList "/" . | last | atoi) 128 }}
{{- end }}
{{- replace "0" "" $bits | len }}
{{- end }}

{{/*
A line for each set of values that cannot be used together. Takes each flag's values, which must be
well-formed, as a list of text.
*/}}
{{- define "rollcall.conflicts" -}}
{{- $given := . }}
{{- $tls := and (get . "xds-tls-cert") (get . "xds-tls-key") }}
{{- range $group, $name := dict "xds" "xds" "xdsExtra" "xds-extra" }}
{{- $cert := get $given (print $name "-tls-cert") }}
{{- $key := get $given (print $name "-tls-key") }}
{{- if and (get $given (print $name "-listen")) (not (and $cert $key)) (or $cert $key (get $given (print $name "-tls-ca"))) }}
TLS needs both {{ $group }}.tlsCert and {{ $group }}.tlsKey.
{{- end }}
{{- end }}
{{- range $value, $flag := dict "routes.enabled" "routes" "xdsExtra.listen" "xds-extra-listen" }}
{{- if and (get $given $flag) (not (get $given "xds-listen")) }}
{{ $value }} needs xds.listen.
{{- end }}
{{- end }}
{{- $ranged := list }}
{{- range get . "peer-cidr" }}
{{- $ranged = append $ranged (trim . | splitList "=" | first) }}
{{- end }}
{{- $names := list (get . "cluster-name" | join "" | lower) }}
{{- range get . "peer" }}
{{- $name := trim . | splitList "=" | first }}
{{- if has (lower $name) $names }}
peers.addresses: two clusters are named {{ $name }}; each needs its own name.
{{- end }}
{{- $names = append $names (lower $name) }}
{{- if not (has $name $ranged) }}
peers.cidrs must say which addresses the peer {{ $name }} may send, as {{ $name }}=CIDR.
{{- end }}
{{- if not (or (and $tls (get $given "xds-tls-ca")) (regexMatch `=\[?(localhost|127\.[0-9.]+|[0:]*:0*1)\]?:\d+\s*$` .)) }}
peers.addresses: the peer {{ $name }} needs mutual TLS, so set xds.tlsSecret and keep xds.tlsCa.
{{- end }}
{{- end }}
{{- $clusters := get . "cluster-name" }}
{{- range get . "peer" }}
{{- $clusters = append $clusters (trim . | splitList "=" | first) }}
{{- end }}
{{- range ternary $clusters list .multicluster }}
{{- if or (gt (len .) 63) (not (regexMatch `^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$` .)) }}
multicluster.enabled: the cluster name {{ . }} may have only 63 lower-case letters, digits, inner dashes and dots.
{{- end }}
{{- end }}
{{- $listeners := dict }}
{{- range $value, $flag := dict "adminListen" "admin-listen" "dns.listen" "dns-listen" "xds.listen" "xds-listen" "xdsExtra.listen" "xds-extra-listen" }}
{{- range get $given $flag }}
{{- $address := regexReplaceAll `^(0\.0\.0\.0|\[::\]):` . ":" }}
{{- with get $listeners $address }}
{{ . }} and {{ $value }} need different ports.
{{- end }}
{{- $_ := set $listeners $address $value }}
{{- end }}
{{- end }}
{{- end }}
