"""The private names that triggers and bundles rely on."""

import inspect
import pkgutil

import pytest
from airflow.providers.git.bundles.git import GitDagBundle
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance


@pytest.mark.parametrize(
    "name",
    [
        "airflow.sdk._shared.module_loading:import_string",
        "airflow.sdk.api.datamodels._generated:TaskInstance",
        "airflow.sdk.api.datamodels._generated:TIRunContext",
        "airflow.sdk.execution_time.comms:_new_encoder",
        "airflow.sdk.execution_time.xcom:XCom.set",
        "airflow.triggers.base:BaseTaskEndEvent",
        "airflow.dag_processing.bundles.base:unpack_bundle_version",
    ],
)
def test_the_name_exists(name):
    assert callable(pkgutil.resolve_name(name))


def test_a_task_instance_keeps_its_run_in_ti_context_from_server():
    assert "_ti_context_from_server" in RuntimeTaskInstance.__private_attributes__


def test_the_git_bundle_tracks_its_branch_in_tracking_repo():
    assert '"tracking_repo"' in inspect.getsource(GitDagBundle.__init__)
