"""Which of Airflow's settings act here, so that those that a team has set in vain can be named."""

import ast
import configparser
import importlib.metadata
import importlib.util
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from turbofan.settings import AirflowConfig

Name = tuple[str, str]
"""A section and a key."""

_GENERATED = (("api", "secret_key"), ("api_auth", "jwt_secret"), ("core", "fernet_key"))
"""Each new file gets random ones. They guard Airflow's own database and logins."""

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


def changed(config: AirflowConfig, names: Iterable[Name]) -> list[Name]:
    """Those of these that have a value, and not the one that Airflow writes into a new file."""
    left = {name for name in names if config.get(*name)}
    left -= {name for name in _GENERATED if not config.is_in_environment(*name)}
    for read_defaults in (_own_defaults, _providers_defaults):
        defaults = read_defaults(config) if left else {}
        left = {
            name for name in left if config.get(*name).lower() != defaults.get(name, "").lower()
        }
    return sorted(left)


def _own_defaults(config: AirflowConfig) -> dict[Name, str]:
    """With those that Airflow keeps for the providers of its Celery and Kubernetes executors."""
    kept = configparser.RawConfigParser()
    kept.read(_templates() / "provider_config_fallback_defaults.cfg")
    defaults = {(name, key): _text(kept[name][key], config) for name in kept for key in kept[name]}
    return defaults | {name: option.default for name, option in reference(config).items()}


def _providers_defaults(config: AirflowConfig) -> dict[Name, str]:
    """Read as text, since importing a provider imports Airflow. Each returns one literal."""
    defaults: dict[Name, str] = {}
    for entry in importlib.metadata.entry_points(group="apache_airflow_provider"):
        assert entry.dist
        file = Path(str(entry.dist.locate_file(f"{entry.module.replace('.', '/')}.py")))
        with suppress(OSError, SyntaxError, ValueError):
            info = ast.literal_eval(file.read_text("utf-8").partition("    return ")[2])
            options = _options(info.get("config", {}), config)
            defaults |= {name: option.default for name, option in options.items()}
    return defaults


class Option(NamedTuple):
    default: str
    is_sensitive: bool


def reference(config: AirflowConfig) -> dict[Name, Option]:
    """Airflow's own settings, without those of its providers."""
    return _options(_sections(), config)


def _options(sections: Any, config: AirflowConfig) -> dict[Name, Option]:
    return {
        (section, key): Option(
            _text(option["default"], config, is_template=option.get("is_template", False)),
            bool(option.get("sensitive")),
        )
        for section, content in sections.items()
        for key, option in content["options"].items()
    }


def _text(default: object, config: AirflowConfig, *, is_template: bool = False) -> str:
    text = "" if default is None else str(default)
    if not is_template:
        text = text.replace("{{", "{").replace("}}", "}")
    return text.replace("{AIRFLOW_HOME}", str(config.home)).replace("%%", "%").strip()


@cache
def _sections() -> Any:
    return yaml.load((_templates() / "config.yml").read_bytes(), yaml.CSafeLoader)


def _templates() -> Path:
    package = importlib.util.find_spec("airflow")
    assert package and package.origin
    return Path(package.origin).with_name("config_templates")
