{{- with .Values.serviceMonitor }}
{{- if .enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "rollcall.labelledMetadata" (list $ dict) | nindent 2 }}
spec:
  clusterIP: None
  # A replica that cannot become ready is the one whose metrics are wanted.
  publishNotReadyAddresses: true
  selector:
    {{- include "rollcall.selectorLabels" $ | nindent 4 }}
  ports:
    - {name: admin, port: 8080, targetPort: admin}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "rollcall.labelledMetadata" (list $ .labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "rollcall.selectorLabels" $ | nindent 6 }}
  endpoints:
    - port: admin
      # So that a source's series keep the source's namespace, and do not get Rollcall's.
      honorLabels: true
      interval: {{ quote .interval }}
      relabelings: {{ toJson .relabelings }}
      metricRelabelings: {{ toJson .metricRelabelings }}
{{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "rollcall.labelledMetadata" (list . .Values.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rollcall.labelledMetadata" (list . .Values.grafanaDashboard.labels) | nindent 2 }}
data:
  rollcall.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
