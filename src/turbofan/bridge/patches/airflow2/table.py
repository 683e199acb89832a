"""The Airflow 2 spellings that Turbofan accepts, beyond those that Airflow 3 still does."""

from collections.abc import Mapping

from turbofan.bridge.sdk import PATHS

_STANDARD = "airflow.providers.standard"
_SQL = "airflow.providers.common.sql"
_KUBERNETES = "airflow.providers.cncf.kubernetes"
_SDK = "turbofan.bridge.sdk"
_OURS = "turbofan.bridge.patches.airflow2.names"

MODULES = {
    "airflow.contrib.hooks.fs_hook": f"{_STANDARD}.hooks.filesystem",
    "airflow.contrib.hooks.ssh_hook": "airflow.providers.ssh.hooks.ssh",
    "airflow.contrib.operators.kubernetes_pod_operator": f"{_KUBERNETES}.operators.pod",
    "airflow.contrib.operators.ssh_operator": "airflow.providers.ssh.operators.ssh",
    "airflow.contrib.sensors.bash_sensor": f"{_STANDARD}.sensors.bash",
    "airflow.contrib.sensors.file_sensor": f"{_STANDARD}.sensors.filesystem",
    "airflow.contrib.sensors.python_sensor": f"{_STANDARD}.sensors.python",
    "airflow.contrib.sensors.weekday_sensor": f"{_STANDARD}.sensors.weekday",
    "airflow.datasets": "airflow.sdk.definitions.asset",
    "airflow.datasets.metadata": "airflow.sdk.definitions.asset.metadata",
    "airflow.hooks.S3_hook": "airflow.providers.amazon.aws.hooks.s3",
    "airflow.hooks.base_hook": "airflow.sdk.bases.hook",
    "airflow.hooks.dbapi": f"{_SQL}.hooks.sql",
    "airflow.hooks.dbapi_hook": f"{_SQL}.hooks.sql",
    "airflow.hooks.http_hook": "airflow.providers.http.hooks.http",
    "airflow.hooks.jdbc_hook": "airflow.providers.jdbc.hooks.jdbc",
    "airflow.hooks.mssql_hook": "airflow.providers.microsoft.mssql.hooks.mssql",
    "airflow.hooks.mysql_hook": "airflow.providers.mysql.hooks.mysql",
    "airflow.hooks.oracle_hook": "airflow.providers.oracle.hooks.oracle",
    "airflow.hooks.postgres_hook": "airflow.providers.postgres.hooks.postgres",
    "airflow.hooks.sqlite_hook": "airflow.providers.sqlite.hooks.sqlite",
    "airflow.kubernetes.secret": f"{_KUBERNETES}.secret",
    "airflow.lineage.entities": "airflow.providers.common.compat.lineage.entities",
    "airflow.operators.bash_operator": f"{_STANDARD}.operators.bash",
    "airflow.operators.branch_operator": f"{_STANDARD}.operators.branch",
    "airflow.operators.dagrun_operator": f"{_STANDARD}.operators.trigger_dagrun",
    "airflow.operators.docker_operator": "airflow.providers.docker.operators.docker",
    "airflow.operators.dummy": f"{_STANDARD}.operators.empty",
    "airflow.operators.dummy_operator": f"{_STANDARD}.operators.empty",
    "airflow.operators.email_operator": "airflow.providers.smtp.operators.smtp",
    "airflow.operators.http_operator": "airflow.providers.http.operators.http",
    "airflow.operators.latest_only_operator": f"{_STANDARD}.operators.latest_only",
    "airflow.operators.python_operator": f"{_STANDARD}.operators.python",
    "airflow.operators.slack_operator": "airflow.providers.slack.operators.slack",
    "airflow.operators.sql": f"{_SQL}.operators.sql",
    "airflow.sensors.base_sensor_operator": "airflow.sdk.bases.sensor",
    "airflow.sensors.date_time_sensor": f"{_STANDARD}.sensors.date_time",
    "airflow.sensors.external_task_sensor": f"{_STANDARD}.sensors.external_task",
    "airflow.sensors.http_sensor": "airflow.providers.http.sensors.http",
    "airflow.sensors.s3_key_sensor": "airflow.providers.amazon.aws.sensors.s3",
    "airflow.sensors.sql": f"{_SQL}.sensors.sql",
    "airflow.sensors.sql_sensor": f"{_SQL}.sensors.sql",
    "airflow.sensors.time_delta_sensor": f"{_STANDARD}.sensors.time_delta",
    "airflow.timetables.datasets": "airflow.sdk.definitions.timetables.assets",
    "airflow.utils.dag_parsing_context": "airflow.sdk.definitions.context",
    "airflow.utils.log.secrets_masker": "airflow.sdk.log",
    "airflow.utils.module_loading": PATHS["import_string"].partition(":")[0],
    "airflow.utils.weekday": f"{_STANDARD}.utils.weekday",
}
"""A module that is gone, and the one that has its contents."""

