"""Sets up the steps of a stream for one process. A stream of one task is a pipeline of one step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from datetime import timedelta
from typing import Any

from airflow.sdk.exceptions import AirflowSkipException
from structlog.contextvars import bind_contextvars

from turbofan.core import rules
from turbofan.core.states import TaskState
from turbofan.stream.inputs.sources import Inputs, KwargsList
from turbofan.stream.item.flow import Flow, PipelineFlow
from turbofan.stream.item.item import Ending, StepCall
from turbofan.stream.item.makers import FromRecipe, FromStep, Maker
from turbofan.stream.item.steps import StepRunner
from turbofan.stream.plan.pipeline import Pipeline
from turbofan.stream.plan.plan import StreamPlan
from turbofan.stream.run.dispatcher import THREADS_AT_A_TIME
from turbofan.stream.run.pacing import BookedTurns, RateLimit
from turbofan.stream.run.queues import StepQueue
from turbofan.stream.storage.blocks import Share
from turbofan.stream.storage.checkpoints import Header
from turbofan.stream.storage.digests import digest


class Steps:
    def __init__(
        self,
        plan: StreamPlan,
        context: Any,
        inputs: Inputs,
        header: Header,
        on_refusal: Callable[[StepCall, float | None], None],
    ) -> None:
        self._plan, self._header = plan, header
        body, ti = plan.body, context["ti"]
        makers: dict[str, Maker]
        if isinstance(body, Pipeline):
            outside = _outside_states(plan, body, ti)
            makers = {step.name: FromStep(body, step, context) for step in body.steps}
            parts = [maker.scope.fixed_digest for maker in makers.values()]
            self.fixed_digest = digest(b"".join(parts) + repr(body.outputs).encode())
            self.flow: Flow = PipelineFlow(body, outside, self.fixed_digest, ti)
        else:
            makers = {"": FromRecipe(plan, body, context, inputs.verbatim, header.digest_version)}
            self.fixed_digest, self.flow = makers[""].scope.fixed_digest, Flow()
        is_strict = isinstance(plan.source, KwargsList) and plan.source.strict
        check = body.check_not_fixed if is_strict else None
        self._runners = [StepRunner(name, each, check, on_refusal) for name, each in makers.items()]

    @property
    def fixed(self) -> dict[str, Any]:
        """The arguments that all items share."""
        return {
            runner.name + n: v for runner in self._runners for n, v in runner.maker.fixed.items()
        }

    @property
    def retry_delay(self) -> timedelta | None:
        delays = (runner.retry_delay for runner in self._runners)
        return max((delay for delay in delays if delay is not None), default=None)

    @property
    def longest_timeout(self) -> timedelta | None:
        """`None` if some step may take any time."""
        timeouts = [runner.maker.timeout for runner in self._runners]
        return max(filter(None, timeouts)) if all(timeouts) else None

    def fail(self, call: StepCall, error: BaseException) -> Ending:
        return self._runners[call.step].fail(call, error)

    def queues(self, share: Share) -> list[StepQueue]:
        options, queues = self._plan.options, []
        for number, runner in enumerate(self._runners):
            variables, limit, task = copy_context(), options.concurrency, runner.maker.task
            if runner.name:
                variables.run(bind_contextvars, step=runner.name)
                own = (task.max_active_tis_per_dag, task.max_active_tis_per_dagrun)
                limit = min([limit, *filter(None, own)])
            blocks = runner.function and not runner.function.is_async
            is_limited = options.interval_s and number in self.flow.roots
            queue = StepQueue(
                runner.name,
                runner.run,
                variables,
                limit,
                limit if blocks else min(limit, THREADS_AT_A_TIME),
                RateLimit(options.interval_s, share) if is_limited else None,
                BookedTurns(self._header.back_offs.get(runner.name)),
            )
            queues.append(queue)
        return queues


@contextmanager
def steps_in_dag(plan: StreamPlan) -> Iterator[None]:
    """An operator finds the tasks after it through the DAG, as a branch does."""
    dag, tasks = plan.task.dag, plan.task.dag.task_dict
    if isinstance(plan.body, Pipeline):
        dag.task_dict = tasks | {step.operator.task_id: step.operator for step in plan.body.steps}
    try:
        yield
    finally:
        dag.task_dict = tasks


def _outside_states(plan: StreamPlan, pipeline: Pipeline, ti: Any) -> list[int]:
    """For each step, a mask of the states of the tasks outside that come before it."""
    is_certain = pipeline.rule_to_start(plan.task.trigger_rule) == "all_success"
    masks = {
        task_id: rules.SUCCESS if is_certain else _states_of(task_id, ti)
        for task_id in plan.task.upstream_task_ids
    }
    before_the_whole = set(masks).difference(*(step.outside_parents for step in pipeline.steps))
    seen = [0] * len(pipeline.steps)
    for number, step in enumerate(pipeline.steps):
        for task_id in (*step.outside_parents, *(() if step.parents else before_the_whole)):
            seen[number] |= masks[task_id]
    if all(
        step.operator.trigger_rule == "all_success" and mask & rules.SKIPPED
        for step, mask in zip(pipeline.steps, seen, strict=True)
        if not step.parents
    ):
        raise AirflowSkipException("A task before the first steps was skipped.")
    return seen


def _states_of(task_id: str, ti: Any) -> int:
    """A task that is still running counts as a success."""
    group = ti.task.dag.task_dict[task_id].get_closest_mapped_task_group()
    is_beside = group is not None and group is ti.task.get_closest_mapped_task_group()
    index = ti.map_index if is_beside else None
    states = ti.get_task_states(ti.dag_id, index, [task_id], run_ids=[ti.run_id])
    mask = 0
    for state in states.get(ti.run_id, {}).values():
        mask |= rules.BIT[TaskState(state or "none")] & ~rules.PENDING
    return mask or rules.SUCCESS
