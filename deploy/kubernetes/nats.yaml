# Three nodes with JetStream. With a bus of your own, leave this file out and change WEFT_NATS in the others.
apiVersion: v1
kind: ConfigMap
metadata:
  name: weft-nats
data:
  nats.conf: |
    listen: "0.0.0.0:4222"
    http: "0.0.0.0:8222"
    jetstream { store_dir: "/var/lib/nats" }
    cluster {
      name: weft
      listen: "0.0.0.0:6222"
      authorization { user: route, password: $ROUTE_PASSWORD }
      no_advertise: true
    }
    authorization {
      users: [
        {user: edge, password: $EDGE_PASSWORD}
        # The output of "weft permissions everything". Name each service that you add.
        {
          user: worker, password: $WORKER_PASSWORD
          permissions: {
            publish: {allow: ["weft.beat.everything.*", "weft.event.everything.*", "weft.reply.everything.*.*"]}
            subscribe: {allow: ["weft.cancel", "weft.roll", "weft.work.everything.*.*"]}
          }
        }
      ]
    }
---
apiVersion: v1
kind: Service
metadata:
  name: weft-nats
spec:
  clusterIP: None
  # The nodes must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: weft-nats}
  ports:
    - {name: client, port: 4222}
    - {name: route, port: 6222}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: weft-nats
spec:
  serviceName: weft-nats
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: weft-nats}
  template:
    metadata:
      labels: {app.kubernetes.io/name: weft-nats}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: weft-nats}
      containers:
        - name: nats
          image: nats:2.15-alpine
          command:
            - nats-server
            - --config=/etc/nats/nats.conf
            - --name=$(POD)
            - "--routes=\
              nats://route:$(ROUTE_PASSWORD)@weft-nats-0.weft-nats:6222,\
              nats://route:$(ROUTE_PASSWORD)@weft-nats-1.weft-nats:6222,\
              nats://route:$(ROUTE_PASSWORD)@weft-nats-2.weft-nats:6222"
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: ROUTE_PASSWORD, valueFrom: {secretKeyRef: {name: weft, key: ROUTE_PASSWORD}}}
            - {name: EDGE_PASSWORD, valueFrom: {secretKeyRef: {name: weft, key: EDGE_PASSWORD}}}
            - {name: WORKER_PASSWORD, valueFrom: {secretKeyRef: {name: weft, key: WORKER_PASSWORD}}}
          ports:
            - {name: client, containerPort: 4222}
            - {name: route, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          # A rolling update waits until the restarted node has caught up.
          readinessProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {tcpSocket: {port: monitor}, periodSeconds: 10, failureThreshold: 6}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: store, mountPath: /var/lib/nats}
      volumes:
        - {name: config, configMap: {name: weft-nats}}
  volumeClaimTemplates:
    - metadata: {name: store}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weft-nats
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: weft-nats}
---
# The monitoring port has no password, so only probes may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: weft-nats
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: weft-nats}
  ingress:
    - ports: [{port: client}]
    - ports: [{port: route}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: weft-nats}
