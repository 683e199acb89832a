"""Airflow 2's ways to test one task: `dag.create_dagrun()`, `TaskInstance` and `task.run()`.

The run is a real one, in which every task is *held*, so it ends at once with nothing done. To run a
task, the run moves to a version of its DAG in which only that task is not held, and the task is
cleared. So states, XComs, trigger rules and a branch's skips carry over from one task to the next.
"""

import functools
import uuid
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

from airflow.sdk import DAG, timezone
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
from msgspec.structs import replace
from pydantic import ConfigDict, Field

from turbofan.bridge import sdk
from turbofan.bridge.parse.describe.values import instant
from turbofan.bridge.patches.airflow2 import dialect, gone, queries
from turbofan.bridge.task.instance import PreparedBundle
from turbofan.bridge.testing import dag_bag, dag_test, jobs
from turbofan.core.spec import DagSpec, TaskSpec
from turbofan.core.states import RunType
from turbofan.errors import Invalid
from turbofan.protocol.commands import TEST_USER, TriggerRun
from turbofan.protocol.testing import DagTest, TaskTest

_MARKS = ("success", "failed", "skipped")
_RUN_TYPES = {"scheduled": RunType.SCHEDULED, "backfill": RunType.BACKFILL}

_made: dict[tuple[str, str], tuple[DAG, TriggerRun]] = {}
"""By the ids of a held run: the DAG that it was made for, and how."""


class RunInTest(sdk.DagRun):  # type: ignore[misc]
    dag: Any = Field(exclude=True)

    def get_dag(self) -> Any:
        return self.dag

    def get_task_instances(self, state: Any = None, session: Any = None) -> list[Any]:
        found = queries.RunMethods.get_task_instances(self, state)
        return [self.get_task_instance(ti.task_id, map_index=ti.map_index) for ti in found]

    def get_task_instance(self, task_id: str, session: Any = None, *, map_index: int = -1) -> Any:
        task = self.dag.task_dict.get(task_id)
        return task and _instance(task, self, map_index)

    def refresh_from_db(self, session: Any = None) -> None:
        """It keeps the state that the test gave it."""


class InstanceInTest(RuntimeTaskInstance):
    model_config = ConfigDict(defer_build=True)

    def run(
        self: Any,
        verbose: bool = True,
        ignore_all_deps: bool = False,
        *,
        ignore_task_deps: bool = False,
        ignore_ti_state: bool = False,
        mark_success: bool = False,
        **without_effect: Any,
    ) -> None:
        """One try. As in Airflow, it raises what the task failed with."""
        self.refresh_from_db()
        if self.state == "success" and not (ignore_ti_state or ignore_all_deps):
            return
        if mark_success:
            self.set_state("success")
            return
        errors = []

        def note(ti: Any, error: BaseException | None) -> None:
            if (ti.dag_id, ti.task_id) == (self.dag_id, self.task_id):
                self.task = ti.task
                errors.append(error)

        with mock.patch.object(jobs, "on_task_end", note):
            self._change(None, ignores_upstream=ignore_all_deps or ignore_task_deps)
        if self.state in ("failed", None) and (error := next(filter(None, errors), None)):
            raise error

    def set_state(self: Any, state: Any, session: Any = None) -> None:
        if state not in _MARKS:
            raise Invalid(f"A test can set the states {', '.join(_MARKS)}, but not {state}.")
        self._change(_MARKS[_MARKS.index(state)])

    def refresh_from_task(self: Any, task: Any, pool_override: Any = None) -> None:
        self.task = task

    def xcom_pull(self: Any, *args: Any, **kwargs: Any) -> Any:
        with dialect.as_in(self.task.dag):
            return super().xcom_pull(*args, **kwargs)

    def get_template_context(
        self: Any, session: Any = None, ignore_param_exceptions: bool = True
    ) -> Any:
        dag, run = self.task.dag, sdk.run_context(self).dag_run
        with dialect.as_in(dag), jobs.keeping_params(dag, self.task):
            context: Any = super().get_template_context()
        # The SDK would ask for these as the running task, and there is none.
        last = run.get_previous_dagrun("success")
        for name in ("data_interval_start", "data_interval_end", "start_date", "end_date"):
            context[f"prev_{name}_success"] = last and timezone.coerce_datetime(getattr(last, name))
        return context

    def render_templates(self: Any, context: Any = None, jinja_env: Any = None) -> Any:
        self.task.resolve_template_files()
        with dialect.as_in(self.task.dag):
            return super().render_templates(context, jinja_env)

    def get_dagrun(self: Any, session: Any = None) -> Any:
        return sdk.run_context(self).dag_run

    def _change(self: Any, mark: Any, *, ignores_upstream: bool = False) -> None:
        task = TaskTest(self.task_id, None if self.map_index < 0 else self.map_index, mark)
        order = DagTest((), TriggerRun(self.dag_id, self.run_id), task=task)
        free = None if mark else self.task_id
        adapt = functools.partial(_holding, free=free, ignores_upstream=ignores_upstream)
        dag_test.carry_out(self.task.dag, order, adapt)
        self.refresh_from_db()


