"""A DAG's tasks as specs."""

import inspect
import math
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, XComArg, serde
from airflow.sdk.bases.skipmixin import SkipMixin
from airflow.sdk.configuration import conf
from airflow.sdk.definitions.xcom_arg import ConcatXComArg, MapXComArg, PlainXComArg, ZipXComArg

from turbofan.bridge import links, sdk
from turbofan.bridge.parse.describe import assets, graph, listeners, markers, policies
from turbofan.bridge.parse.describe.problems import Refused
from turbofan.bridge.parse.describe.values import instant, module_name, plain, seconds, shown_schema
from turbofan.bridge.sdk import DictOfListsExpandInput, is_arg_set, redact
from turbofan.core.spec import (
    DEFAULT_POOL,
    Combined,
    Length,
    Output,
    StepSpec,
    StreamSpec,
    TaskSpec,
    TriggerSpec,
)

MAX_INT = 2**31 - 1
"""The largest priority or number of retries that the store holds."""


def describe_tasks(dag: DAG) -> Iterator[TaskSpec]:
    order = graph.topological_order(dag)
    priorities = _priorities(dag, order)
    setups = graph.setup_scopes(order, dag.task_dict)
    longest_delay_s = conf.getfloat("core", "max_task_retry_delay")
    hears_failure = listeners.wanted("on_task_instance_failed")
    hears_success = any(
        map(listeners.wanted, ("on_task_instance_success", "on_task_instance_skipped"))
    )
    for task_id in order:
        task: Any = dag.task_dict[task_id]
        instance = policies.placed(task, priorities[task_id])
        group = task.get_closest_mapped_task_group()
        max_delay_s = seconds(task.max_retry_delay)
        stream = getattr(task, "stream_options", None)
        steps = _steps(task, priorities[task_id]) if stream else ()
        pool = DEFAULT_POOL if steps else plain(instance.pool or DEFAULT_POOL)
        backoff = task.retry_exponential_backoff
        clears = markers.target(task)
        yield TaskSpec(
            task_id=task_id,
            upstream=tuple(sorted(task.upstream_task_ids)),
            trigger_rule=plain(task.rule_to_start if stream else task.trigger_rule),
            pool=pool,
            pool_slots=1 if steps else instance.pool_slots,
            further_pools={} if steps else _further_pools(task, pool),
            priority=_storable(instance.priority_weight),
            own_priority=_own_priority(task, priorities[task_id], instance.priority_weight),
            queue=plain(instance.queue or conf.get("operators", "default_queue")),
            max_active_tis_per_dag=_max_active_tis(task),
            max_active_tis_per_dagrun=task.max_active_tis_per_dagrun,
            retries=max(0, min(int(task.retries or 0), MAX_INT // 2)),
            retry_delay_s=seconds(task.retry_delay) or 0,
            retry_backoff=2.0 if backoff is True else float(backoff or 0),
            max_retry_delay_s=min(max_delay_s or math.inf, longest_delay_s),
            depends_on_past=bool(task.depends_on_past or task.wait_for_downstream),
            wait_for_downstream=bool(task.wait_for_downstream),
            ignore_first_depends_on_past=bool(task.ignore_first_depends_on_past),
            start_date=instant(task.start_date),
            end_date=instant(task.end_date),
            is_setup=bool(task.is_setup),
            is_teardown=bool(task.is_teardown),
            on_failure_fail_dagrun=_fails_run(task),
            setups=setups.get(task_id, ()),
            length=stream.shards if stream and stream.shards > 1 else _length(task, group),
            stream=stream
            and StreamSpec(stream.concurrency, steps, tuple(task.stream_inputs), task.eager_input),
            mapped_group=None if group is None else group.group_id,
            is_empty=_is_empty(task) and not (clears and clears.is_rendered),
            can_skip=task.inherits_from_skipmixin or issubclass(task.operator_class, SkipMixin),
            start_trigger=None if group is not None else _start_trigger(task),
            has_failure_hooks=hears_failure or _has_failure_hooks(task),
            has_success_hooks=hears_success
            or bool(task.on_success_callback or task.on_skipped_callback),
            clears=clears,
            reuse_process=not stream and _reuses_process(task),
            inlets=assets.listed(task.inlets or (), task_id),
            outlets=assets.listed(task.outlets or (), task_id),
            operator=task.operator_name,
            group=task.task_group.group_id if task.task_group else None,
            details=_details(task),
        )


def _steps(stream: Any, priority: int) -> tuple[StepSpec, ...]:
    """A pipeline's task instance holds no slots of its own, but for one of `default_pool`."""
    steps = []
    for name, task in stream.stream_steps.items():
        instance = policies.placed(task, priority)
        pool = plain(instance.pool or DEFAULT_POOL)
        pools = {pool: instance.pool_slots, **_further_pools(task, pool)}
        steps.append(StepSpec(name, pools, task.operator_name))
    return tuple(steps)


def _further_pools(task: Any, pool: str) -> dict[str, int]:
    pools = (task.executor_config or {}).get("turbofan", {}).get("pools", {})
    if pool in pools:
        raise Refused(
            f"Task {task.task_id!r} names its own pool {pool!r} among its further pools. "
            "Remove it there, and give its slots as pool_slots.",
            task.task_id,
        )
    return {plain(name): pools[name] for name in sorted(pools)}


def _weight_rule(task: Any) -> str:
    rule = task.weight_rule or "absolute"
    if isinstance(rule, str):
        return str(plain(rule))
    return f"{module_name(type(rule).__module__)}.{type(rule).__qualname__}"


def _storable(weight: int) -> int:
    return max(-MAX_INT, min(weight, MAX_INT))


def _own_priority(task: Any, by_rule: int, placed: int) -> int | None:
    """What a team's own strategy or mutation hook gives was chosen as a whole, and is no sum."""
    own = int(task.priority_weight)
    is_sum = _weight_rule(task) in ("downstream", "upstream") and placed == by_rule != own
    return _storable(own) if is_sum else None


def _priorities(dag: DAG, order: Sequence[str]) -> dict[str, int]:
    tasks = dag.task_dict
    rules = {task_id: _weight_rule(task) for task_id, task in tasks.items()}
    weights = {task_id: int(task.priority_weight) for task_id, task in tasks.items()}
    by_rule = {"absolute": weights}
    if "downstream" in rules.values():
        children = {task_id: task.downstream_task_ids for task_id, task in tasks.items()}
        by_rule["downstream"] = graph.total_weights(order[::-1], children, weights)
    if "upstream" in rules.values():
        parents = {task_id: task.upstream_task_ids for task_id, task in tasks.items()}
        by_rule["upstream"] = graph.total_weights(order, parents, weights)
    return {
        task_id: by_rule[rule][task_id]
        if rule in by_rule
        else policies.custom_weight(tasks[task_id])
        for task_id, rule in rules.items()
    }


def _length(task: Any, group: Any) -> Length | None:
    if task.is_mapped:
        expand_input = sdk.task_expand_input(task)
    elif group is not None:
        expand_input = sdk.group_expand_input(group)
    else:
        return None
    if not isinstance(expand_input, DictOfListsExpandInput):
        return _length_of(expand_input.value, task.task_id)
    parts = tuple(_length_of(value, task.task_id) for value in expand_input.value.values())
    known = [part for part in parts if isinstance(part, int)]
    if len(known) == len(parts):
        return math.prod(known)
    return parts[0] if len(parts) == 1 else Combined("product", parts)


def _length_of(value: Any, task_id: str) -> Length:
    match value:
        case PlainXComArg():
            return Output(value.operator.task_id)
        case MapXComArg():
            return _length_of(value.arg, task_id)
        case ConcatXComArg():
            return Combined("sum", tuple(_length_of(arg, task_id) for arg in value.args))
        case ZipXComArg():
            parts = tuple(_length_of(arg, task_id) for arg in value.args)
            return Combined("longest" if is_arg_set(value.fillvalue) else "shortest", parts)
    if hasattr(value, "size") and isinstance(value, XComArg):
        raise Refused(
            f"Task {task_id!r} is mapped over batch(), which only a stream can take. "
            "Use .stream() in place of .expand().",
            task_id,
        )
    if isinstance(value, XComArg) or not hasattr(value, "__len__"):
        raise Refused(
            f"Task {task_id!r} is mapped over a {type(value).__name__}, whose length cannot be "
            "known. Map over a list, a dict or a task's output.",
            task_id,
        )
    return len(value)


def _max_active_tis(task: Any) -> Any:
    """A mapped `@task` keeps its arguments as they were given, Airflow 2's names included."""
    given = task.partial_kwargs if task.is_mapped else {}
    return given.get("task_concurrency", task.max_active_tis_per_dag)


def _fails_run(task: Any) -> bool:
    given = task.partial_kwargs.get("on_failure_fail_dagrun") if task.is_mapped else False
    return bool(task.on_failure_fail_dagrun or given)


def _reuses_process(task: Any) -> bool:
    return bool((task.executor_config or {}).get("turbofan", {}).get("reuse_process"))


def _is_empty(task: Any) -> bool:
    does_more = task.on_execute_callback or task.on_success_callback or task.inlets or task.outlets
    return bool(task.inherits_from_empty_operator and not does_more)


def sends_email(task: Any) -> bool:
    return bool(task.email and (task.email_on_failure or task.email_on_retry))


def _has_failure_hooks(task: Any) -> bool:
    return bool(task.on_failure_callback or task.on_retry_callback or sends_email(task))


def _start_trigger(task: Any) -> TriggerSpec | None:
    """A mapped task's arguments are known only in its process, so it defers from there."""
    args = task.start_trigger_args
    if task.is_mapped or task.start_from_trigger is not True or args is None:
        return None
    limits = [limit for limit in (args.timeout, task.execution_timeout) if limit is not None]
    return TriggerSpec(
        classpath=args.trigger_cls,
        kwargs=serde.serialize(args.trigger_kwargs or {}),
        next_method=args.next_method or "",
        next_kwargs=serde.serialize(args.next_kwargs or {}),
        timeout_s=seconds(min(limits, default=None)),
        template_fields=tuple(sorted(set(task.template_fields) & set(args.trigger_kwargs or ()))),
    )


def _details(task: Any) -> dict[str, Any]:
    """Only what no other field of the spec has, and no argument of the operator's."""
    kind = task.operator_class
    own_params = {
        name: param.dump()
        for name in sorted(task.params, key=str)
        if (param := task.params.get_param(name)).source == "task"
    }
    link_keys = links.xcom_keys(task)
    details = {
        "task_display_name": task.task_display_name,
        "owner": task.owner,
        "execution_timeout": _time_delta(task.execution_timeout),
        "priority_weight": task.priority_weight,
        "weight_rule": _weight_rule(task),
        "ui_color": task.ui_color,
        "ui_fgcolor": task.ui_fgcolor,
        "template_fields": sorted(task.template_fields),
        "doc_md": task.doc_md and redact(inspect.cleandoc(task.doc_md)),
        "params": own_params and _without_secrets(own_params),
        "class_ref": {"module_path": module_name(kind.__module__), "class_name": task.task_type},
        "extra_links": sorted(link_keys),
        "extra_link_keys": link_keys,
    }
    return {name: plain(value) for name, value in details.items() if value not in (None, [], {})}


def _without_secrets(params: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {
        name: param
        | {
            "value": redact(plain(param["value"]), name),
            "description": redact(param["description"]),
            "schema": shown_schema(param["schema"]),
        }
        for name, param in params.items()
    }


def _time_delta(value: timedelta | None) -> dict[str, Any] | None:
    if value is None:
        return None
    parts = {"days": value.days, "seconds": value.seconds, "microseconds": value.microseconds}
    return {"__type": "TimeDelta", **parts}
