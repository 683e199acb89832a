# Alert rules for Turbofan's /metrics. See docs/monitoring.md.
# Every server reports the same figures, so each rule takes their maximum.
groups:
  - name: turbofan
    rules:
      - alert: TurbofanSchedulerDown
        # It also fires when no server answers the scrape at all.
        expr: absent(turbofan_scheduler_up == 1)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No Turbofan scheduler answers, so no run starts and no callback is sent.

      - alert: TurbofanRunFailed
        expr: >-
          max by (dag_id) (turbofan_dag_last_run_failed) == 1
          or max by (dag_id) (increase(turbofan_dag_runs_finished_total{state="failed"}[15m])) > 0
        labels: {severity: page}
        annotations:
          summary: "A run of {{ $labels.dag_id }} has failed."

      - alert: TurbofanRunOverdue
        expr: time() - max by (dag_id) (turbofan_dag_next_run_timestamp_seconds) > 1800
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "A run of {{ $labels.dag_id }} is overdue. Ask: turbofan why {{ $labels.dag_id }}"

      - alert: TurbofanCallbackFailed
        expr: max by (kind) (increase(turbofan_callback_failures_total[15m])) > 0
        labels: {severity: page}
        annotations:
          summary: "A {{ $labels.kind }} has failed, so somebody may not have been told of trouble."

      - alert: TurbofanDagsLeftOut
        expr: max(turbofan_dags_left_out) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Some DAGs have no metrics, and so no alerts. Raise TURBOFAN_METRICS_MAX_DAGS.
