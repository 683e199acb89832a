# The workers of the queue `default`. scaling.yaml sets their number.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: turbofan-worker
spec:
  selector:
    matchLabels: {app: turbofan-worker}
  template:
    metadata:
      labels: {app: turbofan-worker}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      # A worker that is scaled down takes no more tasks, and ends when it has none.
      # Keep this 30 s above the grace, and the grace above your longest task.
      terminationGracePeriodSeconds: 3630
      containers:
        - name: worker
          image: turbofan
          args: [worker, --server, "http://turbofan:8080", --queues, default, --concurrency, "8"]
          env:
            - {name: TURBOFAN_SHUTDOWN_GRACE_S, value: "3600"}
            - name: TURBOFAN_BROKER_URL
              valueFrom: {secretKeyRef: {name: turbofan, key: broker-url}}
            - name: TURBOFAN_WORKER_TOKEN
              valueFrom: {secretKeyRef: {name: turbofan, key: worker-token}}
            - name: AIRFLOW__API__BASE_URL
              valueFrom: {secretKeyRef: {name: turbofan, key: base-url}}
          resources:
            requests: {cpu: "2", memory: 4Gi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
