"""Which of Airflow's settings act here, so that those that a team has set in vain can be named."""

import configparser
import importlib.util
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from turbofan.settings import AirflowConfig

_ACTING = {
    "api": "base_url expose_config fallback_page_limit maximum_page_limit",
    "api_auth": "jwt_expiration_time",
    "celery": "worker_concurrency",
    "core": """
        allow_double_dot_in_ids allowed_deserialization_classes
        allowed_deserialization_classes_regexp check_slas dag_discovery_safe_mode
        dag_ignore_file_syntax dag_run_conf_overrides_params dagbag_import_timeout
        dags_are_paused_at_creation dags_folder default_impersonation default_pool_task_slot_count
        default_task_execution_timeout default_task_retries default_task_retry_delay
        default_task_weight_rule default_timezone hide_sensitive_var_conn_fields hostname_callable
        killed_task_cleanup_time lazy_discover_providers lazy_load_plugins load_examples
        max_active_runs max_active_runs_per_dag max_active_tasks_per_dag
        max_consecutive_failed_dag_runs_per_dag max_map_length max_task_retry_delay
        max_templated_field_length might_contain_dag_callable parallelism plugins_folder
        rerun_with_latest_version sensitive_var_conn_names task_success_overtime test_connection
        xcom_backend
    """,
    "dag_processor": """
        dag_bundle_config_list dag_bundle_storage_path dag_file_processor_timeout
        min_file_process_interval parsing_processes refresh_interval
        stale_bundle_cleanup_age_threshold stale_bundle_cleanup_interval
        stale_bundle_cleanup_min_versions
    """,
    "database": "load_default_connections",
    "logging": """
        delete_local_logs encrypt_s3_logs google_key_path log_filename_template logging_level
        min_length_masked_secret namespace_levels remote_base_log_folder remote_log_conn_id
        remote_logging remote_task_handler_kwargs secret_mask_adapter
    """,
    "scheduler": """
        allowed_run_id_pattern catchup_by_default create_cron_data_intervals
        create_delta_data_intervals use_job_schedule
    """,
    "state_store": "clear_on_success default_retention_days max_value_storage_bytes",
    "triggerer": "blocked_main_thread_warning_threshold on_kill_timeout",
    "workers": """
        secrets_backend secrets_backend_kwargs state_store_backend
    """,
    # These configure only processes of Airflow's that never run here.
    **dict.fromkeys(
        (
            *("aws_batch_executor", "aws_ecs_executor", "aws_lambda_executor", "callbacks"),
            *("celery_kubernetes_executor", "cli"),
            *("celery_result_backend_transport_options", "connection_test", "edge"),
            *("execution_api", "fab", "keycloak_auth_manager", "kubernetes_executor"),
            *("local_kubernetes_executor", "profiling", "sdk", "webserver"),
        ),
        "",
    ),
}
"""For each section that acts only in part, the keys that do. Any other section is read by the
Task SDK, a provider or a team's own code, inside DAG files and tasks."""


def acts(section: str, key: str) -> bool:
    return section not in _ACTING or key in _ACTING[section].split()


def set_in_vain(config: AirflowConfig) -> list[tuple[str, str]]:
    """Those that do not act, unless they only repeat Airflow's default as generated files do."""
    idle = {name: value for name, value in config.given().items() if value and not acts(*name)}
    defaults = _defaults(config) if idle else {}
    return sorted(name for name in idle if idle[name].lower() != defaults.get(name, "").lower())


def _defaults(config: AirflowConfig) -> dict[tuple[str, str], str]:
    """With those that Airflow keeps for the providers of its Celery and Kubernetes executors."""
    kept = configparser.RawConfigParser()
    kept.read(_templates() / "provider_config_fallback_defaults.cfg")
    defaults = {(name, key): _text(kept[name][key], config) for name in kept for key in kept[name]}
    return defaults | {name: option.default for name, option in reference(config).items()}


class Option(NamedTuple):
    default: str
    is_sensitive: bool


def reference(config: AirflowConfig) -> dict[tuple[str, str], Option]:
    """Airflow's own settings, without those of its providers."""
    return {
        (section, key): Option(_text(option["default"], config), bool(option.get("sensitive")))
        for section, content in _sections().items()
        for key, option in content["options"].items()
    }


def _text(default: object, config: AirflowConfig) -> str:
    text = "" if default is None else str(default)
    return text.replace("{AIRFLOW_HOME}", str(config.home)).replace("%%", "%").strip()


@cache
def _sections() -> Any:
    return yaml.load((_templates() / "config.yml").read_bytes(), yaml.CSafeLoader)


def _templates() -> Path:
    package = importlib.util.find_spec("airflow")
    assert package and package.origin
    return Path(package.origin).with_name("config_templates")
