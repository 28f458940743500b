# Written by `flow generate`. Change the blueprint or a --conf file, not this.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: carts-sidecar
  labels:
    app.kubernetes.io/component: rbac
    app.kubernetes.io/part-of: carts
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: carts-events
  labels:
    app.kubernetes.io/component: rbac
    app.kubernetes.io/part-of: carts
rules:
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: carts-events
  labels:
    app.kubernetes.io/component: rbac
    app.kubernetes.io/part-of: carts
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: carts-events
subjects:
- kind: ServiceAccount
  name: carts-sidecar
---
apiVersion: batch/v1
kind: Job
metadata:
  name: carts-topics-0ed7d3b3
  labels:
    app.kubernetes.io/component: topics
    app.kubernetes.io/part-of: carts
spec:
  backoffLimit: 10
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels:
        app.kubernetes.io/component: topics
        app.kubernetes.io/part-of: carts
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: carts-sidecar
      restartPolicy: Never
      containers:
      - name: create-topics
        image: streamlet-sidecar:dev
        command:
        - flow
        - topics
        - create
        args:
        - '{"name": "carts.invoices", "partitions": 4}'
        - '{"name": "carts.review", "partitions": 4}'
        - '{"name": "carts.valid", "partitions": 4, "settings": {"retention.ms": "604800000"}}'
        env:
        - name: DEFAULT_PARTITIONS
          valueFrom:
            secretKeyRef:
              name: kafka-cluster-default
              key: partitions
              optional: true
        - name: DEFAULT_REPLICAS
          valueFrom:
            secretKeyRef:
              name: kafka-cluster-default
              key: replicas
              optional: true
        - name: FLOW_BOOTSTRAP_SERVERS
          valueFrom:
            secretKeyRef:
              name: kafka-cluster-default
              key: bootstrap.servers
        - name: FLOW_CONNECTION_CONFIG
          valueFrom:
            secretKeyRef:
              name: kafka-cluster-default
              key: connection-config
              optional: true
        resources:
          requests:
            cpu: "50m"
            memory: "64Mi"
          limits:
            memory: "256Mi"
        volumeMounts:
        - name: create-topics-tmp
          mountPath: /tmp
          readOnly: false
        - name: cluster-0
          mountPath: /etc/flow/clusters/default
          readOnly: true
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
      volumes:
      - name: create-topics-tmp
        emptyDir: {}
      - name: cluster-0
        secret:
          secretName: kafka-cluster-default
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: carts-invoicer
  labels:
    app.kubernetes.io/name: invoicer
    app.kubernetes.io/component: streamlet
    app.kubernetes.io/part-of: carts
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: invoicer
      app.kubernetes.io/component: streamlet
      app.kubernetes.io/part-of: carts
  template:
    metadata:
      labels:
        app.kubernetes.io/name: invoicer
        app.kubernetes.io/component: streamlet
        app.kubernetes.io/part-of: carts
      annotations:
        kubectl.kubernetes.io/default-container: sidecar
        prometheus.io/scrape: 'true'
        prometheus.io/port: "2050"
        prometheus.io/path: /metrics
        streamlet-sidecar/descriptor: |
          {
            "protocol_version": "1.0",
            "sdk": {
              "name": "streamlet-sidecar-python",
              "version": "0.1.0"
            },
            "streamlet": {
              "description": "Writes an invoice for each cart.",
              "inlets": [
                {
                  "contract": {
                    "fingerprint": "nXhoFwNZSB7DKScFuZUtZ1gnAYkIxadumsXNHWwbLfM=",
                    "format": "json",
                    "schema_name": "cart-events.v1"
                  },
                  "name": "in"
                }
              ],
              "name": "invoicer",
              "outlets": [
                {
                  "contract": {
                    "fingerprint": "UChHL+day+l2oqRQR/BA7dF+rkeDV7gOoy1EDFbP2Po=",
                    "format": "json",
                    "schema_name": "invoices.v1"
                  },
                  "name": "out"
                }
              ]
            }
          }
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: carts-sidecar
      terminationGracePeriodSeconds: 35
      initContainers:
      - name: streamlet
        image: invoicer:dev
        restartPolicy: Always
        env:
        - name: FLOW_PROCESS_PORT
          value: "9010"
        resources:
          requests:
            cpu: "250m"
            memory: "128Mi"
          limits:
            memory: "256Mi"
        volumeMounts:
        - name: streamlet-tmp
          mountPath: /tmp
          readOnly: false
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
      containers:
      - name: sidecar
        image: streamlet-sidecar:dev
        command:
        - sidecar
        env:
        - name: FLOW_INLET_IN_TOPIC
          value: carts.valid
        - name: FLOW_OUTLET_OUT_TOPIC
          value: carts.invoices
        - name: FLOW_PIPELINE
          value: carts
        - name: FLOW_STREAMLET
          value: invoicer
        - name: FLOW_BOOTSTRAP_SERVERS
          valueFrom:
            secretKeyRef:
              name: kafka-cluster-default
              key: bootstrap.servers
        - name: FLOW_CONNECTION_CONFIG
          valueFrom:
            secretKeyRef:
              name: kafka-cluster-default
              key: connection-config
              optional: true
        - name: FLOW_CONSUMER_CONFIG
          valueFrom:
            secretKeyRef:
              name: kafka-cluster-default
              key: consumer-config
              optional: true
        - name: FLOW_PRODUCER_CONFIG
          valueFrom:
            secretKeyRef:
              name: kafka-cluster-default
              key: producer-config
              optional: true
        - name: FLOW_POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        - name: FLOW_POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        ports:
        - name: metrics
          containerPort: 2050
        startupProbe:
          httpGet:
            path: /healthz
            port: metrics
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 60
        livenessProbe:
          httpGet:
            path: /healthz
            port: metrics
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 3
        readinessProbe:
          httpGet:
            path: /readyz
            port: metrics
          periodSeconds: 5
          timeoutSeconds: 5
          failureThreshold: 2
        resources:
          requests:
            cpu: "100m"
            memory: "128Mi"
          limits:
            memory: "512Mi"
        volumeMounts:
        - name: sidecar-tmp
          mountPath: /tmp
          readOnly: false
        - name: descriptor
          mountPath: /etc/flow/config
          readOnly: true
        - name: service-account
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
        - name: cluster-0
          mountPath: /etc/flow/clusters/default
          readOnly: true
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
      volumes:
      - name: streamlet-tmp
        emptyDir: {}
      - name: sidecar-tmp
        emptyDir: {}
      - name: descriptor
        downwardAPI:
          items:
          - path: descriptor.json
            fieldRef:
              fieldPath: "metadata.annotations['streamlet-sidecar/descriptor']"
      - name: service-account
        projected:
          sources:
          - serviceAccountToken:
              path: token
          - configMap:
              name: kube-root-ca.crt
              items:
              - key: ca.crt
                path: ca.crt
      - name: cluster-0
        secret:
          secretName: kafka-cluster-default
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: carts-router
  labels:
    app.kubernetes.io/name: router
    app.kubernetes.io/component: streamlet
    app.kubernetes.io/part-of: carts
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: router
      app.kubernetes.io/component: streamlet
      app.kubernetes.io/part-of: carts
  template:
    metadata:
      labels:
        app.kubernetes.io/name: router
        app.kubernetes.io/component: streamlet
        app.kubernetes.io/part-of: carts
      annotations:
        kubectl.kubernetes.io/default-container: sidecar
        prometheus.io/scrape: 'true'
        prometheus.io/port: "2050"
        prometheus.io/path: /metrics
        streamlet-sidecar/descriptor: |
          {
            "protocol_version": "1.0",
            "sdk": {
              "name": "streamlet-sidecar-python",
              "version": "0.1.0"
            },
            "streamlet": {
              "config_parameters": [
                {
                  "default_value": "100",
                  "description": "The largest total that needs no review.",
                  "key": "review-threshold",
                  "type": "INTEGER"
                }
              ],
              "description": "Sends large carts for review, and passes the rest on.",
              "inlets": [
                {
                  "contract": {
                    "fingerprint": "nXhoFwNZSB7DKScFuZUtZ1gnAYkIxadumsXNHWwbLfM=",
                    "format": "json",
                    "schema_name": "cart-events.v1"
                  },
                  "name": "in"
                }
              ],
              "name": "cart-router",
              "outlets": [
                {
                  "contract": {
                    "fingerprint": "nXhoFwNZSB7DKScFuZUtZ1gnAYkIxadumsXNHWwbLfM=",
                    "format": "json",
                    "schema_name": "cart-events.v1"
                  },
                  "name": "review"
                },
                {
                  "contract": {
                    "fingerprint": "nXhoFwNZSB7DKScFuZUtZ1gnAYkIxadumsXNHWwbLfM=",
                    "format": "json",
                    "schema_name": "cart-events.v1"
                  },
                  "name": "valid"
                }
              ]
            }
          }
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: carts-sidecar
      terminationGracePeriodSeconds: 35
      initContainers:
      - name: probe-relay
        image: streamlet-sidecar:dev
        restartPolicy: Always
        command:
        - flow
        - probe-relay
        args:
        - "$(POD_IP)"
        - "2051"
        - "2050"
        env:
        - name: POD_IP
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
        startupProbe:
          httpGet:
            path: /streamletz
            port: 2051
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 60
        resources:
          requests:
            cpu: "5m"
            memory: "32Mi"
          limits:
            memory: "64Mi"
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
      - name: streamlet
        image: cart-router:dev
        restartPolicy: Always
        env:
        - name: FLOW_PROCESS_PORT
          value: "9010"
        livenessProbe:
          httpGet:
            path: /streamletz
            port: 2051
          periodSeconds: 5
          timeoutSeconds: 5
          failureThreshold: 3
        resources:
          requests:
            cpu: "100m"
            memory: "128Mi"
          limits:
            memory: "512Mi"
        volumeMounts:
        - name: streamlet-tmp
          mountPath: /tmp
          readOnly: false
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
      containers:
      - name: sidecar
        image: streamlet-sidecar:dev
        command:
        - sidecar
        env:
        - name: FLOW_BATCH_TIMEOUT
          value: "5m"
        - name: FLOW_INLET_IN_TOPIC
          value: shop.cart-events
        - name: FLOW_OUTLET_REVIEW_TOPIC
          value: carts.review
        - name: FLOW_OUTLET_VALID_TOPIC
          value: carts.valid
        - name: FLOW_PARAM_REVIEW_THRESHOLD
          value: "250"
        - name: FLOW_PIPELINE
          value: carts
        - name: FLOW_STREAMLET
          value: router
        - name: FLOW_BOOTSTRAP_SERVERS
          valueFrom:
            secretKeyRef:
              name: kafka-cluster-default
              key: bootstrap.servers
        - name: FLOW_CONNECTION_CONFIG
          valueFrom:
            secretKeyRef:
              name: kafka-cluster-default
              key: connection-config
              optional: true
        - name: FLOW_CONSUMER_CONFIG
          valueFrom:
            secretKeyRef:
              name: kafka-cluster-default
              key: consumer-config
              optional: true
        - name: FLOW_PRODUCER_CONFIG
          valueFrom:
            secretKeyRef:
              name: kafka-cluster-default
              key: producer-config
              optional: true
        - name: FLOW_POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        - name: FLOW_POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        ports:
        - name: metrics
          containerPort: 2050
        startupProbe:
          httpGet:
            path: /healthz
            port: metrics
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 60
        livenessProbe:
          httpGet:
            path: /healthz
            port: metrics
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 3
        readinessProbe:
          httpGet:
            path: /readyz
            port: metrics
          periodSeconds: 5
          timeoutSeconds: 5
          failureThreshold: 2
        resources:
          requests:
            cpu: "100m"
            memory: "128Mi"
          limits:
            memory: "512Mi"
        volumeMounts:
        - name: sidecar-tmp
          mountPath: /tmp
          readOnly: false
        - name: descriptor
          mountPath: /etc/flow/config
          readOnly: true
        - name: service-account
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
        - name: cluster-0
          mountPath: /etc/flow/clusters/default
          readOnly: true
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
      volumes:
      - name: streamlet-tmp
        emptyDir: {}
      - name: sidecar-tmp
        emptyDir: {}
      - name: descriptor
        downwardAPI:
          items:
          - path: descriptor.json
            fieldRef:
              fieldPath: "metadata.annotations['streamlet-sidecar/descriptor']"
      - name: service-account
        projected:
          sources:
          - serviceAccountToken:
              path: token
          - configMap:
              name: kube-root-ca.crt
              items:
              - key: ca.crt
                path: ca.crt
      - name: cluster-0
        secret:
          secretName: kafka-cluster-default
