"""The private names that the zygote, the file host and a task's process rely on."""

import inspect
import os
import pkgutil
import re
from importlib import _bootstrap

import pytest
from airflow.sdk._shared.secrets_masker import DEFAULT_SENSITIVE_FIELDS, SecretsMasker
from airflow.sdk.definitions.context import get_parsing_context
from airflow.sdk.execution_time import comms, task_runner

from turbofan.protocol import control
from turbofan.sensitive import Sensitive
from turbofan.worker.process import outcomes

RUNNER = "airflow.sdk.execution_time.task_runner"


def names_used_by(function):
    return inspect.unwrap(function).__code__.co_names


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        (f"{RUNNER}:run", ["ti", "context", "log"]),
        (f"{RUNNER}:finalize", ["ti", "state", "context", "log", "error"]),
        (f"{RUNNER}:_make_task_span", ["msg"]),
        (f"{RUNNER}:_register_deserialization_allowed_classes", ["dag", "log"]),
        (f"{RUNNER}:_send_error_email_notification", ["task", "ti", "context", "error", "log"]),
        (f"{RUNNER}:_get_worker_state_store_backend", []),
        (f"{RUNNER}:_handle_current_task_failed", ["ti", "exception", "log", "context"]),
        (f"{RUNNER}:flush_spans", []),
        (f"{RUNNER}:get_hostname", []),
        ("airflow.sdk.execution_time.comms:_new_encoder", []),
        ("airflow.sdk.execution_time.supervisor:block_orm_access", []),
        ("airflow.sdk.plugins_manager:_get_plugins", []),
        ("airflow.sdk._shared.secrets_masker:_secrets_masker", []),
        ("airflow.sdk._shared.module_loading:entry_points_with_dist", ["group"]),
        ("airflow.sdk._shared.observability.metrics.stats:_get_backend", []),
        (
            "airflow.sdk.definitions._internal.dag_parsing_context:_airflow_parsing_context_manager",
            ["dag_id", "task_id"],
        ),
    ],
)
def test_function_takes_what_we_give_it(name, parameters):
    assert list(inspect.signature(pkgutil.resolve_name(name)).parameters) == parameters


def test_prepare_and_execute_task_come_after_the_runners_sigterm_handler():
    names = names_used_by(task_runner._run_task_and_map_outcome)
    assert names.index("SIGTERM") < names.index("_prepare") < names.index("_execute_task")


def test_push_xcom_if_needed_is_the_last_step_before_the_success():
    names = names_used_by(task_runner._run_task_and_map_outcome)
    assert names[names.index("_push_xcom_if_needed") + 1] == "_handle_current_task_success"


def test_type_adapter_is_looked_up_for_each_rendered_field():
    assert "TypeAdapter" in names_used_by(task_runner._serialize_rendered_fields)


def test_get_parsing_context_makes_an_airflow_parsing_context():
    assert "AirflowParsingContext" in names_used_by(get_parsing_context)


def test_secrets_backend_cache_fills_when_a_configured_backend_is_asked():
    loader = pkgutil.resolve_name("airflow.sdk.configuration:ensure_secrets_loaded")
    assert "_secrets_backend_cache" in names_used_by(loader)


def test_reexecuted_process_variable_keeps_airflow_from_its_database():
    initialize = pkgutil.resolve_name("airflow.settings:initialize")
    assert "_AIRFLOW__REEXECUTED_PROCESS" in initialize.__code__.co_consts


def test_supervisor_fd_variable_gives_a_child_interpreter_its_socket():
    assert "__AIRFLOW_SUPERVISOR_FD" in task_runner.reinit_supervisor_comms.__code__.co_consts


def test_request_frame_and_response_frame_have_the_fields_that_the_worker_reads():
    assert comms._RequestFrame.__struct_fields__ == ("id", "body", "context_carrier")
    assert comms._ResponseFrame.__struct_fields__ == ("id", "body", "error")


def test_to_supervisor_has_the_requests_that_the_worker_singles_out():
    known = {model.__name__ for model in comms.ToSupervisor.__origin__.__args__}
    ours = {"MaskSecret", "ResendLoggingFD", "GetVariable", "GetConnection"}
    assert ours | control.ENDINGS | control.UNANSWERED | outcomes.HITL_REQUESTS <= known


def test_masker_patterns_are_the_escaped_secrets():
    masker = SecretsMasker()
    masker.add_mask("a.b*c d")
    assert masker.patterns == {re.escape("a.b*c d")}


def test_default_sensitive_fields_are_all_known_to_the_worker():
    assert all(map(Sensitive().matches, DEFAULT_SENSITIVE_FIELDS))


def test_load_unlocked_is_how_python_runs_an_import():
    assert "_load_unlocked" in names_used_by(_bootstrap._find_and_load_unlocked)


def test_environ_data_holds_the_environment_as_bytes():
    assert os.environ._data == dict(os.environb)
