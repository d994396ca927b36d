{{- define "fusebox.webhook" -}}
admissionReviewVersions: [v1]
clientConfig:
  service: {name: fusebox-manager, namespace: {{ .Release.Namespace | quote }}, path: /inject}
failurePolicy: Ignore
sideEffects: None
timeoutSeconds: 5
rules:
- {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
{{- end -}}
# A pod matches one entry at most: the first if it has the label, else the second. Both take any
# value but "disabled", so that a misspelt one gets a warning. The manager fills in caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: fusebox
webhooks:
- name: pod.inject.fusebox.dev
  objectSelector:
    matchExpressions:
    - {key: fusebox.dev/inject, operator: Exists}
    - {key: fusebox.dev/inject, operator: NotIn, values: [disabled]}
  {{- include "fusebox.webhook" . | nindent 2 }}
- name: namespace.inject.fusebox.dev
  objectSelector:
    matchExpressions:
    - {key: fusebox.dev/inject, operator: DoesNotExist}
  namespaceSelector:
    matchExpressions:
    - {key: fusebox.dev/inject, operator: Exists}
    - {key: fusebox.dev/inject, operator: NotIn, values: [disabled]}
  {{- include "fusebox.webhook" . | nindent 2 }}
