"""The private names that `stream` and `bridge.patches.stream` rely on."""

import inspect
import pkgutil

import pytest
from airflow.sdk import DAG, BaseOperator
from airflow.sdk.execution_time import task_runner

SDK = "airflow.sdk."
PYTHON = "airflow.providers.standard."

SIGNATURES = {
    SDK + "_shared.logging.structlog:redact_jwt": ["logger", "method_name", "event_dict"],
    SDK + "_shared.module_loading:import_string": ["dotted_path"],
    SDK + "_shared.secrets_masker:redact": ["value", "name", "max_depth"],
    SDK + "bases.decorator:_TaskDecorator._validate_arg_names": ["self", "func", "kwargs"],
    SDK + "bases.decorator:get_unique_task_id": ["task_id", "dag", "task_group"],
    SDK + "bases.operator:BaseOperator._should_render_native": ["self", "dag"],
    SDK + "bases.operator:BaseOperator._do_render_template_fields": [
        *("self", "parent", "template_fields", "context", "jinja_env", "seen_oids")
    ],
    SDK + "bases.operator:get_merged_defaults": ["dag", "task_group", "task_params"],
    SDK + "definitions._internal.expandinput:is_mappable": ["v"],
    SDK + "definitions._internal.mixins:ResolveMixin.resolve": ["self", "context"],
    SDK + "definitions.mappedoperator:validate_mapping_kwargs": ["op", "func", "value"],
    SDK + "definitions.xcom_arg:_ConcatResult": ["values"],
    SDK + "definitions.xcom_arg:_MapResult": ["value", "callables"],
    SDK + "definitions.xcom_arg:_ZipResult": ["values", "fillvalue"],
    SDK + "execution_time.comms:_RequestFrame": ["id", "body"],
    SDK + "execution_time.comms:_ResponseFrame": ["id", "body", "error"],
    SDK + "execution_time.task_runner:_handle_trigger_dag_run": ["drte", "context", "ti", "log"],
    SDK + "execution_time.task_runner:_run_task_and_map_outcome": ["ti", "context", "log"],
    PYTHON + "decorators.python:_PythonDecoratedOperator": ["python_callable"],
    PYTHON + "operators.python:_BasePythonVirtualenvOperator": ["python_callable"],
}

USES = {
    SDK + "_shared.logging.structlog:make_filtering_logger": "__level_override",
    SDK + "bases.operator:BaseOperatorMeta._apply_defaults": "_airflow_from_mapped",
    SDK + "bases.operator:ExecutorSafeguard.decorator": "tracker",
    SDK + "definitions._internal.contextmanager:_get_current_context": "_CURRENT_CONTEXT",
    SDK + "definitions.mappedoperator:OperatorPartial.__del__": "_expand_called",
    SDK + "execution_time.context:set_current_context": "_CURRENT_CONTEXT",
    SDK + "execution_time.task_runner:_handle_current_task_success": "_clear_backend_only",
    SDK + "execution_time.task_runner:_prepare": "prepare_for_execution",
    SDK + "execution_time.task_runner:run": "_run_task_and_map_outcome",
    PYTHON + "operators.python:_BasePythonVirtualenvOperator": "__AIRFLOW_SUPERVISOR_FD",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_its_first_parameters_are_as_we_pass_them(name):
    parameters = list(inspect.signature(pkgutil.resolve_name(name)).parameters)
    assert parameters[: len(SIGNATURES[name])] == SIGNATURES[name]


@pytest.mark.parametrize(("name", "used"), USES.items())
def test_it_still_goes_by_the_name_that_we_set(name, used):
    assert used in inspect.getsource(pkgutil.resolve_name(name))


@pytest.mark.parametrize(
    "name", ["_pre_execute_hook", "_post_execute_hook", "_can_skip_downstream"]
)
def test_an_operator_has_this_attribute(name):
    assert hasattr(BaseOperator(task_id="task", dag=DAG("dag")), name)


def test_a_task_instance_keeps_what_the_server_said_in_ti_context_from_server():
    assert "_ti_context_from_server" in task_runner.RuntimeTaskInstance.__private_attributes__
