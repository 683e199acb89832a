"""The Airflow 2 spellings that Turbofan accepts beyond Airflow 3's, and those that are gone."""

from collections.abc import Mapping

from turbofan.bridge.sdk import PATHS

_STANDARD = "airflow.providers.standard"
_SQL = "airflow.providers.common.sql"
_KUBERNETES = "airflow.providers.cncf.kubernetes"
_AWS = "airflow.providers.amazon.aws"
_GOOGLE = "airflow.providers.google.cloud"
_SDK = "turbofan.bridge.sdk"
_OURS = "turbofan.bridge.patches.airflow2.names"

MODULES = {
    "airflow.contrib.hooks.aws_hook": f"{_AWS}.hooks.base_aws",
    "airflow.contrib.hooks.bigquery_hook": f"{_GOOGLE}.hooks.bigquery",
    "airflow.contrib.hooks.fs_hook": f"{_STANDARD}.hooks.filesystem",
    "airflow.contrib.hooks.ftp_hook": "airflow.providers.ftp.hooks.ftp",
    "airflow.contrib.hooks.gcs_hook": f"{_GOOGLE}.hooks.gcs",
    "airflow.contrib.hooks.redis_hook": "airflow.providers.redis.hooks.redis",
    "airflow.contrib.hooks.sftp_hook": "airflow.providers.sftp.hooks.sftp",
    "airflow.contrib.hooks.snowflake_hook": "airflow.providers.snowflake.hooks.snowflake",
    "airflow.contrib.hooks.ssh_hook": "airflow.providers.ssh.hooks.ssh",
    "airflow.contrib.kubernetes.secret": f"{_KUBERNETES}.secret",
    "airflow.contrib.operators.bigquery_check_operator": f"{_GOOGLE}.operators.bigquery",
    "airflow.contrib.operators.bigquery_operator": f"{_GOOGLE}.operators.bigquery",
    "airflow.contrib.operators.bigquery_to_gcs": f"{_GOOGLE}.transfers.bigquery_to_gcs",
    "airflow.contrib.operators.databricks_operator": (
        "airflow.providers.databricks.operators.databricks"
    ),
    "airflow.contrib.operators.emr_add_steps_operator": f"{_AWS}.operators.emr",
    "airflow.contrib.operators.emr_create_job_flow_operator": f"{_AWS}.operators.emr",
    "airflow.contrib.operators.emr_terminate_job_flow_operator": f"{_AWS}.operators.emr",
    "airflow.contrib.operators.gcs_to_bq": f"{_GOOGLE}.transfers.gcs_to_bigquery",
    "airflow.contrib.operators.gcs_to_gcs": f"{_GOOGLE}.transfers.gcs_to_gcs",
    "airflow.contrib.operators.kubernetes_pod_operator": f"{_KUBERNETES}.operators.pod",
    "airflow.contrib.operators.sftp_operator": "airflow.providers.sftp.operators.sftp",
    "airflow.contrib.operators.slack_webhook_operator": (
        "airflow.providers.slack.operators.slack_webhook"
    ),
    "airflow.contrib.operators.spark_submit_operator": (
        "airflow.providers.apache.spark.operators.spark_submit"
    ),
    "airflow.contrib.operators.ssh_operator": "airflow.providers.ssh.operators.ssh",
    "airflow.contrib.sensors.bash_sensor": f"{_STANDARD}.sensors.bash",
    "airflow.contrib.sensors.emr_step_sensor": f"{_AWS}.sensors.emr",
    "airflow.contrib.sensors.file_sensor": f"{_STANDARD}.sensors.filesystem",
    "airflow.contrib.sensors.python_sensor": f"{_STANDARD}.sensors.python",
    "airflow.contrib.sensors.sftp_sensor": "airflow.providers.sftp.sensors.sftp",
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
    "airflow.models.baseoperatorlink": "airflow.sdk.bases.operatorlink",
    "airflow.operators.bash_operator": f"{_STANDARD}.operators.bash",
    "airflow.operators.branch_operator": f"{_STANDARD}.operators.branch",
    "airflow.operators.dagrun_operator": f"{_STANDARD}.operators.trigger_dagrun",
    "airflow.operators.docker_operator": "airflow.providers.docker.operators.docker",
    "airflow.operators.dummy": f"{_STANDARD}.operators.empty",
    "airflow.operators.dummy_operator": f"{_STANDARD}.operators.empty",
    "airflow.operators.email_operator": "airflow.providers.smtp.operators.smtp",
    "airflow.operators.http_operator": "airflow.providers.http.operators.http",
    "airflow.operators.latest_only_operator": f"{_STANDARD}.operators.latest_only",
    "airflow.operators.mysql_operator": "airflow.providers.mysql.operators.mysql",
    "airflow.operators.postgres_operator": "airflow.providers.postgres.operators.postgres",
    "airflow.operators.python_operator": f"{_STANDARD}.operators.python",
    "airflow.operators.slack_operator": "airflow.providers.slack.operators.slack",
    "airflow.operators.sql": f"{_SQL}.operators.sql",
    "airflow.operators.sqlite_operator": "airflow.providers.sqlite.operators.sqlite",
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
    f"{_AWS}.operators.emr_add_steps": f"{_AWS}.operators.emr",
    f"{_AWS}.operators.emr_create_job_flow": f"{_AWS}.operators.emr",
    f"{_AWS}.operators.emr_terminate_job_flow": f"{_AWS}.operators.emr",
    f"{_AWS}.operators.s3_bucket": f"{_AWS}.operators.s3",
    f"{_AWS}.operators.s3_copy_object": f"{_AWS}.operators.s3",
    f"{_AWS}.operators.s3_delete_objects": f"{_AWS}.operators.s3",
    f"{_AWS}.operators.s3_list": f"{_AWS}.operators.s3",
    f"{_AWS}.operators.sagemaker_endpoint": f"{_AWS}.operators.sagemaker",
    f"{_AWS}.operators.sagemaker_training": f"{_AWS}.operators.sagemaker",
    f"{_AWS}.sensors.emr_step": f"{_AWS}.sensors.emr",
    f"{_AWS}.sensors.s3_key": f"{_AWS}.sensors.s3",
    f"{_KUBERNETES}.operators.kubernetes_pod": f"{_KUBERNETES}.operators.pod",
}
"""A module that is gone, and the one that has its contents."""

