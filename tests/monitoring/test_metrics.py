import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.receivers import OtlpReceiver
from tests.support.waiting import wait_for

RULES = Path(__file__).parents[2] / "deploy" / "prometheus-rules.yml"


def scrape(rest):
    families = text_string_to_metric_families(rest.http.get("/metrics").text)
    return {
        (sample.name.removeprefix("turbofan_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_each_dag_has_its_own_series_up_to_the_bound(rest):
    found = scrape(rest)
    assert found["dag_runs_finished_total", "bad", "failed"] == 1
    assert found["dag_runs_finished_total", "good", "failed"] == 0
    assert (found["dag_last_run_failed", "bad"], found["dag_last_run_failed", "good"]) == (1, 0)
    assert 0 < time.time() - found["dag_last_success_timestamp_seconds", "good"] < 3600
    assert found["dag_last_success_timestamp_seconds", "bad"] == 0
    assert found["dag_run_duration_seconds_sum", "good"] > 0
    assert found["dags_left_out",] == 1 and ("dag_last_run_failed", "paused") not in found


def test_statsd_gets_airflows_names_from_the_scheduler_and_from_tasks(rest, statsd):
    expected = {
        "scheduler_heartbeat": "1|c",
        "dagbag_size": "3|g",
        "pool.open_slots.default_pool": "128|g",
        "executor.running_tasks": "0|g",
        "operator_failures__PythonDecoratedOperator": "1|c",
        "dagrun.duration.success.good": "|ms",
        "dagrun.duration.failed.bad": "|ms",
        "dag.good.load.queued_duration": "|ms",
        "dag.good.load.duration": "|ms",
        "ti.finish.good.load.success": "1|c",
    }
    for name, ending in expected.items():
        wait_for(
            lambda n=name, e=ending: any(
                v.endswith(e) for v in statsd.values.get(f"airflow.{n}", ())
            ),
            what=name,
        )
    assert statsd.values["airflow.ti_failures"] == ["1|c", "1|c"]


def test_statsd_does_not_keep_tasks_from_sharing_a_parse(rest, watched):
    logs = watched.home.glob("logs/dag_id=good/run_id=r/**/*.log")
    openings = [json.loads(log.read_text().splitlines()[0]) for log in logs]
    assert len(openings) == 3
    assert not any("cannot be shared" in (each.get("cold_reason") or "") for each in openings)


def test_a_run_its_tries_and_their_processes_make_one_trace(rest, otlp):
    def named(name):
        return wait_for(lambda: [span for span in otlp.spans if span.name == name], what=name)

    run, task, process = (named(n)[0] for n in ("dag_run.good", "task_run.load", "worker.load"))
    assert run.trace_id == task.trace_id == process.trace_id
    assert (run.parent_span_id, task.parent_span_id) == (b"", run.span_id)
    assert process.parent_span_id == task.span_id
    (failed,) = named("dag_run.bad")
    assert (run.status.code, failed.status.code) == (1, 2)
    assert [span.parent_span_id for span in named("task_run.crash")] == [failed.span_id] * 2


@pytest.mark.slow
def test_opentelemetry_gets_the_schedulers_metrics(product):
    with OtlpReceiver() as otlp:
        server = product.serve(env=otlp.environ | {"AIRFLOW__METRICS__OTEL_ON": "True"})
        slots = wait_for(lambda: otlp.metrics.get("airflow.pool.open_slots"), what="a gauge")
        server.stop()
    assert "airflow.scheduler_heartbeat" in otlp.metrics and "default_pool" in str(slots)


def test_the_alert_rules_use_only_metrics_that_exist(rest):
    exported = rest.http.get("/metrics").text
    for name in set(re.findall(r"turbofan_\w+", RULES.read_text())):
        assert f"# TYPE {name} " in exported


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus is not installed")
@pytest.mark.parametrize(
    ("series", "values", "firing"),
    [
        ("turbofan_scheduler_up", "1x20", None),
        ("turbofan_scheduler_up", "1 0x20", "TurbofanSchedulerDown"),
        ("turbofan_scheduler_up", "1 stale", "TurbofanSchedulerDown"),
        ('turbofan_dag_last_run_failed{dag_id="d"}', "0 1x20", "TurbofanRunFailed"),
        ('turbofan_dag_next_run_timestamp_seconds{dag_id="d"}', "-2000x20", "TurbofanRunOverdue"),
    ],
)
def test_prometheus_fires_the_rules(series, values, firing, tmp_path):
    inputs = {"turbofan_scheduler_up": "1x20", series: values}
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "10m",
        "exp_samples": [{"labels": f'{{alertname="{firing}"}}', "value": 1}] if firing else [],
    }
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": each} for name, each in inputs.items()],
        "promql_expr_test": [check],
    }
    (file := tmp_path / "case.yml").write_text(
        yaml.dump({"rule_files": [str(RULES)], "tests": [case]})
    )
    done = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