NAMES = {
    "airflow.datasets.Dataset": "airflow.sdk.Asset",
    "airflow.datasets.DatasetAlias": "airflow.sdk.AssetAlias",
    "airflow.datasets.DatasetAll": "airflow.sdk.AssetAll",
    "airflow.datasets.DatasetAny": "airflow.sdk.AssetAny",
    "airflow.models.baseoperator.BaseOperatorLink": "airflow.sdk.BaseOperatorLink",
    "airflow.models.taskinstance.Context": "airflow.sdk.Context",
    "airflow.operators.dummy.DummyOperator": f"{_STANDARD}.operators.empty.EmptyOperator",
    "airflow.operators.dummy_operator.DummyOperator": f"{_STANDARD}.operators.empty.EmptyOperator",
    "airflow.providers.http.operators.http.SimpleHttpOperator": (
        "airflow.providers.http.operators.http.HttpOperator"
    ),
    "airflow.timetables.datasets.DatasetOrTimeSchedule": f"{_OURS}.dataset_or_time_schedule",
    "airflow.utils.dates.days_ago": f"{_OURS}.days_ago",
    "airflow.utils.decorators.apply_defaults": f"{_OURS}.apply_defaults",
    "airflow.utils.file.TemporaryDirectory": "tempfile.TemporaryDirectory",
    "airflow.utils.helpers.chain": "airflow.sdk.chain",
    "airflow.utils.helpers.cross_downstream": "airflow.sdk.cross_downstream",
    "airflow.utils.operator_helpers.context_to_airflow_vars": (
        "airflow.sdk.execution_time.context.context_to_airflow_vars"
    ),
    "airflow.utils.timezone.is_localized": f"{_SDK}.is_localized",
    "airflow.utils.timezone.is_naive": f"{_SDK}.is_naive",
    "airflow.utils.timezone.make_aware": f"{_SDK}.make_aware",
}
"""A name that is gone from its module, and what stands in for it."""

ATTRIBUTES: dict[str, Mapping[str, object]] = {
    PATHS["DagRun"]: {
        "execution_date": property(lambda run: run.logical_date),
        "external_trigger": property(lambda run: run.run_type in ("manual", "operator_triggered")),
    },
    "airflow.sdk.definitions.dag:DAG": {
        "concurrency": property(lambda dag: dag.max_active_tasks),
        "schedule_interval": property(lambda dag: dag.schedule),
    },
    "airflow.sdk.execution_time.task_runner:RuntimeTaskInstance": {
        "duration": property(
            lambda ti: ti.end_date and (ti.end_date - ti.start_date).total_seconds()
        ),
        "execution_date": property(lambda ti: ti.get_template_context().get("logical_date")),
    },
    **{
        path: {
            "DUMMY": "always",
            "NONE_FAILED_OR_SKIPPED": "none_failed_min_one_success",
        }
        for path in (PATHS["TriggerRule"], "airflow.task.trigger_rule:TriggerRule")
    },
}
"""Attributes that a class has lost."""

DAG_ARGUMENTS = {
    "concurrency": "max_active_tasks",
    "default_view": None,
    "fail_stop": "fail_fast",
    "orientation": None,
    "schedule_interval": "schedule",
    "timetable": "schedule",
}
"""An old argument and its new name. `None` marks one that never changed what a DAG does."""

TASK_ARGUMENTS = {"provide_context": None, "task_concurrency": "max_active_tis_per_dag"}
"""The same for every operator, in `default_args` too."""

OPERATOR_ARGUMENTS: dict[str, dict[str, str | None]] = {
    f"{_STANDARD}.operators.datetime:BranchDateTimeOperator": {
        "use_task_execution_date": "use_task_logical_date"
    },
    f"{_STANDARD}.operators.trigger_dagrun:TriggerDagRunOperator": {
        "execution_date": "logical_date"
    },
    f"{_STANDARD}.operators.weekday:BranchDayOfWeekOperator": {
        "use_task_execution_day": "use_task_logical_date"
    },
    f"{_STANDARD}.sensors.weekday:DayOfWeekSensor": {
        "use_task_execution_day": "use_task_logical_date"
    },
}

TRIGGER_RULES = {"dummy": "always", "none_failed_or_skipped": "none_failed_min_one_success"}

CONTEXT_KEYS = frozenset(
    {
        "execution_date",
        "next_ds",
        "next_ds_nodash",
        "next_execution_date",
        "prev_ds",
        "prev_ds_nodash",
        "prev_execution_date",
        "prev_execution_date_success",
        "tomorrow_ds",
        "tomorrow_ds_nodash",
        "triggering_dataset_events",
        "yesterday_ds",
        "yesterday_ds_nodash",
    }
)
"""For templates, `get_current_context()` and the parameters of callables."""
