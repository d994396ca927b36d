- op: add
  path: /spec/initContainers/1
  value:
    args:
    - capture
    - --proxy-uid=47502
    - --proxy-port=4751
    - --exclude-ports=5432,8000-8100
    - --exclude-cidrs=10.1.0.0/16
    command:
    - /sidecar
    image: fusebox:test
    name: fusebox-capture
    resources:
      limits:
        memory: 256Mi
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
- op: add
  path: /spec/initContainers/2
  value:
    args:
    - --manager=manager:4752
    - --token-file=/var/run/secrets/fusebox/token
    - --capture=nftables
    - --admin-address=:4753
    - --proxy-port=4751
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
        port: 4753
      periodSeconds: 10
      timeoutSeconds: 5
    name: fusebox
    ports:
    - containerPort: 4753
      name: fusebox-metrics
    resources:
      limits:
        memory: 256Mi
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
      runAsGroup: 47502
      runAsNonRoot: true
      runAsUser: 47502
      seccompProfile:
        type: RuntimeDefault
    startupProbe:
      failureThreshold: 120
      httpGet:
        path: /readyz
        port: 4753
      periodSeconds: 1
      timeoutSeconds: 5
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - mountPath: /var/run/secrets/fusebox
      name: fusebox-token
      readOnly: true
- op: add
  path: /spec/volumes/1
  value:
    name: fusebox-token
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
  path: /metadata/labels/fusebox.dev~1injected
  value: "true"
- op: add
  path: /metadata/annotations/fusebox.dev~1captured-by
  value: nftables
- op: remove
  path: /metadata/annotations/fusebox.dev~1coverage-gap
