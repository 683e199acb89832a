"""The tasks of a streamed task group, which each item goes through as *steps*."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from airflow.sdk import BaseOperator, XComArg


class ItemArgument(XComArg):
    """What the group's function is given for an argument that differs from item to item."""

    def __init__(self, name: str, values: list[Any], default: Any = Parameter.empty) -> None:
        self.name = name
        self.default = default
        self._values = values

    def __repr__(self) -> str:
        return f"ItemArgument({self.name!r})"

    def __str__(self) -> str:
        """A template, so that it can stand in an f-string as a task's output can."""
        return f"{{{{ task_instance.item_argument({self.name!r}) }}}}"

    def iter_references(self) -> Iterator[Any]:
        return XComArg.iter_xcom_references(self._values)

    def resolve(self, context: Mapping[str, Any]) -> Any:
        return context["ti"].item_argument(self.name)


@dataclass(frozen=True)
class Step:
    name: str
    """Its task id, without that of the group."""
    operator: BaseOperator
    """As the group's function made it. It is in no DAG, and each item runs a copy."""
    parents: tuple[int, ...]
    outside_parents: tuple[str, ...]
    """The tasks before it that are not steps."""
    has_outside_children: bool
    can_skip: bool


@dataclass(frozen=True)
class Pipeline:
    steps: tuple[Step, ...]
    """In topological order. A step's number is its place here."""
    outputs: dict[str, tuple[int, str]]
    """For each XCom key of the stream, the step and the key of that step which it stands for."""
    arguments: dict[str, ItemArgument]
    fixed_names: frozenset[str]
    """The arguments that `partial()` gave."""

    def __deepcopy__(self, memo: object) -> "Pipeline":
        return self

    @property
    def numbers(self) -> dict[str, int]:
        """Of the steps, by task id."""
        return {step.operator.task_id: number for number, step in enumerate(self.steps)}

    @property
    def multiple_outputs(self) -> bool:
        step, key = self.outputs.get("return_value", (0, ""))
        return key == "return_value" and self.steps[step].operator.multiple_outputs

    @property
    def parents_to_await(self) -> list[str]:
        """The tasks outside that a step needs, beyond what the rule of the first steps covers."""
        later = {name for step in self.steps if step.parents for name in step.outside_parents}
        return sorted(later | self._parents_of_some)

    def rule_to_start(self, rule: str) -> str:
        """A task that is skipped must skip only the steps after it, so they judge that."""
        firsts = {step.operator.trigger_rule for step in self.steps if not step.parents}
        is_uneven = self._parents_of_some or len(firsts) > 1
        return "none_failed" if rule == "all_success" and is_uneven else rule

    @property
    def _parents_of_some(self) -> set[str]:
        """The tasks outside that come before a step, but not before all the first steps."""
        firsts = [set(step.outside_parents) for step in self.steps if not step.parents]
        before_any = {name for step in self.steps for name in step.outside_parents}
        return before_any - set.intersection(*firsts)

    def check_not_fixed(self, arguments: Mapping[str, Any]) -> None:
        for name in arguments:
            if name in self.fixed_names:
                raise TypeError(
                    f"The stream cannot take {name!r} for each item, since partial() already "
                    "sets it. Give it in one place only."
                )

    def varies(self, value: Any) -> bool:
        """Whether a task's output or the like has another value for each item."""
        if isinstance(value, ItemArgument):
            return True
        if isinstance(value, XComArg) and hasattr(value, "operator"):
            return any(value.operator is step.operator for step in self.steps)
        parts = [value.arg] if hasattr(value, "arg") else getattr(value, "args", ())
        return any(map(self.varies, parts))
