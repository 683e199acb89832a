apiVersion: apps/v1
kind: Deployment
metadata:
  name: turbofan-server
spec:
  # Both serve the API and the UI. One schedules, and the other stands by.
  replicas: 2
  selector:
    matchLabels: {app: turbofan-server}
  template:
    metadata:
      labels: {app: turbofan-server}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      # Keep this 30 s above the grace.
      terminationGracePeriodSeconds: 60
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: turbofan-server}
      containers:
        - name: server
          image: turbofan
          args: [serve, --dags, /srv/dags, --host, 0.0.0.0, --port, "8080"]
          env:
            - {name: TURBOFAN_EXECUTOR, value: celery}
            - {name: TURBOFAN_SHUTDOWN_GRACE_S, value: "30"}
            - name: TURBOFAN_SCHEDULER_HOST
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: TURBOFAN_DATABASE_URL
              valueFrom: {secretKeyRef: {name: turbofan, key: database-url}}
            - name: TURBOFAN_FERNET_KEY
              valueFrom: {secretKeyRef: {name: turbofan, key: fernet-key}}
            - name: TURBOFAN_ADMIN_PASSWORD
              valueFrom: {secretKeyRef: {name: turbofan, key: admin-password}}
            - name: TURBOFAN_BROKER_URL
              valueFrom: {secretKeyRef: {name: turbofan, key: broker-url}}
            - name: TURBOFAN_WORKER_TOKEN
              valueFrom: {secretKeyRef: {name: turbofan, key: worker-token}}
            - name: AIRFLOW__API__BASE_URL
              valueFrom: {secretKeyRef: {name: turbofan, key: base-url}}
          ports:
            - {name: http, containerPort: 8080}
          # The first start of a new release migrates the store, and answers nothing meanwhile.
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            # Longer than the server needs to replace a web server that hangs.
            failureThreshold: 5
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Service
metadata:
  name: turbofan
spec:
  selector: {app: turbofan-server}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: turbofan-server
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: turbofan-server}
---
# The scheduler's own port is not encrypted, so only the servers may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: turbofan-server
spec:
  podSelector:
    matchLabels: {app: turbofan-server}
  ingress:
    - ports: [{port: http}]
    - from:
        - podSelector:
            matchLabels: {app: turbofan-server}
