# KEDA keeps one worker for every 8 task instances of the queue that are due or running.
# It asks the store and not the broker: nothing is sent to a queue that has no worker.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: turbofan-worker
spec:
  scaleTargetRef: {name: turbofan-worker}
  minReplicaCount: 0
  # Times --concurrency, this is [core] parallelism. Raise them together.
  maxReplicaCount: 4
  pollingInterval: 5
  cooldownPeriod: 300
  triggers:
    - type: postgresql
      authenticationRef: {name: turbofan-store}
      metadata:
        targetQueryValue: "8"
        query: >-
          SELECT count(*) FROM runs
          JOIN dags USING (dag_id)
          JOIN task_instances AS task ON task.run = runs.id
          WHERE runs.state = 'running' AND runs.owner IS NULL AND task.queue = 'default'
          AND (task.state IN ('queued', 'running')
          OR task.state = 'scheduled' AND dags.is_paused IS NOT TRUE)
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: turbofan-store
spec:
  secretTargetRef:
    - {parameter: connection, name: turbofan, key: database-url}
