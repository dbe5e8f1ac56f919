{{- range include "rollcall.xdsListeners" . | fromJsonArray }}
{{- if .listen }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ print (include "rollcall.fullname" $ | trunc (sub 62 (len .name) | int)) "-" .name | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "rollcall.labels" $ | nindent 4 }}
    # `rollcall xds bootstrap` finds the Service by this.
    rollcall.dev/serves: {{ .name }}
  annotations: {{ include "rollcall.textMap" .serviceAnnotations }}
spec:
  type: {{ quote .serviceType }}
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "rollcall.selectorLabels" $ | nindent 4 }}
  ports:
    - {name: {{ .name }}, port: {{ toString .listen | splitList ":" | last | int }}, targetPort: {{ .name }}}
{{- end }}
{{- end }}
{{- if .Values.exports.draining }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: rollcall-draining
  namespace: {{ include "rollcall.stateNamespace" . | quote }}
  labels:
    {{- include "rollcall.labels" . | nindent 4 }}
{{- end }}
