{{- define "fusebox.labels" -}}
app.kubernetes.io/name: fusebox
app.kubernetes.io/component: manager
{{- end }}

{{- define "fusebox.metadata" -}}
name: fusebox-manager
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "fusebox.labels" . | nindent 2 }}
{{- end }}
