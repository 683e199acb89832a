"""All that a process needs to know of the stream that it runs."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from airflow.sdk import BaseOperator

from turbofan.stream.inputs.sources import Source
from turbofan.stream.plan.options import StreamOptions
from turbofan.stream.plan.pipeline import Pipeline
from turbofan.stream.plan.recipe import Recipe


@dataclass(frozen=True)
class StreamPlan:
    task: BaseOperator
    body: Recipe | Pipeline
    source: Source
    options: StreamOptions
    timeout: timedelta | None
    retry_policy: Any
    """These two are the task's, and apply to each item of a stream that is no pipeline."""
