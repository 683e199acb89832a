"""Lists of runs and of task instances, which other pages narrow, and the list of workers."""

from dataclasses import dataclass

from fastapi import APIRouter, Response

from turbofan.core.reasons import Ref, Waiter
from turbofan.core.states import FINISHED, RunState, RunType, TaskState
from turbofan.operations import failures
from turbofan.protocol.commands import GetWorkers
from turbofan.store.listing import Listing
from turbofan.store.queries.dags import DAGS
from turbofan.store.queries.instances import INSTANCES, TASK_HISTORY, InstanceRecord, newest_first
from turbofan.store.queries.runs import RUNS, RunRecord
from turbofan.web import reasons
from turbofan.web.periods import period
from turbofan.web.visit import PAGE_SIZE, Rows, Viewer, Visit

router = APIRouter()


RUN_DATES = {"run_after": "Run after", "logical_date": "Logical date", "end_date": "Ended"}


@dataclass(frozen=True)
class ListScope:
    """What all rows of a list have in common. An action on all matching rows is given it too."""

    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None


@dataclass(frozen=True)
class RunTable:
    scope: ListScope
    rows: Rows[RunRecord]
    waiters: dict[str, dict[str, Waiter]]
    states = tuple(RunState)
    types = tuple(RunType)
    dates = RUN_DATES


@dataclass(frozen=True)
class InstanceTable:
    scope: ListScope
    rows: Rows[InstanceRecord]
    waiters: dict[Ref, Waiter]
    states = tuple(TaskState)


def matching_runs(visit: Visit, scope: ListScope) -> Listing[RunRecord]:
    form = visit.form
    date = form.choice("by", list(RUN_DATES)) or "run_after"
    after, before = period(form)
    return RUNS.where(
        dag_id=scope.dag_id,
        dag_id_pattern=form.optional("dag"),
        run_id_pattern=form.optional("q"),
        state=form.choice("state", RunTable.states),
        run_type=form.choice("run_type", RunTable.types),
        backfill_id=form.integer("backfill"),
        **{f"{date}_gte": after, f"{date}_lte": before},
    )


def matching_instances(visit: Visit, scope: ListScope) -> Listing[InstanceRecord]:
    """An instance is in a period if it ran in it, or has yet to end."""
    form = visit.form
    state = form.choice("state", InstanceTable.states)
    after, before = period(form)
    listing = TASK_HISTORY if scope.task_id and not scope.run_id else INSTANCES
    wanted = listing.where(
        dag_id=scope.dag_id,
        run_id=scope.run_id,
        task_id=scope.task_id,
        task_id_pattern=form.optional("q"),
        state=state,
        pool=form.optional("pool"),
        map_index_gte=form.integer("index"),
        start_date_lte=before,
        **{"end_date_gte" if state in FINISHED else "end_date_gte_or_null": after},
    )
    if form["group"] and scope.dag_id and scope.run_id:
        spec = visit.backend.of_run(scope.dag_id, scope.run_id).spec
        wanted = wanted.where(task_id=spec.tasks_of_group(form["group"]) or [])
    if form["error"]:
        groups = (
            g for g in failures.by_error(visit.backend, after, before) if g.key == form["error"]
        )
        wanted = wanted.where(cause={each.cause for group in groups for each in group.counts})
    if not scope.dag_id and (pattern := form.optional("dag")):
        # The DAGs are matched first, since they are far fewer than their instances.
        of_dags = RUNS.where(dag_id=DAGS.where(dag_id_pattern=pattern).values("dag_id"))
        wanted = wanted.where(run_among=of_dags.values("id").correlate(None))
    return wanted


def run_table(visit: Visit, scope: ListScope) -> RunTable:
    rows = visit.rows(matching_runs(visit, scope).order_by("-run_after"))
    return RunTable(scope, rows, reasons.of_runs(visit, rows.items))


def instance_table(visit: Visit, scope: ListScope) -> InstanceTable:
    wanted = matching_instances(visit, scope)
    if not scope.dag_id:
        most = visit.page_number() * PAGE_SIZE + 1
        wanted = newest_first(wanted, most) if visit.form["state"] else wanted.order_by("-run")
    rows = visit.rows(wanted)
    return InstanceTable(scope, rows, reasons.of_instances(visit, rows.items))


@router.get("/dag_runs")
def runs(visit: Viewer) -> Response:
    return visit.page("browse/runs.html", table=run_table(visit, ListScope()))


@router.get("/task_instances")
def instances(visit: Viewer) -> Response:
    return visit.page("browse/instances.html", table=instance_table(visit, ListScope()))


@router.get("/workers")
def workers(visit: Viewer) -> Response:
    return visit.page("browse/workers.html", workers=visit.ask(GetWorkers()))
