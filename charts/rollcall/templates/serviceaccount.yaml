{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "rollcall.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rollcall.labels" . | nindent 4 }}
  annotations: {{ include "rollcall.textMap" .Values.serviceAccount.annotations }}
{{- end }}
