apiVersion: v1
kind: ConfigMap
metadata:
  name: weft-edge
data:
  weft.yaml: |
    auth:
      keys:
        - {user: admin, key: "${ADMIN_KEY}", roles: [admin]}
        - {user: agent, key: "${AGENT_KEY}", roles: [agent]}
    roles:
      admin: {allow: ["*"], admin: true}
      agent: {allow: ["*"]}
---
apiVersion: v1
kind: Service
metadata:
  name: weft-edge
spec:
  selector: {app.kubernetes.io/name: weft-edge}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: weft-edge
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: weft-edge}
  template:
    metadata:
      labels: {app.kubernetes.io/name: weft-edge}
    spec:
      automountServiceAccountToken: false
      # They would add variables that start with WEFT_.
      enableServiceLinks: false
      # The pause before the signal, the drain, and time to exit.
      terminationGracePeriodSeconds: 50
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: edge
          image: weft:dev # The Dockerfile's target "weft", from your own registry.
          command: [edge]
          env:
            - {name: WEFT_LISTEN, value: "0.0.0.0:8080"}
            - {name: WEFT_CONFIG, value: /etc/weft/weft.yaml}
            - {name: WEFT_DRAIN, value: 30s}
            - {name: WEFT_LOG_FORMAT, value: json}
            # Add the name of your ingress.
            - {name: WEFT_ALLOWED_HOSTS, value: "weft-edge,*.svc,*.svc.cluster.local"}
            - {name: WEFT_NATS, value: "weft-nats-0.weft-nats,weft-nats-1.weft-nats,weft-nats-2.weft-nats"}
            - {name: WEFT_NATS_USER, value: edge}
            - {name: WEFT_NATS_PASSWORD, valueFrom: {secretKeyRef: {name: weft, key: EDGE_PASSWORD}}}
            - {name: WEFT_METRICS_TOKEN, valueFrom: {secretKeyRef: {name: weft, key: METRICS_TOKEN}}}
            - {name: ADMIN_KEY, valueFrom: {secretKeyRef: {name: weft, key: ADMIN_KEY}}}
            - {name: AGENT_KEY, valueFrom: {secretKeyRef: {name: weft, key: AGENT_KEY}}}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 3}
          livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
          lifecycle:
            # The pod goes on serving while proxies learn that it is leaving.
            preStop: {sleep: {seconds: 5}}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            # The edge derives its budgets from this limit.
            limits: {memory: 1Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/weft, readOnly: true}
      volumes:
        - {name: config, configMap: {name: weft-edge}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weft-edge
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: weft-edge}
