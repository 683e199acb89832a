"""The private names that `bridge.helpers.trials` relies on."""

import inspect

from airflow.sdk.api.datamodels import _generated
from airflow.sdk.execution_time import context, task_runner


def test_ti_context_from_server_gives_a_task_instance_its_run():
    assert "_ti_context_from_server" in task_runner.RuntimeTaskInstance.__private_attributes__
    assert _generated.TIRunContext.model_fields["dag_run"].annotation is _generated.DagRun


def test_render_templates_and_set_current_context_take_a_context():
    for function in (task_runner.RuntimeTaskInstance.render_templates, context.set_current_context):
        assert "context" in inspect.signature(function).parameters
