{{- $labels := .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitors }}
{{- range .Files.Get "files/podmonitor.yaml" | splitList "\n---\n" }}
---
{{ mergeOverwrite (fromYaml .) (dict "metadata" (dict "namespace" $.Release.Namespace "labels" $labels)) | toYaml }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: fusebox
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  {{- .Files.Get "files/rules.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: fusebox-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  fusebox.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
