apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "fusebox.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.manager.replicas }}
  # A Service takes a moment to route to a ready pod. Whoever waits for the rollout, and then
  # creates pods, should find the webhook answering.
  minReadySeconds: 5
  selector:
    matchLabels:
      {{- include "fusebox.labels" . | nindent 6 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels:
        {{- include "fusebox.labels" . | nindent 8 }}
        fusebox.dev/inject: disabled
      {{- with .Values.manager.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: fusebox-manager
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            {{- include "fusebox.labels" . | nindent 12 }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values.manager $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
      {{- range . }}
      - name: {{ quote . }}
      {{- end }}
      {{- end }}
      containers:
      - name: manager
        image: {{ quote .Values.image }}
        imagePullPolicy: {{ .Values.imagePullPolicy }}
        command: [/manager]
        args:
        - --sidecar-image=$(SIDECAR_IMAGE)
        - --sidecar-image-pull-policy={{ .Values.imagePullPolicy }}
        - {{ printf "--cluster-domain=%s" .Values.clusterDomain | quote }}
        - --default-capture={{ .Values.sidecar.defaultCapture }}
        {{- with .Values.imagePullSecrets }}
        - {{ printf "--sidecar-image-pull-secrets=%s" (join "," .) | quote }}
        {{- end }}
        {{- range $kind, $amounts := .Values.sidecar.resources }}
        {{- range $resource, $amount := $amounts }}
        - {{ printf "--sidecar-%s-%s=%v" $resource (trimSuffix "s" $kind) $amount | quote }}
        {{- end }}
        {{- end }}
        {{- range .Values.manager.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - name: SIDECAR_IMAGE
          value: {{ quote .Values.image }}
        - name: POD_NAME
          valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}
        - name: POD_NAMESPACE
          valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}
        - name: POD_IP
          valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}
        ports:
        - {name: webhook, containerPort: 9443}
        - {name: stream, containerPort: 4752}
        - {name: metrics, containerPort: 8080}
        - {name: probes, containerPort: 8081}
        readinessProbe:
          httpGet: {path: /readyz, port: probes}
          periodSeconds: 2
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: probes}
          timeoutSeconds: 5
          failureThreshold: 6
        # Keep serving until the Service has dropped this pod and, on an uninstall, until
        # the sidecars have heard that their policies are gone.
        lifecycle:
          preStop:
            sleep: {seconds: 10}
        resources: {{ toJson .Values.manager.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fusebox.metadata" . | nindent 2 }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "fusebox.labels" . | nindent 4 }}
  ports:
  - {name: webhook, port: 443, targetPort: webhook}
  - {name: stream, port: 4752, targetPort: stream}
  - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "fusebox.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "fusebox.labels" . | nindent 6 }}
