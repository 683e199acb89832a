"""The task that a stream is to the scheduler: one plain operator, on stock Airflow too."""

from collections.abc import Sequence
from types import GenericAlias
from typing import Any, Self

from airflow.sdk import BaseOperator

from turbofan.stream.declare.groups import retry_settings
from turbofan.stream.inputs import producers
from turbofan.stream.inputs.sources import Source
from turbofan.stream.plan.options import StreamOptions
from turbofan.stream.plan.pipeline import Pipeline
from turbofan.stream.plan.plan import StreamPlan
from turbofan.stream.plan.recipe import Recipe
from turbofan.stream.run.run import StreamRun
from turbofan.stream.run.verdict import RetryAsItemsAsk


class StreamOperator(BaseOperator):
    shallow_copy_attrs: Sequence[str] = ("source",)
    deserialization_allowed_class_fields = ("output_types",)

    def __init__(
        self,
        *,
        body: Recipe | Pipeline,
        source: Source,
        stream_options: StreamOptions,
        **kwargs: Any,
    ) -> None:
        self.body = body
        super().__init__(**kwargs)
        self.source = source
        self.stream_options = stream_options
        # The SDK lets other tasks read instances of the classes that these arguments name.
        if isinstance(body, Recipe):
            self.ui_color = body.operator_class.ui_color
            self.ui_fgcolor = body.operator_class.ui_fgcolor
            types = [body.arguments.get(name) for name in _class_fields(body.operator_class)]
        else:
            operators = [step.operator for step in body.steps]
            types = [
                getattr(each, n, None) for each in operators for n in _class_fields(type(each))
            ]
        self.output_types = GenericAlias(tuple, tuple(types))
        self._run: StreamRun | None = None
        self._killed = False

    @property
    def task_type(self) -> str:
        return self.body.operator_class.__name__ if isinstance(self.body, Recipe) else "TaskGroup"

    @property
    def operator_name(self) -> str:
        if isinstance(self.body, Pipeline):
            return "@task_group"
        return getattr(self.body.operator_class, "custom_operator_name", self.task_type)

    # For `bridge`, which describes the stream to the scheduler and does not import this package.

    @property
    def stream_steps(self) -> dict[str, BaseOperator]:
        steps = self.body.steps if isinstance(self.body, Pipeline) else ()
        return {step.name: step.operator for step in steps}

    @property
    def stream_inputs(self) -> list[str]:
        return sorted({task.task_id for task in producers.of(self.source)})

    @property
    def eager_input(self) -> str | None:
        return producers.followed(self.source).task_id if self.stream_options.eager else None

    @property
    def rule_to_start(self) -> str:
        rule = self.trigger_rule
        return self.body.rule_to_start(rule) if isinstance(self.body, Pipeline) else rule

    def add_up_steps(self) -> None:
        """A cluster policy may have changed their retries."""
        if isinstance(self.body, Pipeline):
            for name, value in retry_settings(self.body.steps).items():
                setattr(self, name, value)

    def prepare_for_execution(self) -> Self:
        """Hand the timeout and the retry policy to the items, once cluster policies have run."""
        task = super().prepare_for_execution()
        vars(task)["_of_items"] = (self.execution_timeout, self.retry_policy)
        task.execution_timeout = None
        if self.retry_policy or isinstance(self.body, Pipeline):
            task.retry_policy = RetryAsItemsAsk(self.retry_policy)
        return task

    def execute(self, context: Any) -> Any:
        timeout, policy = vars(self).get("_of_items", (None, self.retry_policy))
        plan = StreamPlan(self, self.body, self.source, self.stream_options, timeout, policy)
        self._run = StreamRun(plan, context)
        if self._killed:
            self._run.cancel()
        return self._run.execute()

    def on_kill(self) -> None:
        self._killed = True
        if self._run:
            self._run.cancel()


def _class_fields(operator_class: type) -> Sequence[str]:
    return getattr(operator_class, "deserialization_allowed_class_fields", ())