NAMES = {
    "airflow.contrib.hooks.aws_hook.AwsHook": f"{_AWS}.hooks.base_aws.AwsBaseHook",
    "airflow.contrib.hooks.gcs_hook.GoogleCloudStorageHook": f"{_GOOGLE}.hooks.gcs.GCSHook",
    "airflow.contrib.operators.bigquery_operator.BigQueryOperator": (
        f"{_GOOGLE}.operators.bigquery.BigQueryExecuteQueryOperator"
    ),
    "airflow.contrib.operators.bigquery_to_gcs.BigQueryToCloudStorageOperator": (
        f"{_GOOGLE}.transfers.bigquery_to_gcs.BigQueryToGCSOperator"
    ),
    "airflow.contrib.operators.gcs_to_bq.GoogleCloudStorageToBigQueryOperator": (
        f"{_GOOGLE}.transfers.gcs_to_bigquery.GCSToBigQueryOperator"
    ),
    "airflow.contrib.operators.gcs_to_gcs.GoogleCloudStorageToGoogleCloudStorageOperator": (
        f"{_GOOGLE}.transfers.gcs_to_gcs.GCSToGCSOperator"
    ),
    f"{_AWS}.operators.athena.AWSAthenaOperator": f"{_AWS}.operators.athena.AthenaOperator",
    "airflow.utils.apply_defaults": f"{_OURS}.apply_defaults",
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
    },
    "airflow.sdk.definitions.dag:DAG": {
        "concurrency": property(lambda dag: dag.max_active_tasks),
        "full_filepath": property(lambda dag: dag.fileloc),
        "is_subdag": False,
        "parent_dag": None,
        "subdags": (),
        "schedule_interval": property(lambda dag: dag.schedule),
    },
    "airflow.sdk.execution_time.task_runner:RuntimeTaskInstance": {
        "duration": property(
            lambda ti: ti.end_date and (ti.end_date - ti.start_date).total_seconds()
        ),
        "execution_date": property(lambda ti: ti.get_template_context().get("logical_date")),
        "operator": property(lambda ti: ti.task.task_type),
        "pool": property(lambda ti: ti.task.pool),
    },
    "airflow.sdk.definitions.connection:Connection": {
        "get_extra": lambda connection: connection.extra,
        "get_password": lambda connection: connection.password,
    },
    "airflow.utils.types:DagRunType": {"DATASET_TRIGGERED": "dataset_triggered"},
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

