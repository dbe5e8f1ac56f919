{{- $mounts := .Values.extraVolumeMounts }}
{{- $volumes := .Values.extraVolumes }}
{{- $listeners := include "rollcall.xdsListeners" . | fromJsonArray }}
{{- range $listeners }}
{{- if .tlsSecret }}
{{- $mounts = append $mounts (dict "name" (print .name "-tls") "mountPath" .folder "readOnly" true) }}
{{- $volumes = append $volumes (dict "name" (print .name "-tls") "secret" (dict "secretName" (include "rollcall.text" .tlsSecret))) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- /* The commands find the replicas by this label, whatever nameOverride says. */}}
  {{- $labels := mergeOverwrite (include "rollcall.labels" . | fromYaml) (dict "rollcall.dev/operator" "true") }}
  name: {{ include "rollcall.fullname" . | quote }}
  labels: {{ toJson $labels }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels:
      {{- include "rollcall.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- /* istiod may need these pods in order to start, so they must not need it. */}}
        {{- $outsideIstio := dict "sidecar.istio.io/inject" "false" "istio.io/dataplane-mode" "none" }}
        {{- /* A gate on these pods would wait for them to open it. */}}
        {{- mergeOverwrite $outsideIstio (include "rollcall.textMap" .Values.podLabels | fromJson) $labels (dict "rollcall.dev/inject" "disabled") | toYaml | nindent 8 }}
      annotations: {{ include "rollcall.textMap" .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "rollcall.serviceAccount" . | quote }}
      # A Service named rollcall would otherwise set ROLLCALL_* variables.
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      containers:
        - name: rollcall
          image: {{ include "rollcall.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy | quote }}
          args:
            {{- include "rollcall.args" . | nindent 12 }}
          {{- if or .Values.aws.region .Values.extraEnv }}
          env:
            {{- with .Values.aws.region }}
            - {name: AWS_REGION, value: {{ quote . }}}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ merge (include "rollcall.textMap" (pick . "value") | fromJson) (omit . "value") | toJson }}
            {{- end }}
          {{- end }}
          ports:
            - name: admin
              containerPort: {{ splitList ":" .Values.adminListen | last | int }}
            {{- range $listeners }}
            {{- if .listen }}
            - {name: {{ .name }}, containerPort: {{ toString .listen | splitList ":" | last | int }}}
            {{- end }}
            {{- end }}
            {{- with .Values.dns.listen }}
            - {name: dns, containerPort: {{ splitList ":" . | last | int }}, protocol: UDP}
            - {name: dns-tcp, containerPort: {{ splitList ":" . | last | int }}, protocol: TCP}
          # Queries keep arriving until every kube-proxy has heard that the pod is going.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          {{- with $mounts }}
          volumeMounts: {{ toJson . }}
          {{- end }}
      {{- with $volumes }}
      volumes: {{ toJson . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ include "rollcall.textMap" . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ include "rollcall.text" . | quote }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "affinity" "tolerations" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- range .Values.topologySpreadConstraints }}
        - {{ toJson . }}
        {{- else }}
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "rollcall.selectorLabels" $ | nindent 14 }}
        {{- end }}
        {{- end }}
