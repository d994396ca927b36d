- op: add
  path: /spec/initContainers
  value:
  - args:
    - capture
    - --proxy-uid=47500
    - --proxy-port=4750
    command:
    - /sidecar
    image: fusebox:test
    name: fusebox-capture
    resources:
      requests:
        cpu: 20m
        memory: 32Mi
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        add:
        - NET_ADMIN
        drop:
        - ALL
      readOnlyRootFilesystem: true
      runAsNonRoot: false
      runAsUser: 0
      seccompProfile:
        type: RuntimeDefault
    terminationMessagePolicy: FallbackToLogsOnError
  - args:
    - --manager=manager:4752
    - --token-file=/var/run/secrets/fusebox/token
    - --capture=nftables
    - --admin-address=:4751
    - --proxy-port=4750
    command:
    - /sidecar
    env:
    - name: FUSEBOX_CA
      value: PEM
    image: fusebox:test
    livenessProbe:
      failureThreshold: 6
      httpGet:
        path: /healthz
        port: 4751
      periodSeconds: 10
      timeoutSeconds: 5
    name: fusebox
    ports:
    - containerPort: 4751
      name: fusebox-metrics
    resources:
      requests:
        cpu: 20m
        memory: 32Mi
    restartPolicy: Always
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
      readOnlyRootFilesystem: true
      runAsGroup: 47500
      runAsNonRoot: true
      runAsUser: 47500
      seccompProfile:
        type: RuntimeDefault
    startupProbe:
      failureThreshold: 120
      httpGet:
        path: /readyz
        port: 4751
      periodSeconds: 1
      timeoutSeconds: 5
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - mountPath: /var/run/secrets/fusebox
      name: fusebox-token
      readOnly: true
- op: add
  path: /spec/volumes
  value:
  - name: fusebox-token
    projected:
      sources:
      - serviceAccountToken:
          audience: fusebox
          expirationSeconds: 3600
          path: token
- op: add
  path: /spec/serviceAccountName
  value: default
- op: add
  path: /metadata/labels
  value: {}
- op: add
  path: /metadata/labels/fusebox.dev~1injected
  value: "true"
- op: add
  path: /metadata/annotations
  value: {}
- op: add
  path: /metadata/annotations/fusebox.dev~1captured-by
  value: nftables
