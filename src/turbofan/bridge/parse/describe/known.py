"""The arguments and timetables of Airflow's that Turbofan knows.

A newer Airflow accepts more, and whatever the scheduler would have to do for those would be left
undone in silence. So a DAG that uses one is refused. Add a name here once it takes effect, has no
bearing on the scheduler, or has a refusal of its own.
"""

import inspect
from collections.abc import Iterator
from functools import cache
from typing import Any

import attrs
from airflow.sdk import DAG, Asset, BaseOperator, TaskGroup

from turbofan.bridge import sdk
from turbofan.bridge.parse.describe.problems import Refused

ARGUMENTS: dict[type, str] = {
    DAG: """
        access_control allowed_run_types auto_register catchup dag_display_name dag_id
        dagrun_timeout deadline default_args description disable_bundle_versioning doc_md end_date
        fail_fast is_paused_upon_creation jinja_environment_kwargs max_active_runs max_active_tasks
        max_consecutive_failed_dag_runs on_failure_callback on_success_callback owner_links params
        render_template_as_native_obj rerun_with_latest_version schedule sla_miss_callback
        start_date tags task_group template_searchpath template_undefined user_defined_filters
        user_defined_macros
    """,
    TaskGroup: """
        add_suffix_on_collision dag default_args doc_md group_display_name group_id parent_group
        pool pool_slots prefix_group_id tooltip ui_color ui_fgcolor
    """,
    BaseOperator: """
        allow_nested_operators dag default_args depends_on_past do_xcom_push doc doc_json doc_md
        doc_rst doc_yaml email email_on_failure email_on_retry end_date execution_timeout executor
        executor_config ignore_first_depends_on_past inlets logger_name map_index_template
        max_active_tis_per_dag max_active_tis_per_dagrun max_retry_delay multiple_outputs
        on_execute_callback on_failure_callback on_retry_callback on_skipped_callback
        on_success_callback outlets owner params pool pool_slots post_execute pre_execute
        priority_weight queue render_template_as_native_obj resources retries retry_delay
        retry_exponential_backoff retry_policy run_as_user sla start_date task_display_name
        task_group task_id trigger_rule wait_for_downstream wait_for_past_depends_before_skipping
        weight_rule
    """,
    Asset: "access_control extra group name uri watchers",
}

TIMETABLES = {
    "AssetOrTimeSchedule": "assets timetable",
    "AssetTriggeredTimetable": "assets",
    "BaseTimetable": "",
    "ContinuousTimetable": "",
    "CronDataIntervalTimetable": "cron expression timezone",
    "CronPartitionTimetable": "cron key_format run_immediately run_offset timezone",
    "CronTriggerTimetable": "cron expression interval run_immediately timezone",
    "DeltaDataIntervalTimetable": "delta",
    "DeltaTriggerTimetable": "delta interval",
    "EventsTimetable": "description event_dates presorted restrict_to_events",
    "MultipleCronTriggerTimetable": "interval run_immediately timezone",
    "NullTimetable": "",
    "OnceTimetable": "",
    "PartitionedAssetTimetable": "assets default_partition_mapper partition_mapper_config",
    "PartitionedAtRuntime": "",
    "Timetable": "",
}
"""By name, since the SDK and Airflow's core each have a class for most of them."""

_TIMETABLE_MODULES = ("airflow.timetables.", "airflow.sdk.definitions.timetables.")
_REMEDY = "Do without it, or use a Turbofan made for this version of Airflow."


def refusals(dag: DAG) -> Iterator[Refused]:
    name = f"DAG {dag.dag_id!r}"
    yield from _of_object(name, dag, DAG)
    yield from _of_timetable(name, dag.timetable)
    for group_id, group in dag.task_group_dict.items():
        yield from _of_object(f"Task group {group_id!r}", group, TaskGroup)
    for task in dag.tasks:
        yield from _of_task(task)


def check_asset(asset: Any) -> None:
    for refusal in _of_object(f"Asset {asset.name!r}", asset, Asset):
        raise refusal


@cache
def new_arguments(kind: Any, known: str) -> dict[str, Any]:
    """Those that the installed Airflow has beyond the known ones, each with its default."""
    return {
        name: parameter.default
        for name, parameter in list(inspect.signature(kind.__init__).parameters.items())[1:]
        if name not in known.split()
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def _of_task(task: Any) -> Iterator[Refused]:
    for argument, default in new_arguments(BaseOperator, ARGUMENTS[BaseOperator]).items():
        given = task.partial_kwargs if task.is_mapped else sdk.init_arguments(task)
        if _differs(given.get(argument, default), default):
            yield _unknown(f"Task {task.task_id!r}", f"the argument {argument}", task.task_id)


def _of_object(name: str, made: Any, kind: type, known: str | None = None) -> Iterator[Refused]:
    for argument, default in new_arguments(kind, known or ARGUMENTS.get(kind, "")).items():
        if default is attrs.NOTHING:
            maker: Any = attrs.fields_dict(kind)[argument].default
            default = maker.factory(made) if maker.takes_self else maker.factory()
        if _differs(getattr(made, argument, default), default):
            yield _unknown(name, f"{kind.__name__}'s argument {argument}")


def _of_timetable(name: str, timetable: Any) -> Iterator[Refused]:
    """A team's own timetable counts as the nearest class of Airflow's that it is built on."""
    for kind in type(timetable).__mro__:
        is_part = kind.__name__.startswith("_") or kind.__name__.endswith("Mixin")
        if kind.__module__.startswith(_TIMETABLE_MODULES) and not is_part:
            if kind.__name__ in TIMETABLES:
                yield from _of_object(name, timetable, kind, TIMETABLES[kind.__name__])
            else:
                yield _unknown(name, f"the timetable {kind.__name__}")
            break
    if (inner := getattr(timetable, "timetable", None)) is not None:
        yield from _of_timetable(name, inner)


def _differs(value: Any, default: Any) -> bool:
    """Airflow turns many a `None` into an empty list or dict."""
    return bool(value != default and (value or default))


def _unknown(name: str, what: str, task_id: str | None = None) -> Refused:
    return Refused(f"{name} uses {what}, which Turbofan does not know. {_REMEDY}", task_id)
