"""The DAGs that both engines run. The last task of each writes what it saw to the file `out`."""

import json
import time
from pathlib import Path

from airflow.sdk import DAG, task, task_group

REUSE = {"executor_config": {"turbofan": {"reuse_process": True}}}


def report(context, **fields):
    out = Path(context["dag_run"].conf["out"])
    draft = out.with_suffix(".draft")
    draft.write_text(json.dumps({"ended": time.time(), **fields}))
    draft.replace(out)


@task
def begin():
    return [time.time(), 0]


@task
def hop(value):
    return [value[0], value[1] + 1]


@task
def arrive(value, **context):
    report(context, began=value[0], count=value[1] + 1)


@task
def numbers(ti, dag_run):
    ti.xcom_push("began", time.time())
    return list(range(dag_run.conf["size"]))


@task
def same(n):
    return n


@task
def total(values, **context):
    reached = time.time()
    began = context["ti"].xcom_pull("numbers", key="began")
    report(context, began=began, ended=reached, total=sum(values))


@task_group
def lane(n):
    return same.override(task_id="second")(same(n))


def chain(dag_id, length, default_args=None):
    with DAG(dag_id, default_args=default_args or {}) as dag:
        value = begin()
        for number in range(length - 2):
            value = hop.override(task_id=f"hop{number}")(value)
        arrive(value)
    return dag


def fan_out(dag_id, mapped, default_args=None):
    with DAG(dag_id, default_args=default_args or {}) as dag:
        total(mapped.expand(n=numbers()))
    return dag
