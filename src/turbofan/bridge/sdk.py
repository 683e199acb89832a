"""Every private name of Airflow's that Turbofan relies on, and nothing else.

A name is private if it, or a module on its path, starts with an underscore. Airflow may move such
a name in any release, so no other module spells one. `tests/bridge/test_sdk.py` enforces that, and
fails by name when one of them has moved.

Each key of `PATHS` can be imported from here. It is looked up only when it is asked for, since
stock Airflow loads this module too, and must not import more because of it.
"""

import importlib
import sys
from typing import Any

_SHARED = "airflow.sdk._shared"
_MODELS = "airflow.sdk.api.datamodels._generated"
_DEFINITIONS = "airflow.sdk.definitions"
_INTERNAL = "airflow.sdk.definitions._internal"
_EXECUTION = "airflow.sdk.execution_time"
_RUNNER = "airflow.sdk.execution_time.task_runner"
_STANDARD = "airflow.providers.standard"

PATHS = {
    # Declaring DAGs
    "DagContext": f"{_INTERNAL}.contextmanager:DagContext",
    "DependencyMixin": f"{_INTERNAL}.mixins:DependencyMixin",
    "LoggingMixin": f"{_INTERNAL}.logging_mixin:LoggingMixin",
    "NOTSET": f"{_INTERNAL}.types:NOTSET",
    "ResolveMixin": f"{_INTERNAL}.mixins:ResolveMixin",
    "TaskDecorator": "airflow.sdk.bases.decorator:_TaskDecorator",
    "TaskGroupContext": f"{_INTERNAL}.contextmanager:TaskGroupContext",
    "is_arg_set": f"{_INTERNAL}.types:is_arg_set",
    "parsing_context": f"{_INTERNAL}.dag_parsing_context:_airflow_parsing_context_manager",
    "previous_cron_time": "airflow.timetables._cron:CronMixin._get_prev",
    "remove_task_decorator": f"{_INTERNAL}.decorators:remove_task_decorator",
    # Mapping
    "ConcatResult": f"{_DEFINITIONS}.xcom_arg:_ConcatResult",
    "DictOfListsExpandInput": f"{_INTERNAL}.expandinput:DictOfListsExpandInput",
    "ListOfDictsExpandInput": f"{_INTERNAL}.expandinput:ListOfDictsExpandInput",
    "MapResult": f"{_DEFINITIONS}.xcom_arg:_MapResult",
    "ZipResult": f"{_DEFINITIONS}.xcom_arg:_ZipResult",
    "is_mappable": f"{_INTERNAL}.expandinput:is_mappable",
    # The models of the execution API
    "DagRun": f"{_MODELS}:DagRun",
    "DagRunState": f"{_MODELS}:DagRunState",
    "DagRunType": f"{_MODELS}:DagRunType",
    "TIRunContext": f"{_MODELS}:TIRunContext",
    "TaskInstance": f"{_MODELS}:TaskInstance",
    "TaskInstanceState": f"{_MODELS}:TaskInstanceState",
    "TriggerRule": f"{_MODELS}:TriggerRule",
    # The task runner
    "context_stack": f"{_INTERNAL}.contextmanager:_CURRENT_CONTEXT",
    "default_email_backend": f"{_RUNNER}:_DEFAULT_EMAIL_BACKEND",
    "execute_task": f"{_RUNNER}:_execute_task",
    "get_worker_state_store_backend": f"{_RUNNER}:_get_worker_state_store_backend",
    "handle_current_task_failed": f"{_RUNNER}:_handle_current_task_failed",
    "handle_handler_failure": f"{_RUNNER}:_handle_handler_failure",
    "handle_trigger_dag_run": f"{_RUNNER}:_handle_trigger_dag_run",
    "imported_context_stack": f"{_EXECUTION}.context:_CURRENT_CONTEXT",
    "make_task_span": f"{_RUNNER}:_make_task_span",
    "prepare_task": f"{_RUNNER}:_prepare",
    "push_xcom_if_needed": f"{_RUNNER}:_push_xcom_if_needed",
    "register_allowed_classes": f"{_RUNNER}:_register_deserialization_allowed_classes",
    "run_execute_callable": f"{_RUNNER}:_run_execute_callable",
    "run_task_callbacks": f"{_RUNNER}:_run_task_state_change_callbacks",
    "run_task_and_map_outcome": f"{_RUNNER}:_run_task_and_map_outcome",
    "send_error_email": f"{_RUNNER}:_send_error_email_notification",
    "set_skipped": "airflow.sdk.bases.skipmixin:SkipMixin._set_state_to_skipped",
    "xcom_push": f"{_RUNNER}:_xcom_push",
    "xcom_push_to_store": f"{_RUNNER}:_xcom_push_to_db",
    # The supervisor's protocol
    "RequestFrame": f"{_EXECUTION}.comms:_RequestFrame",
    "ResponseFrame": f"{_EXECUTION}.comms:_ResponseFrame",
    "new_encoder": f"{_EXECUTION}.comms:_new_encoder",
    # Values
    "is_allowed_class": "airflow.sdk.serde:_match",
    "show_template_field": f"{_RUNNER}:_serialize_template_field",
    "matches_allowed_glob": "airflow.sdk.serde:_match_glob",
    "allowed_expressions": "airflow.sdk.serde:_get_regexp_patterns",
    "registered_classes": "airflow.sdk.serde:_extra_allowed",
    # Secrets
    "get_connection": f"{_EXECUTION}.context:_get_connection",
    "get_variable": f"{_EXECUTION}.context:_get_variable",
    "build_connection_uri": f"{_DEFINITIONS}.connection:Connection._build_uri",
    "masker_redact": f"{_SHARED}.secrets_masker:SecretsMasker.redact",
    "redact": f"{_SHARED}.secrets_masker:redact",
    "redact_jwt": f"{_SHARED}.logging.structlog:redact_jwt",
    "secrets_backend_cache": "airflow.sdk.configuration:_secrets_backend_cache",
    "secrets_masker": f"{_SHARED}.secrets_masker:_secrets_masker",
    # Plugins, modules and metrics
    "NoStatsLogger": f"{_SHARED}.observability.metrics.base_stats_logger:NoStatsLogger",
    "accepts_context": f"{_SHARED}.module_loading:accepts_context",
    "Stats": f"{_SHARED}.observability.metrics.stats:Stats",
    "after_listener_call": f"{_SHARED}.listeners.listener:_after_hookcall",
    "entry_points_with_dist": f"{_SHARED}.module_loading:entry_points_with_dist",
    "get_plugins": "airflow.sdk.plugins_manager:_get_plugins",
    "get_stats_backend": f"{_SHARED}.observability.metrics.stats:_get_backend",
    "import_string": f"{_SHARED}.module_loading:import_string",
    "initialize_stats": f"{_SHARED}.observability.metrics.stats:initialize",
    "normalize_stat_name": f"{_SHARED}.observability.metrics.stats:normalize_name_for_stats",
    "stats_timer": f"{_SHARED}.observability.metrics.stats:timer",
    "override_span_ids": "airflow._shared.observability.traces:override_ids",
    # Time zones
    "is_localized": f"{_SHARED}.timezones.timezone:is_localized",
    "is_naive": f"{_SHARED}.timezones.timezone:is_naive",
    "make_aware": f"{_SHARED}.timezones.timezone:make_aware",
    # The standard provider
    "BasePythonVirtualenvOperator": f"{_STANDARD}.operators.python:_BasePythonVirtualenvOperator",
    "PythonDecoratedOperator": f"{_STANDARD}.decorators.python:_PythonDecoratedOperator",
}
"""Our name for each, and where Airflow has it, as `module:attribute`."""