class DagMethods:
    """Added to `DAG`."""

    def create_dagrun(
        self: Any,
        state: Any = "running",
        execution_date: datetime | None = None,
        run_id: str | None = None,
        start_date: datetime | None = None,
        external_trigger: bool | None = False,
        conf: dict[str, Any] | None = None,
        run_type: Any = None,
        *,
        data_interval: Any = None,
        logical_date: datetime | None = None,
        **without_effect: Any,
    ) -> Any:
        kind = getattr(run_type, "value", run_type) or (run_id or "").partition("__")[0]
        trigger = TriggerRun(
            self.dag_id,
            run_id,
            _instant(execution_date or logical_date or timezone.utcnow()),
            data_interval and tuple(map(_instant, data_interval)),
            conf=conf or {},
            user=None if external_trigger else TEST_USER,
            run_type=_RUN_TYPES.get(kind, RunType.MANUAL),
            triggered_by="test",
        )
        run = _run_in_test(self, _make(self, trigger))
        run.state, run.start_date = sdk.DagRunState(state), start_date or run.start_date
        return run

    def clear(
        self: Any, task_ids: Any = None, start_date: Any = None, end_date: Any = None, **_: Any
    ) -> None:
        """Make its runs anew, with no task done."""
        if task_ids is not None:
            raise Invalid("A test clears whole runs. Use ti.run(ignore_ti_state=True) for a task.")
        for run in self.get_dagruns_between(start_date, end_date):
            if made := _made.get((self.dag_id, run.run_id)):
                _make(self, made[1])


def run_task(
    task: Any,
    start_date: datetime | None = None,
    end_date: datetime | None = None,
    *,
    ignore_ti_state: bool = False,
    mark_success: bool = False,
    **without_effect: Any,
) -> None:
    """`task.run()`: once for each date of its DAG's schedule."""
    dag = _dag_of(task)
    first, last = start_date or task.start_date, end_date or task.end_date or timezone.utcnow()
    if first is None:
        raise Invalid(f"Task {task.task_id!r} has no start_date, so give one to run().")
    for info in dag.iter_dagrun_infos_between(first, last, align=False):
        run = _find(dag, info.logical_date, None) or dag.create_dagrun(
            execution_date=info.logical_date, data_interval=info.data_interval
        )
        _instance(task, run, -1).run(ignore_ti_state=ignore_ti_state, mark_success=mark_success)


def making_instances(new: Any) -> Any:
    def __new__(cls: type, *args: Any, **kwargs: Any) -> Any:
        if gone.is_old_construction(args, kwargs):
            return _construct(*args, **kwargs)
        return new(cls, *args, **kwargs)

    return staticmethod(__new__)


def _construct(
    task: Any,
    execution_date: datetime | None = None,
    run_id: str | None = None,
    state: str | None = None,
    map_index: int = -1,
) -> Any:
    """`TaskInstance(...)`. It makes the run if there is none."""
    dag = _dag_of(task)
    run = _find(dag, execution_date, run_id) or dag.create_dagrun("running", execution_date, run_id)
    ti = _instance(task, run, map_index)
    ti.state = state or ti.state
    return ti


def _instance(task: Any, run: RunInTest, map_index: int) -> Any:
    context = sdk.TIRunContext.model_construct(dag_run=run, max_tries=task.retries)
    fields: dict[str, Any] = {
        "id": uuid.uuid4(),
        "dag_id": run.dag_id,
        "run_id": run.run_id,
        "task_id": task.task_id,
        "map_index": map_index,
        "try_number": 0,
        "start_date": None,
        "task": task,
        "bundle_instance": PreparedBundle(dag_bag.BUNDLE, None, Path(task.dag.folder)),
    }
    ti: Any = InstanceInTest.model_construct(**fields)
    setattr(ti, sdk.RUN_CONTEXT_ARGUMENT, context)
    ti.refresh_from_db()
    return ti


def _dag_of(task: Any) -> Any:
    if not task.has_dag():
        task.dag = DAG(f"adhoc_{task.owner}")
    return task.dag


def _find(dag: DAG, date: datetime | None, run_id: str | None) -> RunInTest | None:
    """A run that an earlier test made for another DAG of this id does not count."""
    for run in queries.find_runs(dag.dag_id, run_id, date) if date or run_id else ():
        if _made.get((dag.dag_id, run.run_id), [dag])[0] is dag:
            return _run_in_test(dag, run.run_id)
    return None


def _make(dag: DAG, trigger: TriggerRun) -> str:
    run_id = dag_test.carry_out(dag, DagTest((), trigger), _holding)
    _made[dag.dag_id, run_id] = dag, replace(trigger, run_id=run_id)
    return run_id


def _run_in_test(dag: DAG, run_id: str) -> RunInTest:
    (stored,) = queries.find_runs(dag.dag_id, run_id)
    fields = dict(stored, dag=dag, state=sdk.DagRunState.RUNNING, end_date=None)
    run: RunInTest = RunInTest.model_construct(**fields)
    return run


def _holding(spec: DagSpec, free: str | None = None, ignores_upstream: bool = False) -> DagSpec:
    def adapted(task: TaskSpec) -> TaskSpec:
        task = replace(task, start_date=None, end_date=None, retries=0, depends_on_past=False)
        rule = "always" if ignores_upstream else task.trigger_rule
        return replace(task, is_held=task.task_id != free, trigger_rule=rule, clears=None)

    spec = replace(spec, hooked_states=(), deadlines=(), alarms=(), fail_fast=False)
    return replace(spec, tasks=tuple(map(adapted, spec.tasks)), is_altered=True)


def _instant(moment: Any) -> Any:
    return instant(timezone.coerce_datetime(moment))