DAG_BAG_ARGUMENTS = {
    "include_examples": None,
    "read_dags_from_db": None,
    "store_serialized_dags": None,
}
DAG_BAG_POSITIONS = ("include_examples", "safe_mode", "read_dags_from_db")
"""The parameters that follow the folder."""

TASK_ARGUMENTS = {"provide_context": None, "task_concurrency": "max_active_tis_per_dag"}
"""The same for every operator, in `default_args` too."""

GOOGLE_CONNECTIONS: dict[str, str | None] = {
    "bigquery_conn_id": "gcp_conn_id",
    "google_cloud_storage_conn_id": "gcp_conn_id",
}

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
    f"{_STANDARD}.sensors.external_task:ExternalTaskMarker": {"execution_date": "logical_date"},
    f"{_GOOGLE}.transfers.gcs_to_bigquery:GCSToBigQueryOperator": GOOGLE_CONNECTIONS,
    f"{_GOOGLE}.transfers.gcs_to_gcs:GCSToGCSOperator": GOOGLE_CONNECTIONS,
    f"{_GOOGLE}.transfers.bigquery_to_gcs:BigQueryToGCSOperator": GOOGLE_CONNECTIONS,
    f"{_STANDARD}.sensors.weekday:DayOfWeekSensor": {
        "use_task_execution_day": "use_task_logical_date"
    },
}

BIGQUERY_MODULE = f"{_GOOGLE}.operators.bigquery"
"""Its operators, which differ from release to release, all get `GOOGLE_CONNECTIONS`."""

DOCKER_OPERATOR = "airflow.providers.docker.operators.docker:DockerOperator"
DOCKER_AUTO_REMOVE = {True: "success", False: "never"}
"""It was a flag, and now takes a word. The operator's `volumes=` has become `mounts=`."""

POD_OPERATOR = f"{_KUBERNETES}.operators.pod:KubernetesPodOperator"
POD_RESOURCES = {
    "limit_cpu": ("limits", "cpu"),
    "limit_ephemeral_storage": ("limits", "ephemeral-storage"),
    "limit_gpu": ("limits", "nvidia.com/gpu"),
    "limit_memory": ("limits", "memory"),
    "request_cpu": ("requests", "cpu"),
    "request_ephemeral_storage": ("requests", "ephemeral-storage"),
    "request_memory": ("requests", "memory"),
}
"""The keys of the pod operator's `resources=`, and their places in `container_resources=`."""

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