LINEAGE_EVENTS_PATH = (
    "airflow.providers.openlineage.utils.utils:_get_eagerly_loaded_dagrun_consumed_asset_events"
)
"""In a provider that may not be installed. Only the slow tests of lineage see it move."""
WITHOUT_DATABASE_VARIABLE = "_AIRFLOW__REEXECUTED_PROCESS"
"""In the environment, keeps Airflow from setting up a database engine."""
SUPERVISOR_SOCKET_VARIABLE = "__AIRFLOW_SUPERVISOR_FD"
"""In the environment, tells a new interpreter which descriptor leads to its supervisor."""
PARSING_CONTEXT_PREFIX = "_AIRFLOW_PARSING_CONTEXT_"
"""Starts the environment variables that `get_parsing_context()` reads."""
FROM_MAPPED_ARGUMENT = "_airflow_from_mapped"
"""Tells a new operator that it stands for a task that is in its DAG already."""
RUN_CONTEXT_ARGUMENT = "_ti_context_from_server"
"""Gives a new task instance what the server said about its run."""
LOG_LEVEL_ARGUMENT = "__level_override"
"""Gives a new logger a level of its own."""
EVENTS_SUMMARY_FIELD = "_summary"
"""In an encoded `EventsTimetable`."""


def __getattr__(name: str) -> Any:
    if name not in PATHS:
        raise AttributeError(f"{name!r} is not in {__name__}.PATHS.")
    return getattr(*locate(PATHS[name]))


