{{- with .Values.xds }}
{{- if .listen }}
apiVersion: v1
kind: Service
metadata:
  name: {{ printf "%s-xds" (include "rollcall.fullname" $ | trunc 59) | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "rollcall.labels" $ | nindent 4 }}
    # `rollcall xds bootstrap` finds the Service by this.
    rollcall.dev/serves: xds
  annotations: {{ include "rollcall.textMap" .serviceAnnotations }}
spec:
  type: {{ quote .serviceType }}
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "rollcall.selectorLabels" $ | nindent 4 }}
  ports:
    - {name: xds, port: {{ toString .listen | splitList ":" | last | int }}, targetPort: xds}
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
