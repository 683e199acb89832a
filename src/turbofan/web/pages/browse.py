"""Lists of runs and of task instances, which other pages narrow, and the list of workers."""

from dataclasses import dataclass

from fastapi import APIRouter, Response

from turbofan.core.reasons import Ref, Waiter
from turbofan.core.states import RunState, RunType, TaskState
from turbofan.protocol.commands import GetWorkers
from turbofan.store.queries.dags import DAGS
from turbofan.store.queries.instances import INSTANCES, InstanceRecord, newest_first
from turbofan.store.queries.listing import Listing
from turbofan.store.queries.runs import RUNS, RunRecord
from turbofan.web import reasons
from turbofan.web.forms import Form
from turbofan.web.visit import PAGE_SIZE, Rows, Viewer, Visit

router = APIRouter()


@dataclass(frozen=True)
class RunTable:
    rows: Rows[RunRecord]
    waiters: dict[str, dict[str, Waiter]]
    states = tuple(RunState)
    types = tuple(RunType)


@dataclass(frozen=True)
class InstanceTable:
    rows: Rows[InstanceRecord]
    waiters: dict[Ref, Waiter]
    states = tuple(TaskState)


def run_table(visit: Visit, runs: Listing[RunRecord]) -> RunTable:
    form = visit.form
    narrowed = runs.where(
        run_id_pattern=form.optional("q"),
        state=form.choice("state", RunTable.states),
        run_type=form.choice("run_type", RunTable.types),
        run_after_gte=form.instant("after"),
        run_after_lte=form.instant("before", is_end=True),
        backfill_id=form.integer("backfill"),
    )
    rows = visit.rows(narrowed.order_by("-run_after"))
    return RunTable(rows, reasons.of_runs(visit, rows.items))


def instance_table(visit: Visit, instances: Listing[InstanceRecord]) -> InstanceTable:
    return _with_reasons(visit, _filtered(visit.form, instances))


def _filtered(form: Form, instances: Listing[InstanceRecord]) -> Listing[InstanceRecord]:
    return instances.where(
        task_id_pattern=form.optional("q"),
        state=form.choice("state", InstanceTable.states),
        pool=form.optional("pool"),
        map_index_gte=form.integer("index"),
    )


def _with_reasons(visit: Visit, instances: Listing[InstanceRecord]) -> InstanceTable:
    rows = visit.rows(instances)
    return InstanceTable(rows, reasons.of_instances(visit, rows.items))


@router.get("/dag_runs")
def runs(visit: Viewer) -> Response:
    table = run_table(visit, RUNS.where(dag_id_pattern=visit.form.optional("dag")))
    return visit.page("browse/runs.html", table=table)


@router.get("/task_instances")
def instances(visit: Viewer) -> Response:
    form = visit.form
    wanted = _filtered(form, INSTANCES)
    if pattern := form.optional("dag"):
        # The DAGs are matched first, since they are far fewer than their instances.
        of_dags = RUNS.where(dag_id=DAGS.where(dag_id_pattern=pattern).values("dag_id"))
        wanted = wanted.where(run_among=of_dags.values("id").correlate(None))
    most = visit.page_number() * PAGE_SIZE + 1
    newest = newest_first(wanted, most) if form["state"] else wanted.order_by("-run")
    return visit.page("browse/instances.html", table=_with_reasons(visit, newest))


@router.get("/workers")
def workers(visit: Viewer) -> Response:
    return visit.page("browse/workers.html", workers=visit.ask(GetWorkers()))