def locate(path: str) -> tuple[Any, str]:
    """The object that holds the attribute at this `module:attribute` path, and its name there."""
    module, _, attributes = path.partition(":")
    *parents, name = attributes.split(".")
    owner = importlib.import_module(module)
    for parent in parents:
        owner = getattr(owner, parent)
    return owner, name


def forget_entry_points() -> None:
    """Have Airflow look for plugins and providers again. Its core and its SDK each keep a list."""
    for package in ("airflow._shared", _SHARED):
        if module := sys.modules.get(f"{package}.module_loading"):
            module._get_grouped_entry_points.cache_clear()
    for module_name, name in (
        ("airflow.providers_manager", "ProvidersManager"),
        ("airflow.sdk.providers_manager_runtime", "ProvidersManagerTaskRuntime"),
    ):
        if module := sys.modules.get(module_name):
            manager = getattr(module, name)
            manager._instance, manager._initialized = None, False


# The private attributes of Airflow's objects.


def run_context(ti: Any) -> Any:
    """What the server said about the run as the task instance started."""
    return ti._ti_context_from_server


def servers_secrets_backend(conf: Any, connection_class: type) -> Any:
    """A new instance of `[secrets] backend`, if that is set."""
    backend = conf._get_custom_secret_backend(worker_mode=False)
    return backend and giving_connections(backend, connection_class)


def giving_connections(backend: Any, connection_class: type) -> Any:
    """The secrets backend, which from now on makes its Connections of this class."""
    backend._set_connection_class(connection_class)
    return backend


def init_arguments(operator: Any) -> Any:
    return operator._BaseOperator__init_kwargs


def reads_json(variable_accessor: Any) -> bool:
    """Whether it is `var.json`, and not `var.value`."""
    return bool(variable_accessor._deserialize_json)


def execute_hooks(operator: Any) -> tuple[Any, Any]:
    """What was given as `pre_execute=` and as `post_execute=`."""
    return operator._pre_execute_hook, operator._post_execute_hook


def is_stored_path(backend: Any, value: Any) -> bool:
    """Whether the object storage backend takes this for the path of one of its files."""
    try:
        return backend._get_full_path(value) is not None
    except (TypeError, ValueError):
        return False


def wrap_git_fetch(bundle: Any, wrapper: Any) -> None:
    """`wrapper` takes the git bundle's method that fetches into its bare clone."""
    bundle._fetch_bare_repo = wrapper(bundle._fetch_bare_repo)


def can_skip_downstream(operator_class: Any) -> bool:
    return bool(operator_class._can_skip_downstream)


def renders_native(operator: Any) -> bool:
    return bool(operator._should_render_native(operator.dag))


def render_fields(operator: Any, fields: Any, context: Any, jinja: Any, seen: set[int]) -> None:
    """Render the fields in place, but not the objects whose ids are in `seen`."""
    operator._do_render_template_fields(operator, fields, context, jinja, seen)


def task_expand_input(task: Any) -> Any:
    return task._get_specified_expand_input()


def group_expand_input(group: Any) -> Any:
    return group._expand_input


def mark_expanded(partial: Any) -> None:
    """Keep the result of `partial()` from warning that it was never mapped."""
    partial._expand_called = True


def validate_argument_names(decorator: Any, method: str, arguments: dict[str, Any]) -> None:
    decorator._validate_arg_names(method, arguments)


def source_and_reader(sequence: Any) -> tuple[Any, Any]:
    """The `XComArg` that a `LazyXComSequence` stands for, and the task instance that reads it."""
    return sequence._xcom_arg, sequence._ti


def times_around(timetable: Any, moment: Any) -> tuple[Any, Any] | None:
    """The times before and after this one, for a timetable that can step from time to time."""
    if not hasattr(timetable, "_get_prev"):
        return None
    return timetable._get_prev(moment), timetable._get_next(moment)


def can_evaluate(reference: Any) -> bool:
    return not isinstance(reference, type) and hasattr(reference, "_evaluate_with")


def evaluate_reference(reference: Any, **arguments: Any) -> Any:
    """The time that a custom deadline reference stands for."""
    return reference._evaluate_with(**arguments)
