"""The short way for a `@task`: call the function, and build no operator unless it is used."""

import inspect
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from airflow.sdk.bases.decorator import is_async_callable
from airflow.sdk.bases.operator import get_merged_defaults
from airflow.sdk.definitions.xcom_arg import PlainXComArg
from airflow.sdk.exceptions import XComNotFound
from lazy_object_proxy import Proxy

from turbofan.bridge import sdk
from turbofan.bridge.patches.airflow2.table import CONTEXT_KEYS
from turbofan.stream.arguments import Resolved, substitute
from turbofan.stream.copies import SCALARS, fresh
from turbofan.stream.item.context import NOTHING, call_context, item_argument, step_xcom
from turbofan.stream.item.item import RETURN_KEY, Item, StepCall
from turbofan.stream.item.makers import FromRecipe, FromStep, Maker
from turbofan.stream.plan.pipeline import ItemArgument

_NEED_AN_OPERATOR = ("templates_dict", "templates_exts", "pre_execute", "post_execute")


class Function(ABC):
    def __init__(self, maker: Maker, function: Callable[..., Any], positional: int = 0) -> None:
        self._maker = maker
        self._function = function
        self.is_async = is_async_callable(function)
        self._timeout_s = maker.timeout.total_seconds() if maker.timeout else None
        self._parameters = inspect.signature(function).parameters
        self._positional = set(list(self._parameters)[:positional])
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in self._parameters.values())
        self._takes_context = self._takes_any or any(
            name in maker.scope.context or name == "templates_dict" for name in self._parameters
        )

    def can_run(self, item: Item) -> bool:
        return True

    def call(self, call: StepCall) -> Any:
        args, kwargs = self._arguments(call.item)
        if self._timeout_s is not None:
            call.deadline = time.monotonic() + self._timeout_s
        if not self._takes_context:
            call.make_context = lambda: self._context(call, args, kwargs)
            return self._function(*args, **kwargs)
        context = self._context(call, args, kwargs)
        call.contexts = [context]
        wanted = context if self._takes_any else self._parameters.keys() & context.keys()
        return self._function(*args, **{n: context[n] for n in wanted if n not in self._positional})

    @abstractmethod
    def _arguments(self, item: Item) -> tuple[Sequence[Any], dict[str, Any]]: ...

    def _context(
        self, call: StepCall, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        def operator() -> Any:
            made: Any = self._maker.build(call)[0]
            made.op_args, made.op_kwargs = args, kwargs
            return made

        context = call_context(self._maker.scope, call)
        context["task"] = Proxy(operator)
        context.update(kwargs, templates_dict=None)  # as `PythonOperator` does
        return context


def function_of(maker: Maker) -> Function | None:
    """`None` if the operator would do more for the step's calls than call the function."""
    if isinstance(maker, FromRecipe):
        return _OfRecipe.of(maker)
    assert isinstance(maker, FromStep)
    return _OfStep.of(maker)


def _is_plain(maker: Maker, kind: type, function: Any, arguments: Any) -> bool:
    return (
        function is not None
        and kind is sdk.PythonDecoratedOperator
        and not inspect.isgeneratorfunction(function)
        and not inspect.isasyncgenfunction(function)
        and not CONTEXT_KEYS & inspect.signature(function).parameters.keys()
        and not maker.templates.may_change(substitute(arguments, lambda _: None))
    )


class _OfRecipe(Function):
    def __init__(self, maker: FromRecipe, function: Callable[..., Any]) -> None:
        super().__init__(maker, function)
        self._verbatim, self._templates = maker.verbatim, maker.templates
        self._fixed = substitute(maker.fixed["op_kwargs"], lambda resolved: resolved.value)

    @classmethod
    def of(cls, maker: FromRecipe) -> Function | None:
        task, recipe, function = maker.task, maker.recipe, maker.recipe.function
        kind, arguments = recipe.operator_class, maker.fixed.get("op_kwargs")
        if function is None or not _is_plain(maker, kind, function, arguments):
            return None
        own_defaults = recipe.settings.get("default_args")
        defaults, _ = get_merged_defaults(task.dag, task.task_group, None, own_defaults)
        settings = defaults | recipe.settings | maker.fixed
        takes_defaults = defaults.keys() & inspect.signature(function).parameters.keys()
        needs_more = takes_defaults or any(map(settings.get, ("op_args", *_NEED_AN_OPERATOR)))
        return None if needs_more else cls(maker, function)

    def can_run(self, item: Item) -> bool:
        for name, value in item.arguments.items():
            if name not in self._parameters and not self._takes_any:
                return False  # the operator has the right error for it
            if name not in self._verbatim and self._templates.may_change(value):
                return False
        return True

    def _arguments(self, item: Item) -> tuple[Sequence[Any], dict[str, Any]]:
        arguments = self._fixed | item.arguments
        for value in arguments.values():
            if type(value) not in SCALARS:
                return (), fresh(arguments)
        return (), arguments


class _OfStep(Function):
    def __init__(self, maker: FromStep, function: Callable[..., Any]) -> None:
        super().__init__(maker, function, len(maker.fixed["op_args"]))
        self._numbers, self._pipeline = maker.scope.numbers, maker.pipeline
        self._args = [self._getter(value) for value in maker.fixed["op_args"]]
        self._kwargs = {n: self._getter(value) for n, value in maker.fixed["op_kwargs"].items()}

    @classmethod
    def of(cls, maker: FromStep) -> Function | None:
        task = maker.task
        function = vars(task).get("python_callable")
        arguments = [maker.fixed.get("op_args"), maker.fixed.get("op_kwargs")]
        if function is None or not _is_plain(maker, type(task), function, arguments):
            return None
        kinds: set[type] = set()
        substitute(arguments, lambda each: kinds.add(type(each)))
        settings = sdk.init_arguments(task)
        needs_more = any(sdk.execute_hooks(task)) or any(map(settings.get, _NEED_AN_OPERATOR))
        is_direct = kinds <= {Resolved, ItemArgument, PlainXComArg}
        return cls(maker, function) if is_direct and not needs_more else None

    def _arguments(self, item: Item) -> tuple[Sequence[Any], dict[str, Any]]:
        kwargs = {name: get(item) for name, get in self._kwargs.items()} if self._kwargs else {}
        return [get(item) for get in self._args], kwargs

    def _getter(self, value: Any) -> Callable[[Item], Any]:
        if isinstance(value, ItemArgument):
            return lambda item: item_argument(item, value)
        if isinstance(value, Resolved):
            return lambda item: fresh(value.value)
        if not isinstance(value, PlainXComArg):
            return lambda item: substitute(fresh(value), lambda each: self._getter(each)(item))
        source, key = value.operator, value.key
        step, pipeline = self._numbers[source.task_id], self._pipeline
        may_lack = key == RETURN_KEY or getattr(source, "multiple_outputs", False)

        def output(item: Item) -> Any:
            found = step_xcom(item, pipeline, step, key)
            if found is NOTHING and not may_lack:
                raise XComNotFound(source.dag_id, source.task_id, key)
            return None if found is NOTHING else found

        return output
