{{- if .Values.dns.listen }}
apiVersion: v1
kind: Service
metadata:
  name: {{ printf "%s-dns" (include "rollcall.fullname" . | trunc 59) | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rollcall.labels" . | nindent 4 }}
spec:
  {{- with .Values.dns.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "rollcall.selectorLabels" . | nindent 4 }}
  ports:
    - {name: dns, port: 53, targetPort: dns, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: dns-tcp, protocol: TCP}
{{- end }}
