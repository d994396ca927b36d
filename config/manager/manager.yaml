# Code generated from charts/fusebox/templates/manager.yaml by `make manifests`. DO NOT EDIT.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fusebox-manager
  namespace: "fusebox-system"
  labels:
    app.kubernetes.io/name: fusebox
    app.kubernetes.io/component: manager
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fusebox
      app.kubernetes.io/component: manager
---
apiVersion: v1
kind: Service
metadata:
  name: fusebox-manager
  namespace: "fusebox-system"
  labels:
    app.kubernetes.io/name: fusebox
    app.kubernetes.io/component: manager
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    app.kubernetes.io/name: fusebox
    app.kubernetes.io/component: manager
  ports:
  - {name: webhook, port: 443, targetPort: webhook}
  - {name: stream, port: 4752, targetPort: stream}
  - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fusebox-manager
  namespace: "fusebox-system"
  labels:
    app.kubernetes.io/name: fusebox
    app.kubernetes.io/component: manager
spec:
  replicas: 2
  # A Service takes a moment to route to a ready pod. Whoever waits for the rollout, and then
  # creates pods, should find the webhook answering.
  minReadySeconds: 5
  selector:
    matchLabels:
      app.kubernetes.io/name: fusebox
      app.kubernetes.io/component: manager
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fusebox
        app.kubernetes.io/component: manager
        fusebox.dev/inject: disabled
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
            app.kubernetes.io/name: fusebox
            app.kubernetes.io/component: manager
      nodeSelector: {"kubernetes.io/os":"linux"}
      containers:
      - name: manager
        image: "localhost/fusebox:dev"
        imagePullPolicy: IfNotPresent
        command: [/manager]
        args:
        - --sidecar-image=$(SIDECAR_IMAGE)
        - --sidecar-image-pull-policy=IfNotPresent
        - "--cluster-domain=cluster.local"
        - --default-capture=nftables
        env:
        - name: SIDECAR_IMAGE
          value: "localhost/fusebox:dev"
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
        resources: {"requests":{"cpu":"50m","memory":"128Mi"}}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
