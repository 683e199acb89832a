"""What `partial()` said: the operator that each item gets, and its fixed arguments."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from airflow.sdk import BaseOperator
from airflow.sdk.bases.decorator import get_unique_task_id
from airflow.sdk.definitions.mappedoperator import OperatorPartial, validate_mapping_kwargs

from turbofan.bridge import sdk
from turbofan.bridge.sdk import DagContext, TaskGroupContext

SETTING_NAMES = frozenset(inspect.signature(BaseOperator.__init__).parameters)


@dataclass(frozen=True)
class Recipe:
    operator_class: type[BaseOperator]
    settings: dict[str, Any]
    """The arguments that every operator takes, such as `pool` and `retries`."""
    arguments: dict[str, Any]
    """Those of this operator class. A function's are under `op_kwargs`."""
    multiple_outputs: bool
    decorator: Any = field(default=None, repr=False)
    """The `@task` object, if there is one."""

    @classmethod
    def of(cls, partial: Any) -> "Recipe":
        """From the result of `Operator.partial()`, or from a `@task`."""
        if isinstance(partial, OperatorPartial):
            sdk.mark_expanded(partial)
            given, decorator = {**partial.kwargs, "params": partial.params}, None
            if group := given["task_group"]:
                given["task_id"] = given["task_id"].removeprefix(group.child_id(""))
        else:
            given, decorator = {"op_args": [], "op_kwargs": {}, **partial.kwargs}, partial
            dag = given["dag"] = given.get("dag") or DagContext.get_current()
            group = given.get("task_group") or TaskGroupContext.get_current(dag)
            given["task_group"] = group
            given["task_id"] = get_unique_task_id(given["task_id"], dag, group)
            given.setdefault("multiple_outputs", partial.multiple_outputs)
            given.pop("on_failure_fail_dagrun", None)
        return cls(
            partial.operator_class,
            {name: value for name, value in given.items() if name in SETTING_NAMES},
            {name: value for name, value in given.items() if name not in SETTING_NAMES},
            bool(given.get("multiple_outputs")),
            decorator,
        )

    def __deepcopy__(self, memo: object) -> "Recipe":
        return self

    @property
    def task_id(self) -> str:
        """Without the prefix of its group."""
        return str(self.settings["task_id"])

    @property
    def function(self) -> Callable[..., Any] | None:
        return self.decorator.function if self.decorator else None

    def takes(self, name: str) -> bool:
        """Whether the operator or function has an argument of exactly this name."""
        if self.decorator:
            return name in self.decorator.function_signature.parameters
        try:
            self.check_names({name: None})
        except TypeError:
            return False
        return True

    def check_names(self, arguments: Mapping[str, Any]) -> None:
        method: Any = "stream"
        if self.decorator:
            sdk.validate_argument_names(self.decorator, method, dict(arguments))
        else:
            validate_mapping_kwargs(self.operator_class, method, dict(arguments))

    def check_not_fixed(self, arguments: Mapping[str, Any]) -> None:
        fixed = self.arguments["op_kwargs"] if self.decorator else self.arguments
        for name in arguments:
            is_setting = not self.decorator and name != "params" and name in self.settings
            if name in fixed or is_setting:
                raise TypeError(
                    f"Stream {self.task_id!r} cannot take {name!r} for each item, since partial() "
                    "or its defaults already set it. Give it in one place only."
                )
