"""The private names that `bridge.patches.causes` and a parse's look-ups rely on."""

import inspect

import pytest
from airflow.sdk.execution_time import context, task_runner


@pytest.mark.parametrize(
    ("name", "report_at"), [("_run_task_and_map_outcome", 1), ("_handle_handler_failure", 0)]
)
def test_run_takes_its_report_and_error_from(name, report_at):
    results = ["state", "error"]
    results.insert(report_at, "msg")
    assert f"{', '.join(results)} = {name}(" in inspect.getsource(task_runner.run)


@pytest.mark.parametrize("name", ["_get_variable", "_get_connection"])
def test_each_look_up_imports_ensure_secrets_backend_loaded_anew(name):
    source = inspect.getsource(getattr(context, name))
    assert "supervisor import ensure_secrets_backend_loaded" in source
