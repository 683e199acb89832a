"""Runs a made-up task in the zygote, so that no real one fills a cache or makes a lazy import."""

import os
import signal
import socket
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from airflow import settings
from airflow.sdk import DAG, listener, plugins_manager, task
from airflow.sdk.bases.xcom import BaseXCom
from airflow.sdk.configuration import conf
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import XComResult
from airflow.sdk.execution_time.xcom import XCom
from opentelemetry import trace

from turbofan import clock
from turbofan.bridge import sdk
from turbofan.bridge.parse.describe import LoadedFile, describe
from turbofan.bridge.process import child
from turbofan.bridge.sdk import NoStatsLogger
from turbofan.bridge.task import impersonation, instance
from turbofan.bridge.values.decoding import decode
from turbofan.bridge.values.encoding import encode
from turbofan.core.spec import DagSource
from turbofan.protocol.work import Grant

ROUNDS = 8
"""Python specialises a function's bytecode after this many calls."""


class _NoSupervisor:
    def send(self, msg: Any) -> Any:
        match (msg if isinstance(msg, dict) else msg.model_dump())["type"]:
            case "GetXCom":
                return XComResult(key="", value=[1])
            case "GetXComElement":
                return {"length": 1, "value": 1}


def rehearse() -> None:
    # Neither must hear of a task that does not exist.
    if conf.getboolean("sentry", "sentry_on", fallback=False) or XCom is not BaseXCom:
        return

    def step(value: Any) -> Any:
        return value

    bundle = instance.PreparedBundle("", None, Path())
    with _unobserved():
        with DAG(
            "rehearsal", schedule="@daily", start_date=clock.now(), auto_register=False
        ) as dag:
            task(step).expand(value=task(step)(task(step)(["{{ ds }}"])))
        for number in range(ROUNDS):
            operator = dag.tasks[number % 3]
            details = instance.details(_grant(operator), bundle, "")
            ti = instance.make(details, operator, bundle)
            impersonation.wanted_user(operator)
            with sdk.make_task_span(details):
                context = ti.get_template_context()
                state, _, error = task_runner.run(ti, context, instance.log)
                task_runner.finalize(ti, state, context, instance.log, error)
        describe(LoadedFile(Path(), Path(), {dag.dag_id: dag}), DagSource("", ""))
        # The task meets the same error for a bad value, and logs it where the user will see it.
        with suppress(Exception):
            for key in ("legacy_names_on", "otel_on", "statsd_datadog_enabled", "statsd_on"):
                conf.getboolean("metrics", key)
        decode(encode({"values": [1, clock.now()]}))


@contextmanager
def _unobserved() -> Iterator[None]:
    """No plugin, policy, backend, metric or log hears of it, and it leaves no trace."""
    environ = dict(os.environ)
    with ExitStack() as undo:

        def replace(owner: Any, name: str, value: Any) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        replace(*sdk.locate(sdk.PATHS["get_plugins"]), lambda: ([], {}))
        undo.callback(plugins_manager.integrate_macros_plugins.cache_clear)
        undo.callback(listener.get_listener_manager.cache_clear)
        replace(settings, "get_airflow_context_vars", lambda _: {})
        replace(*sdk.locate(sdk.PATHS["get_stats_backend"]), NoStatsLogger)
        replace(task_runner, "get_hostname", socket.gethostname)
        replace(*sdk.locate(sdk.PATHS["get_worker_state_store_backend"]), lambda: None)
        replace(task_runner, "SUPERVISOR_COMMS", _NoSupervisor())
        replace(task_runner, "tracer", trace.NoOpTracer())
        replace(child.LOG, "is_muted", True)
        undo.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        yield
    for name in os.environ.keys() - environ.keys():
        del os.environ[name]
    os.environ.update(environ)


def _grant(operator: Any) -> Grant:
    now, id = clock.now(), str(uuid.uuid4())
    names = {"dag_id": operator.dag_id, "run_id": id}
    dates = ("logical_date", "data_interval_start", "data_interval_end", "run_after", "start_date")
    run = {
        **names,
        **dict.fromkeys(dates, now),
        **dict.fromkeys(("end_date", "partition_key")),
        "run_type": "manual",
        "state": "running",
        "consumed_asset_events": [],
    }
    ti = {
        **names,
        **dict.fromkeys(("id", "dag_version_id"), id),
        "task_id": operator.task_id,
        "map_index": 0 if operator.is_mapped else -1,
        "try_number": 1,
    }
    return Grant(ti, {"dag_run": run, "max_tries": 0}, now)
