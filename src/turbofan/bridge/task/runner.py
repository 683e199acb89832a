"""A task's process: hands each job to the SDK's task runner."""

import time
from dataclasses import replace
from pathlib import Path

import structlog
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import AirflowFailException
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
from airflow.sdk.listener import get_listener_manager
from airflow.sdk.observability.metrics import stats_utils

from turbofan.bridge import links, sdk
from turbofan.bridge.parse.describe import LoadedFile, describe
from turbofan.bridge.patches import callback_failures
from turbofan.bridge.patches.airflow2.context import resolve_last_success
from turbofan.bridge.patches.runner import Supervision
from turbofan.bridge.process import child, memory
from turbofan.bridge.process.comms import COMMS
from turbofan.bridge.sdk import TaskInstanceState
from turbofan.bridge.task import callbacks, impersonation, instance, termination
from turbofan.bridge.task.imports import TaskImports
from turbofan.bridge.task.instance import log
from turbofan.bridge.task.reuse import Baseline
from turbofan.core.spec import DagSource
from turbofan.errors import Invalid, NotFound, TurbofanError
from turbofan.protocol import control


def prepare(loaded: LoadedFile) -> None:
    """The part of the SDK's start-up that is the same for all the tasks of a file."""
    for dag in loaded.dags.values():
        sdk.register_allowed_classes(dag, log)


def serve(
    loaded: LoadedFile, imports: TaskImports, order: control.ParseFile, *, may_reuse: bool
) -> None:
    child.set_title(f"spare {order.source.file}")
    COMMS.open_ahead()
    callback_failures.is_watching = True
    sdk.initialize_stats(
        factory=stats_utils.get_stats_factory(),
        export_legacy_names=conf.getboolean("metrics", "legacy_names_on"),
    )
    baseline = None
    while isinstance(job := _next_job(loaded, order), control.Job):
        if job.reuse and may_reuse and not baseline:
            baseline = Baseline()
        dag = loaded.dags.get(job.key.dag_id)
        if task := dag and not job.hooks and dag.task_dict.get(job.key.task_id):
            imports.begin(task)
        try:
            with task_runner.flush_spans():
                went_well = do(job, loaded, order.source, order.root)
        except TurbofanError as error:
            child.send(
                control.Unable(str(error), "parse" if isinstance(error, NotFound) else "spawn")
            )
            raise SystemExit(1) from None
        if task and not job.reuse:
            imports.report(task, went_well)
        if went_well and not baseline:
            memory.OF_TASK.note()
        if not (went_well and baseline and baseline.restore()):
            return
        child.send(control.Idle())
        child.set_title(f"idle {order.source.file}")


def _next_job(loaded: LoadedFile, order: control.ParseFile) -> control.Message:
    while isinstance(message := child.receive(), control.Describe):
        dag = loaded.dags.get(message.dag_id)
        memory.OF_TASK.disregard()
        alone = replace(loaded, dags={dag.dag_id: dag} if dag else {}, problems=[])
        child.send(control.Described(describe(alone, order.source)))
    return message


def do(job: control.Job, loaded: LoadedFile, source: DagSource, root: str) -> bool:
    """Returns whether the job was a task that went well."""
    key = job.key
    child.set_title(f"task {key.dag_id} {key.task_id} {key.run_id} {key.map_index}")
    dag = loaded.dags.get(key.dag_id)
    if dag is None:
        raise NotFound(_why_missing(key.dag_id, loaded, source.file))
    if job.hooks and job.hooks.of_run and key.task_id not in dag.task_dict:
        callbacks.of_run(dag, None, job)
        return False
    if key.task_id not in dag.task_dict:
        raise NotFound(f"DAG {key.dag_id!r} in {source.file} no longer has a task {key.task_id!r}.")
    task = dag.task_dict[key.task_id]
    bundle = instance.PreparedBundle(source.bundle_name, source.bundle_version, Path(root))
    details = instance.details(job.grant, bundle, source.file)
    ti = instance.make(details, task, bundle)
    if job.hooks:
        child.send(control.Began(time.monotonic()))
        if job.hooks.of_run:
            callbacks.of_run(dag, ti, job)
        else:
            callbacks.of_task(ti, job.hooks)
        return False
    if user := impersonation.other_user(task):
        impersonation.run_as(user)
    COMMS.prefetched = job.grant.prefetched
    with sdk.make_task_span(details):
        return _run(ti)


def _run(ti: RuntimeTaskInstance) -> bool:
    structlog.contextvars.bind_contextvars(
        ti_id=str(ti.id),
        dag_id=ti.dag_id,
        task_id=ti.task_id,
        run_id=ti.run_id,
        try_number=ti.try_number,
        map_index=ti.map_index,
    )
    log.info("::group::Pre Execute")
    try:
        get_listener_manager().hook.on_starting(component=task_runner.TaskRunnerMarker())
    except Exception:
        log.exception("A listener failed")
    try:
        context = ti.get_template_context()
        resolve_last_success(ti, context)
    except Exception as failure:
        log.exception("The task's context cannot be built")
        raise Invalid(f"The task's context cannot be built: {failure}") from None

    COMMS.was_heard = False
    termination.hold_back()
    Supervision(on_prepare=termination.unwind, on_execute=_begin).attach(ti)
    state, _, error = task_runner.run(ti, context, log)
    termination.reset()
    if not COMMS.was_heard:
        # The state is not ours to announce. The scheduler orders the hooks of the real one.
        raise SystemExit(1)
    context["exception"] = error
    links.store_those_of_plugins(ti, log)
    task_runner.finalize(ti, state, context, log, error)
    return error is None and state not in (TaskInstanceState.FAILED, TaskInstanceState.UP_FOR_RETRY)


def _begin(ti: RuntimeTaskInstance) -> None:
    COMMS.prefetched = []
    if user := impersonation.other_user(ti.task):
        raise AirflowFailException(
            f"run_as_user={user!r} came with the mapped arguments, too late to change user. "
            "Give it to partial()."
        )
    child.send(control.Began(time.monotonic()))


def _why_missing(dag_id: str, loaded: LoadedFile, file: str) -> str:
    for problem in loaded.problems:
        if problem.dag_id in (None, dag_id):
            if problem.traceback:
                log.error(problem.traceback)
            place = f"{problem.file or file}" + (f", line {problem.line}" if problem.line else "")
            return f"{place}: {problem.message}"
    return f"{file} no longer has a DAG {dag_id!r}."
