"""`.stream()` and `.stream_kwargs()`: what is refused, and the task that they add to a DAG."""

from collections.abc import Mapping, Sequence
from typing import Any

from airflow.sdk import TriggerRule, XComArg
from airflow.sdk.bases.skipmixin import SkipMixin
from airflow.sdk.definitions.mappedoperator import ensure_xcomarg_return_value

from turbofan.bridge import sdk
from turbofan.bridge.patches import stream as patches
from turbofan.bridge.sdk import ResolveMixin, is_mappable
from turbofan.core.spec import DEFAULT_POOL
from turbofan.stream.declare.operator import StreamOperator
from turbofan.stream.inputs.sources import CrossProduct, KwargsList
from turbofan.stream.plan import options
from turbofan.stream.plan.options import StreamOptions
from turbofan.stream.plan.recipe import Recipe
from turbofan.stream.storage import generators

# Items run these hooks and settle their own outputs. A callback is the task's.
_NOT_FOR_THE_TASK = {
    "pre_execute": None,
    "post_execute": None,
    "map_index_template": None,
    "multiple_outputs": False,
}


def stream(partial: Any, arguments: dict[str, Any]) -> Any:
    recipe = Recipe.of(partial)
    given = {name: arguments.pop(name) for name in options.NAMES if name in arguments}
    for name in given:
        if recipe.takes(name):
            raise TypeError(
                f"Stream {recipe.task_id!r}: {name!r} is both an option of stream() and an "
                f"argument of the task. Use stream_kwargs([{{{name!r}: ...}}, ...], {name}=...), "
                "which keeps the two apart."
            )
    if not arguments:
        raise TypeError(
            f"Stream {recipe.task_id!r} has no input. Give it one, as in stream(name=[1, 2, 3])."
        )
    recipe.check_names(arguments)
    recipe.check_not_fixed(arguments)
    for name, value in arguments.items():
        if not is_mappable(value) or isinstance(value, bytes | bytearray):
            raise ValueError(
                f"Stream {recipe.task_id!r}: {name} must be a list, a dict or a task's output, "
                f"not {type(value).__name__}. A value that all items share goes in partial()."
            )
    return _add_task(recipe, CrossProduct(arguments), StreamOptions.parse(given, recipe.task_id))


def stream_kwargs(partial: Any, kwargs: Any, strict: bool, given: dict[str, Any]) -> Any:
    recipe = Recipe.of(partial)
    if not isinstance(kwargs, ResolveMixin):
        is_list = isinstance(kwargs, Sequence) and not isinstance(kwargs, str)
        if not is_list or not all(isinstance(each, Mapping | XComArg) for each in kwargs):
            raise TypeError(
                f"Stream {recipe.task_id!r}: stream_kwargs() takes a list of dicts, or the output "
                "of a task that returns one."
            )
        names = {name: None for each in kwargs if isinstance(each, Mapping) for name in each}
        recipe.check_names(names)
        if strict:
            recipe.check_not_fixed(names)
    return _add_task(recipe, KwargsList(kwargs, strict), StreamOptions.parse(given, recipe.task_id))


def _add_task(recipe: Recipe, source: CrossProduct | KwargsList, chosen: StreamOptions) -> Any:
    patches.prepare()
    _refuse_operator(recipe)
    group = recipe.settings["task_group"]
    if chosen.shards > 1 and group and next(group.iter_mapped_task_groups(), None):
        raise ValueError(
            f"Stream {recipe.task_id!r} cannot have shards inside a mapped task group, whose "
            "instances already have the map indexes. Remove shards, or move it out of the group."
        )

    for value in source.values:
        if isinstance(value, XComArg):
            ensure_xcomarg_return_value(value)
            for producer, _ in value.iter_references():
                generators.store_yields(producer)

    task = StreamOperator(
        recipe=recipe, source=source, stream_options=chosen, **recipe.settings | _NOT_FOR_THE_TASK
    )
    XComArg.apply_upstream_relationship(task, source.values)
    for name in recipe.operator_class.template_fields:
        XComArg.apply_upstream_relationship(task, recipe.arguments.get(name))
    if not patches.on_turbofan() and task.pool != DEFAULT_POOL:
        task.pool_slots *= chosen.concurrency  # stock Airflow cannot lend slots as they come free
    if recipe.decorator is None:
        return task
    _describe_from(recipe.decorator, task)
    return XComArg(task)


def _refuse_operator(recipe: Recipe) -> None:
    operator_class = recipe.operator_class
    if any(base.__name__ == "HITLOperator" for base in operator_class.__mro__):
        reason = "it waits for a person's answer, and a task instance can have only one"
    elif issubclass(operator_class, SkipMixin) or sdk.can_skip_downstream(operator_class):
        reason = "it decides which tasks run next, and one item cannot decide that for all"
    else:
        return
    raise TypeError(
        f"Task {recipe.task_id!r} ({operator_class.__name__}) cannot be streamed: {reason}. "
        "Use expand(), or put it after the stream."
    )


def _describe_from(decorator: Any, task: StreamOperator) -> None:
    task.is_setup = decorator.is_setup
    task.returns_dag_result = decorator.returns_dag_result
    if decorator.is_teardown:
        task.is_teardown = True
        task.trigger_rule = TriggerRule.ALL_DONE_SETUP_SUCCESS
        task.on_failure_fail_dagrun = decorator.on_failure_fail_dagrun
    task.doc_md = task.doc_md or decorator.function.__doc__
