"""Turns a `@task_group` into the steps of a pipeline.

The group's function runs once, as for `.expand()`, and adds its tasks to the DAG. They are then
taken out again, and one task takes the group's place and its dependencies.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, NoReturn

from airflow.sdk import BaseOperator, TaskGroup, XComArg
from airflow.sdk.bases.skipmixin import SkipMixin
from airflow.sdk.definitions.xcom_arg import PlainXComArg

from turbofan.bridge import sdk
from turbofan.bridge.patches.callback_failures import listed
from turbofan.bridge.sdk import DagContext
from turbofan.core.spec import DEFAULT_POOL
from turbofan.stream.item.item import RETURN_KEY
from turbofan.stream.plan.pipeline import ItemArgument, Pipeline, Step

_OF_THE_PROCESS = (
    *("queue", "run_as_user", "executor", "start_date", "end_date"),
    *("depends_on_past", "wait_for_downstream", "ignore_first_depends_on_past"),
)
"""The steps run in one task instance, so they must agree on these."""
_GATHERED = (
    *("on_execute_callback", "on_success_callback", "on_failure_callback"),
    *("on_retry_callback", "on_skipped_callback", "inlets", "outlets"),
)


@dataclass(frozen=True)
class Taken:
    """A group that has been taken out of its DAG."""

    group: TaskGroup
    pipeline: Pipeline
    returned: Any
    settings: dict[str, Any]
    """The arguments of the task that replaces it."""
    after: set[str]
    """The tasks that came after its steps."""


def take_group(factory: Any, arguments: dict[str, ItemArgument]) -> Taken:
    dag = factory.tg_kwargs.get("dag") or DagContext.get_current()
    before = dag.task_group.get_task_group_dict() if dag else {}
    returned = factory(**factory.partial_kwargs, **arguments)
    groups = dag.task_group.get_task_group_dict()
    group = next(groups[name] for name in groups if name not in before)
    operators: dict[str, Any] = {task.task_id: task for task in group.iter_tasks()}
    who = f"Task group {group.group_id!r} cannot be streamed"
    if not operators:
        raise ValueError(f"{who}: it has no task.")
    for operator in operators.values():
        if problem := _problem(operator, operators, groups.keys() - before.keys()):
            raise TypeError(f"{who}: task {operator.task_id!r} {problem}")

    steps = _steps(group, operators, who)
    outputs = _outputs(returned, steps, who)
    pipeline = Pipeline(steps, outputs, arguments, frozenset(factory.partial_kwargs))
    settings = _settings(group, steps, who) | {"do_xcom_push": RETURN_KEY in outputs}
    after = {name for each in operators.values() for name in each.downstream_task_ids}
    _take_out(group, operators)
    return Taken(group, pipeline, returned, settings, after - operators.keys())


def put_in_place(taken: Taken, task: BaseOperator) -> Any:
    """Give the task the group's dependencies. Returns what stands for the function's value."""
    dag, pipeline = task.dag, taken.pipeline
    before = {name for step in pipeline.steps for name in step.outside_parents}
    task.set_upstream([dag.task_dict[name] for name in sorted(before)])
    task.set_downstream([dag.task_dict[name] for name in sorted(taken.after)])
    keys = {
        (pipeline.steps[n].operator.task_id, of): key for key, (n, of) in pipeline.outputs.items()
    }

    def replace(value: Any) -> Any:
        if isinstance(value, PlainXComArg) and (value.operator.task_id, value.key) in keys:
            return XComArg(task, keys[value.operator.task_id, value.key])
        if isinstance(value, BaseOperator) and (value.task_id, RETURN_KEY) in keys:
            key = keys[value.task_id, RETURN_KEY]
            return task if key == RETURN_KEY else XComArg(task, key)
        return task if isinstance(value, TaskGroup) else value

    return _walk(taken.returned, replace)


def retry_settings(steps: Iterable[Step]) -> dict[str, Any]:
    """One item may use up the retries of every step, each in a try of its own."""
    retried = [step.operator for step in steps if step.operator.retries]
    delays = {"retry_delay": max(each.retry_delay for each in retried)} if retried else {}
    return {"retries": sum(each.retries or 0 for each in retried), **delays}


def _problem(operator: Any, operators: Mapping[str, Any], inner: Collection[str]) -> str | None:
    if operator.is_mapped or hasattr(operator, "stream_options"):
        return "is mapped or streamed itself. Let it loop over its values, or stream it afterwards."
    group = operator.get_closest_mapped_task_group()
    if group is not None and group.group_id in inner:
        return "is in a mapped group inside it. Let it loop over its values."
    if operator.is_setup or operator.is_teardown:
        return "is a setup or a teardown. Move it out of the group, or give it a trigger rule."
    if any(base.__name__ == "HITLOperator" for base in type(operator).__mro__):
        return "waits for a person's answer, and a task instance can have only one. Use expand()."
    after = operator.downstream_task_ids
    if _can_skip(operator) and not (after and after <= operators.keys()):
        return (
            "decides which tasks run next, and one item cannot decide that for all. The tasks "
            "after it must be in the group."
        )
    return None


def _can_skip(operator: BaseOperator) -> bool:
    return isinstance(operator, SkipMixin) or sdk.can_skip_downstream(type(operator))


def _steps(group: TaskGroup, operators: Mapping[str, Any], who: str) -> tuple[Step, ...]:
    inside = {n: sorted(op.upstream_task_ids & operators.keys()) for n, op in operators.items()}
    try:
        order = list(TopologicalSorter(inside).static_order())
    except CycleError as error:
        raise ValueError(f"{who}: it has a cycle, {' >> '.join(error.args[1])}.") from None
    return tuple(
        Step(
            task_id.removeprefix(group.child_id("")),
            operators[task_id],
            tuple(order.index(parent) for parent in inside[task_id]),
            tuple(sorted(operators[task_id].upstream_task_ids - operators.keys())),
            not operators[task_id].downstream_task_ids <= operators.keys(),
            _can_skip(operators[task_id]),
        )
        for task_id in order
    )


def _outputs(returned: Any, steps: tuple[Step, ...], who: str) -> dict[str, tuple[int, str]]:
    numbers = {step.operator.task_id: number for number, step in enumerate(steps)}
    found: dict[tuple[int, str], None] = {}

    def note(value: Any) -> None:
        if isinstance(value, BaseOperator):
            value = value.output
        if isinstance(value, PlainXComArg):
            if value.operator.task_id in numbers:
                found[numbers[value.operator.task_id], value.key] = None
        elif isinstance(value, XComArg):
            raise TypeError(
                f"{who}: its function returns {value!r}. Return a task's own output, and call "
                "map() or the like on the result of stream()."
            )

    _walk(returned, note)
    for step, _ in found:
        if steps[step].can_skip:
            raise TypeError(
                f"{who}: it returns task {steps[step].name!r}, which decides which tasks run "
                "next. One item cannot decide that for all, so return a task after it."
            )
    if len(found) == 1:
        return {RETURN_KEY: next(iter(found))}
    return {steps[n].name + f".{key}" * (key != RETURN_KEY): (n, key) for n, key in found}


def _walk(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _walk(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple):
        parts = [_walk(each, change) for each in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    return change(value)


def _settings(group: TaskGroup, steps: tuple[Step, ...], who: str) -> dict[str, Any]:
    operators = [step.operator for step in steps]

    def agreed(name: str, values: list[Any]) -> Any:
        for step, value in zip(steps, values, strict=True):
            if value != values[0]:
                raise ValueError(
                    f"{who}: its tasks share a process, but {steps[0].name!r} has "
                    f"{name}={values[0]!r} and {step.name!r} has {value!r}. Give them the same."
                )
        return values[0]

    settings = {n: agreed(n, [getattr(each, n) for each in operators]) for n in _OF_THE_PROCESS}
    configs = [{**(each.executor_config or {}), "turbofan": None} for each in operators]
    config = {k: v for k, v in agreed("executor_config", configs).items() if k != "turbofan"}
    for name in _GATHERED:
        values = [value for each in operators for value in listed(getattr(each, name))]
        settings[name] = [value for at, value in enumerate(values) if value not in values[:at]]
    for name in ("max_active_tis_per_dag", "max_active_tis_per_dagrun"):
        # Only then does the step's own limit on its calls hold for all of them.
        limits = [limit for each in operators if (limit := getattr(each, name)) is not None]
        settings[name] = min([1, *limits]) if limits else None
    mailing = next((each for each in operators if each.email), operators[0])
    first_rules = {step.operator.trigger_rule for step in steps if not step.parents}
    parent = group.parent_group
    return (
        settings
        | retry_settings(steps)
        | {
            "task_id": str(group.group_id).removeprefix(parent.child_id("") if parent else ""),
            "dag": group.dag,
            "task_group": parent,
            "task_display_name": group.group_display_name or None,
            "doc_md": group.doc_md,
            "trigger_rule": first_rules.pop() if len(first_rules) == 1 else "all_success",
            "priority_weight": max(each.priority_weight for each in operators),
            "executor_config": config,
            "pool": DEFAULT_POOL,
            "pool_slots": 1,
            "execution_timeout": None,
            "retry_policy": None,
            "retry_exponential_backoff": 0,
            **{name: getattr(mailing, name) for name in ("email_on_failure", "email_on_retry")},
            **({"email": mailing.email} if mailing.email else {}),
        }
    )


def _take_out(group: TaskGroup, operators: Mapping[str, Any]) -> None:
    dag, group_id = group.dag, group.group_id
    groups = group.get_task_group_dict()
    assert group.parent_group and group_id
    del group.parent_group.children[group_id]
    joins = (
        name
        for each in groups.values()
        for name in (each.upstream_join_id, each.downstream_join_id)
    )
    dag.task_group.used_group_ids.difference_update(operators, groups, joins)
    for task_id in operators:
        del dag.task_dict[task_id]
    for other in (*dag.task_dict.values(), *dag.task_group.get_task_group_dict().values()):
        other.upstream_task_ids.difference_update(operators)
        other.downstream_task_ids.difference_update(operators)
        if isinstance(other, TaskGroup):
            other.upstream_group_ids.difference_update(groups)
            other.downstream_group_ids.difference_update(groups)
    for operator in operators.values():
        operator.task_group = None
        operator.downstream_task_ids.intersection_update(operators)
        refuse = _refusing_links(operator.task_id, group_id)
        vars(operator).update(update_relative=refuse, set_upstream=refuse, set_downstream=refuse)


def _refusing_links(task_id: str, group_id: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"Task {task_id!r} is a step of the stream {group_id!r}, so no task outside can use "
            "it. Return it from the group's function, and use what stream() returns."
        )

    return refuse
