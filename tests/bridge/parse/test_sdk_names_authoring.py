"""The private names of Airflow's that describing DAGs and the authoring patches rely on."""

import pytest

NAMES = [
    "airflow.sdk._shared.module_loading:import_string",
    "airflow.sdk._shared.secrets_masker:redact",
    "airflow.sdk._shared.timezones.timezone:make_aware",
    "airflow.sdk.api.datamodels._generated:DagRun",
    "airflow.sdk.api.datamodels._generated:TriggerRule",
    "airflow.sdk.bases.decorator:DecoratedOperator.__init__.__wrapped__",
    "airflow.sdk.bases.decorator:KeywordParameters.determine",
    "airflow.sdk.definitions._internal.contextmanager:DagContext.autoregistered_dags",
    "airflow.sdk.definitions._internal.contextmanager:DagContext.current_autoregister_module_name",
    "airflow.sdk.definitions._internal.expandinput:DictOfListsExpandInput",
    "airflow.sdk.definitions._internal.types:is_arg_set",
    "airflow.sdk.definitions.decorators.task_group:task_group_sig",
    "airflow.sdk.definitions.mappedoperator:MappedOperator._get_specified_expand_input",
    "airflow.sdk.definitions.mappedoperator:MappedOperator.partial_kwargs",
    "airflow.sdk.definitions.taskgroup:MappedTaskGroup._expand_input",
    "airflow.sdk.execution_time.task_runner:RuntimeTaskInstance.get_template_context",
    "airflow.sdk.execution_time.task_runner:context_to_airflow_vars",
    "airflow.sdk.plugins_manager:_get_plugins",
    "airflow.settings:get_policy_plugin_manager",
    "airflow.timetables.interval:CronDataIntervalTimetable._get_next",
    "airflow.timetables.interval:CronDataIntervalTimetable._get_prev",
    "airflow.timetables.trigger:DeltaTriggerTimetable._get_prev",
]


@pytest.mark.parametrize("name", NAMES)
def test_the_name_is_where_it_was(forks, name):
    assert forks.evaluate("import pkgutil; pkgutil.resolve_name(name); result = True", name=name)


def test_an_operator_keeps_its_arguments_in_init_kwargs(forks):
    code = """
        from airflow.sdk import BaseOperator
        task = BaseOperator(task_id="t", default_args={"sla": 1})
        result = task._BaseOperator__init_kwargs["sla"]
    """
    assert forks.evaluate(code) == 1
