"""The task that a stream is to the scheduler: one plain operator, on stock Airflow too."""

from collections.abc import Sequence
from datetime import timedelta
from types import GenericAlias
from typing import Any, Self

from airflow.sdk import BaseOperator

from turbofan.stream.inputs.sources import CrossProduct, KwargsList
from turbofan.stream.plan.options import StreamOptions
from turbofan.stream.plan.recipe import Recipe
from turbofan.stream.run.run import StreamRun
from turbofan.stream.run.verdict import RetryAsItemsAsk


class StreamOperator(BaseOperator):
    shallow_copy_attrs: Sequence[str] = ("source",)
    deserialization_allowed_class_fields = ("output_types",)

    def __init__(
        self,
        *,
        recipe: Recipe,
        source: CrossProduct | KwargsList,
        stream_options: StreamOptions,
        **kwargs: Any,
    ) -> None:
        self.recipe = recipe
        super().__init__(**kwargs)
        self.source = source
        self.stream_options = stream_options
        self.ui_color = recipe.operator_class.ui_color
        self.ui_fgcolor = recipe.operator_class.ui_fgcolor
        # The SDK lets other tasks read instances of the classes that these arguments name.
        fields = getattr(recipe.operator_class, "deserialization_allowed_class_fields", ())
        self.output_types = GenericAlias(tuple, tuple(map(recipe.arguments.get, fields)))
        self.item_timeout: timedelta | None = None
        self.item_retry_policy = self.retry_policy
        self._run: StreamRun | None = None
        self._killed = False

    @property
    def task_type(self) -> str:
        return self.recipe.operator_class.__name__

    @property
    def operator_name(self) -> str:
        return getattr(self.recipe.operator_class, "custom_operator_name", self.task_type)

    def prepare_for_execution(self) -> Self:
        """Hand the timeout and the retry policy to the items, once cluster policies have run."""
        task = super().prepare_for_execution()
        task.item_timeout, task.execution_timeout = self.execution_timeout, None
        task.item_retry_policy = self.retry_policy
        task.retry_policy = self.retry_policy and RetryAsItemsAsk(self.retry_policy)
        return task

    def execute(self, context: Any) -> Any:
        self._run = StreamRun(self, context)
        if self._killed:
            self._run.cancel()
        return self._run.execute()

    def on_kill(self) -> None:
        self._killed = True
        if self._run:
            self._run.cancel()
