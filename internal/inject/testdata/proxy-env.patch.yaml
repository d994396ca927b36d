- op: add
  path: /spec/initContainers/1/env
  value:
  - name: HTTP_PROXY
    value: http://127.0.0.1:4750
  - name: http_proxy
    value: http://127.0.0.1:4750
  - name: HTTPS_PROXY
    value: http://127.0.0.1:4750
  - name: https_proxy
    value: http://127.0.0.1:4750
  - name: NO_PROXY
    value: localhost,127.0.0.1,::1,$(KUBERNETES_SERVICE_HOST),169.254.169.254,169.254.0.0/16,10.1.0.0/16
  - name: no_proxy
    value: localhost,127.0.0.1,::1,$(KUBERNETES_SERVICE_HOST),169.254.169.254,169.254.0.0/16,10.1.0.0/16
- op: add
  path: /spec/containers/0/env/1
  value:
    name: HTTP_PROXY
    value: http://127.0.0.1:4750
- op: add
  path: /spec/containers/0/env/2
  value:
    name: http_proxy
    value: http://127.0.0.1:4750
- op: add
  path: /spec/containers/0/env/3
  value:
    name: HTTPS_PROXY
    value: http://127.0.0.1:4750
- op: add
  path: /spec/containers/0/env/4
  value:
    name: https_proxy
    value: http://127.0.0.1:4750
- op: add
  path: /spec/containers/0/env/5
  value:
    name: no_proxy
    value: localhost,127.0.0.1,::1,$(KUBERNETES_SERVICE_HOST),169.254.169.254,169.254.0.0/16,10.1.0.0/16,$(NO_PROXY)
- op: add
  path: /spec/initContainers/1
  value:
    args:
    - --manager=manager:4752
    - --token-file=/var/run/secrets/fusebox/token
    - --capture=proxy-env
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
    resources: {}
    restartPolicy: Always
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
      readOnlyRootFilesystem: true
      runAsNonRoot: true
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
  path: /metadata/annotations/fusebox.dev~1captured-by
  value: proxy-env
- op: add
  path: /metadata/annotations/fusebox.dev~1coverage-gap
  value: 'PartialProxy: Calls from containers that set their own proxy variables are
    not protected (legacy); remove the variables, or use nftables capture.'