LAST_RELEASES = {
    "amazon==4.1.0": r"(AwsBatch|AwsGlue|ECS|EKS|EMR|SQS)\w+|S3(KeySize|Prefix)Sensor",
    "amazon==7.4.1": (
        r"(AwsLambdaInvokeFunction|Ecs|RedshiftSQL)Operator|operators\.(aws_lambda|redshift_sql)"
        r"|AthenaOperator\(max_tries|RedshiftDataOperator\(await_result"
    ),
    "amazon==8.29.0": (
        r"Emr\w+\((max_tries|waiter_countdown|waiter_check_interval_seconds)|BatchOperator\(overrides"
        r"|GCSToS3Operator\((bucket|delimiter)|EksPodOperator\(is_delete_operator_pod"
    ),
    "google==10.26.0": (
        r"BigQuery(ExecuteQuery|PatchDataset|)Operator|(BigQuery|GCS)\w+AsyncSensor"
        r"|DataflowCreate(Java|Python)JobOperator|DataprocSubmit\w+JobOperator"
        r"|CloudComposerEnvironmentSensor|operators\.analytics|\w+\(delegate_to"
    ),
    "google==11.0.0": r"operators\.datapipeline",
    "google==12.0.0": r"AutoMLBatchPredictOperator|DataflowStartSqlJobOperator",
    "google==14.1.0": r"DataprocScaleClusterOperator|MLEngine(?!CreateModel)\w+Operator",
    "google==15.1.0": r"GKEStartPodOperator\((is_delete_operator_pod|regional)",
    "google==16.1.0": r"BigQueryCreate(Empty|External)TableOperator|operators\.life_sciences",
    "google==18.1.0": r"operators\.(automl|mlengine)",
    "google==20.0.0": r"operators\.datacatalog",
    "jdbc==4.5.3": r"jdbc\.operators",
    "microsoft-mssql==3.9.2": r"mssql\.operators",
    "mysql==5.7.4": r"mysql\.operators",
    "oracle==3.12.1": r"OracleOperator",
    "postgres==5.14.0": r"postgres\.operators",
    "slack==8.9.2": r"SqlToSlackOperator|SlackAPIFileOperator\(channel",
    "snowflake==5.8.1": r"SnowflakeOperator",
    "sqlite==3.9.1": r"sqlite\.operators",
    "trino==5.9.0": r"trino\.operators",
}
"""The last release of a provider that has a class, a module, or an argument as `Class(name`."""

_WRITES = "To change a state, raise an exception in the task, or use the REST API."
_IN_TESTS = (
    "Outside tests, use TriggerDagRunOperator, `turbofan tasks clear`, `turbofan backfill` or the "
    "REST API."
)
_INTERNAL = "Use the task context, the Task SDK or the REST API."

GONE_ATTRIBUTES = {
    "dag": {
        _IN_TESTS: "clear create_dagrun run",
        _WRITES: "set_dag_runs_state set_task_group_state set_task_instance_state",
        "Count what dag.get_task_instances() gives.": (
            "concurrency_reached get_concurrency_reached get_num_task_instances "
            "get_task_instances_before"
        ),
        "Use dag.partial_subset().": "sub_dag",
        "Use dag.relative_fileloc.": "filepath",
        _INTERNAL: (
            "allow_future_exec_dates default_view get_default_view get_next_data_interval "
            "get_tree_view handle_callback next_dagrun_after_date pickle pickle_id sync_to_db "
            "tree_view"
        ),
    },
    "dag_run": {
        _WRITES: "schedule_tis set_state update_state verify_integrity",
        "Use the context's dag.": "dag dag_model get_dag",
        "Use the context's triggering_dataset_events.": "consumed_dataset_events",
        "Use DagRun.find().": "find get_latest_runs get_previous_scheduled_dagrun get_run",
        _INTERNAL: "creating_job_id dag_hash last_scheduling_decision log_template_id",
    },
    "task_instance": {
        _IN_TESTS: "dry_run run",
        _WRITES: "error handle_failure set_duration set_state",
        "Use XCom.delete().": "clear_xcom_data",
        "Use ti.log_url, or `turbofan tasks logs`.": "log_filepath",
        "Compare ti.try_number with ti.max_tries.": "is_eligible_to_retry",
        "Read it from the task, which dag.get_task() gives.": (
            "executor executor_config run_as_user"
        ),
        "Use the context's test_mode.": "test_mode",
        _INTERNAL: (
            "are_dependencies_met are_dependents_done command_as_list dag_model email_alert "
            "external_executor_id get_failed_dep_statuses get_rendered_template_fields "
            "is_premature job_id next_kwargs next_method next_retry_datetime queued_by_job_id "
            "ready_for_retry refresh_from_task rendered_task_instance_fields trigger_id "
            "trigger_timeout unixname"
        ),
    },
    "queried_instance": {
        "Only a task's own ti has it here.": "get_template_context render_templates xcom_push",
    },
    "DagRun": {"Use DagRun.find().": "active_runs_of_dags find_duplicate get_latest_runs get_run"},
    "XCom": {"Use XCom.delete().": "clear"},
}
"""What Airflow 2 had on these objects and nothing stands in for, by the remedy."""
