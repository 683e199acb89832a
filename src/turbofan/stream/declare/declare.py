"""`.stream()` and `.stream_kwargs()`: what is refused, and the task that they add to a DAG."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from airflow.sdk import TriggerRule, XComArg
from airflow.sdk.bases.skipmixin import SkipMixin
from airflow.sdk.definitions.mappedoperator import ensure_xcomarg_return_value

from turbofan.bridge import sdk
from turbofan.bridge.patches import stream as patches
from turbofan.bridge.sdk import ResolveMixin, is_mappable
from turbofan.core.spec import DEFAULT_POOL
from turbofan.stream.arguments import substitute
from turbofan.stream.declare import groups
from turbofan.stream.declare.operator import StreamOperator
from turbofan.stream.inputs import producers
from turbofan.stream.inputs.sources import CrossProduct, KwargsList, Source
from turbofan.stream.plan import options
from turbofan.stream.plan.options import StreamOptions
from turbofan.stream.plan.pipeline import ItemArgument, Pipeline
from turbofan.stream.plan.recipe import Recipe
from turbofan.stream.storage import generators, heads

_EAGER_RULES = ("all_success", "none_failed", "none_failed_min_one_success")

# Items run these hooks and settle their own outputs. A callback is the task's.
_NOT_FOR_THE_TASK = {
    "pre_execute": None,
    "post_execute": None,
    "map_index_template": None,
    "multiple_outputs": False,
}


def stream(partial: Any, arguments: dict[str, Any]) -> Any:
    subject = _subject(partial)
    name = subject.task_id
    given = {option: arguments.pop(option) for option in options.NAMES if option in arguments}
    for option in [option for option in given if subject.takes(option)]:
        if option == "eager" and is_mappable(given[option]):  # a list is no value of the option
            arguments[option] = given.pop(option)
            continue
        raise TypeError(
            f"Stream {name!r}: {option!r} is both an option of stream() and an argument of the "
            f"task. Use stream_kwargs([{{{option!r}: ...}}, ...], {option}=...), which keeps the "
            "two apart."
        )
    if not arguments:
        raise TypeError(f"Stream {name!r} has no input. Give it one, as in stream(name=[1, 2, 3]).")
    subject.check_names(arguments)
    subject.check_not_fixed(arguments)
    for argument, value in arguments.items():
        if not is_mappable(value) or isinstance(value, bytes | bytearray):
            raise ValueError(
                f"Stream {name!r}: {argument} must be a list, a dict or a task's output, "
                f"not {type(value).__name__}. A value that all items share goes in partial()."
            )
    return _add(subject, CrossProduct(arguments), StreamOptions.parse(given, name))


def stream_kwargs(partial: Any, kwargs: Any, strict: bool, given: dict[str, Any]) -> Any:
    subject = _subject(partial)
    if not isinstance(kwargs, ResolveMixin):
        is_list = isinstance(kwargs, Sequence) and not isinstance(kwargs, str)
        if not is_list or not all(isinstance(each, Mapping | XComArg) for each in kwargs):
            raise TypeError(
                f"Stream {subject.task_id!r}: stream_kwargs() takes a list of dicts, or the output "
                "of a task that returns one."
            )
        names = {name: None for each in kwargs if isinstance(each, Mapping) for name in each}
        subject.check_names(names)
        if strict:
            subject.check_not_fixed(names)
    return _add(subject, KwargsList(kwargs, strict), StreamOptions.parse(given, subject.task_id))


class _Group:
    """A `@task_group`, with as much of a `Recipe` as the checks of the arguments need."""

    def __init__(self, factory: Any) -> None:
        self.factory = factory
        self.task_id = factory.tg_kwargs["group_id"]
        self.parameters = factory.function_signature.parameters

    def takes(self, name: str) -> bool:
        return name in self.parameters

    def check_names(self, arguments: Mapping[str, Any]) -> None:
        sdk.validate_argument_names(self.factory, "stream", dict(arguments))

    def check_not_fixed(self, arguments: Mapping[str, Any]) -> None:
        for name in arguments.keys() & self.factory.partial_kwargs.keys():
            raise TypeError(
                f"Stream {self.task_id!r} cannot take {name!r} for each item, since partial() "
                "already sets it. Give it in one place only."
            )

    def item_arguments(self, source: Source) -> dict[str, ItemArgument]:
        if isinstance(source, CrossProduct):
            return {name: ItemArgument(name, source.values) for name in source.arguments}
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in self.parameters.values()):
            raise TypeError(
                f"Stream {self.task_id!r}: stream_kwargs() must know the arguments of the "
                "group's function, so that cannot have * or **. Name them."
            )
        return {
            name: ItemArgument(name, source.values, parameter.default)
            for name, parameter in self.parameters.items()
            if name not in self.factory.partial_kwargs
        }


def _subject(partial: Any) -> Recipe | _Group:
    return _Group(partial) if hasattr(partial, "tg_kwargs") else Recipe.of(partial)


def _add(subject: Recipe | _Group, source: Source, chosen: StreamOptions) -> Any:
    patches.prepare()
    for value in source.values:
        if isinstance(value, XComArg):
            ensure_xcomarg_return_value(value)
            for producer, _ in value.iter_references():
                generators.store_yields(producer)
    if chosen.eager and not any(map(producers.stores_as_it_goes, producers.of(source))):
        chosen = replace(chosen, eager=False)  # all the items are stored at once

    def add_task(body: Recipe | Pipeline, settings: dict[str, Any]) -> StreamOperator:
        group = settings["task_group"]
        if chosen.shards > 1 and group and next(group.iter_mapped_task_groups(), None):
            raise ValueError(
                f"Stream {subject.task_id!r} cannot have shards inside a mapped task group, whose "
                "instances already have the map indexes. Remove shards, or move it out of the "
                "group."
            )
        task = StreamOperator(
            body=body, source=source, stream_options=chosen, **settings | _NOT_FOR_THE_TASK
        )
        XComArg.apply_upstream_relationship(task, source.values)
        if chosen.eager:
            _follow_input(task)
        return task

    if isinstance(subject, _Group):
        return _add_pipeline(subject, source, add_task)
    _refuse_operator(subject)
    task = add_task(subject, subject.settings)
    for name in subject.operator_class.template_fields:
        XComArg.apply_upstream_relationship(task, subject.arguments.get(name))
    if not patches.on_turbofan() and task.pool != DEFAULT_POOL:
        task.pool_slots *= chosen.concurrency  # stock Airflow cannot lend slots as they come free
    if subject.decorator is None:
        return task
    _describe_from(subject.decorator, task)
    return XComArg(task)


def _add_pipeline(
    group: _Group, source: Source, add_task: Callable[[Pipeline, dict[str, Any]], StreamOperator]
) -> Any:
    taken = groups.take_group(group.factory, group.item_arguments(source))
    task = add_task(taken.pipeline, taken.settings)
    pooled = [step for step in task.stream_steps.values() if step.pool != DEFAULT_POOL]
    if pooled and not patches.on_turbofan():  # where a task has one pool, for as long as it runs
        task.pool = pooled[0].pool
        slots = sum(step.pool_slots for step in pooled if step.pool == task.pool)
        task.pool_slots = slots * task.stream_options.concurrency
    return groups.put_in_place(taken, task)


def _follow_input(task: StreamOperator) -> None:
    producer, body = producers.followed(task.source), task.body
    others: list[Any] = task.source.values[1:]
    if isinstance(body, Recipe):
        others += body.arguments.values()
    else:
        for step in task.stream_steps.values():
            fields = [getattr(step, name, None) for name in step.template_fields]
            others.append(substitute(fields, lambda each: None if body.varies(each) else each))
    if not producers.stores_as_it_goes(producer):
        problem = (
            "its first argument must be the output of a generator or a stream, with at most "
            "map() and batch() applied to it. Put that first, or remove eager."
        )
    elif producer.get_closest_mapped_task_group() is not None:
        problem = f"its input {producer.task_id!r} is in a mapped task group. Remove eager."
    elif any(other is producer for other, _ in XComArg.iter_xcom_references(others)):
        problem = f"another argument needs all the results of {producer.task_id!r}. Remove eager."
    elif task.trigger_rule not in _EAGER_RULES:
        problem = (
            "it fails if its input does, so its trigger rule must be one of "
            f"{', '.join(_EAGER_RULES)}."
        )
    else:
        return heads.note_followed(producer)
    raise ValueError(f"Stream {task.task_id!r} cannot be eager: {problem}")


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
