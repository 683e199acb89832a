"""The short way for a `@task` item: call the function, and build no operator unless it is used."""

import inspect
import time
from collections.abc import Callable
from typing import Any

from airflow.sdk.bases.decorator import is_async_callable
from airflow.sdk.bases.operator import get_merged_defaults
from lazy_object_proxy import Proxy

from turbofan.bridge import sdk
from turbofan.bridge.patches.airflow2.table import CONTEXT_KEYS
from turbofan.stream.arguments import substitute
from turbofan.stream.copies import fresh
from turbofan.stream.item.as_operator import Operators
from turbofan.stream.item.context import item_context
from turbofan.stream.item.item import Item


class Function:
    def __init__(self, operators: Operators, function: Callable[..., Any]) -> None:
        self._operators = operators
        self._function = function
        self.is_async = is_async_callable(function)
        timeout = operators.task.item_timeout
        self._timeout_s = timeout.total_seconds() if timeout else None
        self._fixed = substitute(operators.fixed["op_kwargs"], lambda resolved: resolved.value)
        self._parameters = inspect.signature(function).parameters
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in self._parameters.values())
        self._takes_context = self._takes_any or any(
            name in operators.context or name == "templates_dict" for name in self._parameters
        )

    @classmethod
    def of(cls, operators: Operators) -> "Function | None":
        """`None` if the operator would do more for this stream's items than call the function."""
        task, fixed = operators.task, operators.fixed
        recipe = task.recipe
        function = recipe.function
        if function is None:
            return None
        own_defaults = recipe.settings.get("default_args")
        defaults, _ = get_merged_defaults(task.dag, task.task_group, None, own_defaults)
        settings = defaults | recipe.settings | fixed
        is_plain = (
            recipe.operator_class is sdk.PythonDecoratedOperator
            and not inspect.isgeneratorfunction(function)
            and not inspect.isasyncgenfunction(function)
            and not (defaults.keys() | CONTEXT_KEYS) & inspect.signature(function).parameters.keys()
            and not any(map(settings.get, _NEED_AN_OPERATOR))
            and not operators.templates.may_change(substitute(fixed["op_kwargs"], lambda _: None))
        )
        return cls(operators, function) if is_plain else None

    def can_run(self, item: Item) -> bool:
        operators = self._operators
        for name, value in item.arguments.items():
            if name not in self._parameters and not self._takes_any:
                return False  # the operator has the right error for it
            if name not in operators.inputs.verbatim and operators.templates.may_change(value):
                return False
        return True

    def call(self, item: Item) -> Any:
        arguments = fresh(self._fixed | item.arguments)
        if self._timeout_s is not None:
            item.deadline = time.monotonic() + self._timeout_s
        if not self._takes_context:
            item.make_context = lambda: self._context(item, arguments)
            return self._function(**arguments)
        context = self._context(item, arguments)
        item.contexts = [context]
        wanted = context if self._takes_any else self._parameters.keys() & context.keys()
        return self._function(**{name: context[name] for name in wanted})

    def _context(self, item: Item, arguments: dict[str, Any]) -> dict[str, Any]:
        operators = self._operators
        context = item_context(operators.context, item, operators.fixed_digest)
        context["task"] = Proxy(lambda: self._operator(item, arguments))
        context.update(arguments, templates_dict=None)  # as `PythonOperator` does
        return context

    def _operator(self, item: Item, arguments: dict[str, Any]) -> Any:
        operator: Any = self._operators.build(item)[0]
        operator.op_kwargs = arguments
        return operator


_NEED_AN_OPERATOR = ("op_args", "templates_dict", "templates_exts", "pre_execute", "post_execute")
