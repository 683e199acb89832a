"""One run: its graph, timeline, task instances and details."""

from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Response

from turbofan.core.reasons import Ref
from turbofan.core.states import RUN_FINISHED
from turbofan.operations import assets, callbacks, failures, timeline
from turbofan.operations.backend import Definition
from turbofan.operations.masking import Visible
from turbofan.operations.streams import progress_in_run
from turbofan.store.assets import events as asset_events
from turbofan.store.queries.runs import RunRecord, get_run
from turbofan.store.runs.callback_failures import CALLBACK_FAILURES
from turbofan.store.runs.deadlines import DEADLINES
from turbofan.web import reasons, urls
from turbofan.web.pages.browse import ListScope, instance_table
from turbofan.web.pages.dag import DagView, direction_of, folds_of
from turbofan.web.timeline import TimeAxis
from turbofan.web.visit import Viewer, Visit

router = APIRouter()

TIMELINE_ROWS = 200
SHOWN_EVENTS = 100
SHOWN_CALLBACK_FAILURES = 10


@dataclass(frozen=True)
class RunView:
    visit: Visit
    run: RunRecord
    definition: Definition | None
    """The version that it ran with. An imported run has none, and borrows the DAG's."""

    @classmethod
    def load(cls, visit: Visit, dag_id: str, run_id: str) -> "RunView":
        with visit.read() as connection:
            run = get_run(connection, dag_id, run_id)
        if run.state in RUN_FINISHED:
            visit.watch_only(run)
        if run.version_id is None:
            return cls(visit, run, DagView.load(visit, dag_id).definition)
        return cls(visit, run, visit.backend.definition(run.version_id))

    def page(self, template: str, **values: Any) -> Response:
        waiters = reasons.in_run(self.visit, self.run)
        failed_callbacks = CALLBACK_FAILURES.where(run=self.run.id).order_by("-at")
        with self.visit.read() as connection:
            latest = failed_callbacks.fetch(connection, SHOWN_CALLBACK_FAILURES)
            count = failed_callbacks.count(connection) if latest else 0
            deadlines = DEADLINES.where(run=self.run.id).order_by("deadline_time").fetch(connection)
        tally = self.visit.tally(self.run)
        return self.visit.page(
            template,
            culprits=failures.culprits(self.visit.backend, self.run, tally, self.definition),
            callback_failures=callbacks.masked(self.visit.backend, latest),
            callback_failure_count=count,
            deadlines=deadlines,
            run=self.run,
            ref=Ref(self.run.dag_id, self.run.run_id),
            definition=self.definition,
            tally=tally,
            waiters=reasons.notable(waiters),
            waiter_of={waiter.ref.task_id: waiter for waiter in waiters},
            **values,
        )


@router.get(urls.RUN)
def graph(visit: Viewer, dag_id: str, run_id: str) -> Response:
    view = RunView.load(visit, dag_id, run_id)
    if view.definition is None:
        return view.page("run/graph.html", drawing=None)
    spec = view.definition.spec
    folds = folds_of(visit, spec)
    with visit.read() as connection:
        progress = progress_in_run(connection, dag_id, run_id)
    return view.page(
        "run/graph.html",
        drawing=visit.site.drawing(view.definition.version.id, folds, direction_of(visit)),
        folds=folds,
        streams=progress,
    )


@router.get(urls.RUN + "/timeline")
def run_timeline(visit: Viewer, dag_id: str, run_id: str) -> Response:
    view = RunView.load(visit, dag_id, run_id)
    tally = visit.tally(view.run)
    tasks = view.definition.tasks if view.definition else {}
    with visit.read() as connection:
        line = timeline.of_run(connection, view.run, tally, tasks)
    search, is_narrowed = visit.form.text("q").lower(), visit.form.flag("critical")
    task_ids = [
        name
        for name in dict.fromkeys([*tasks, *tally.task_ids])
        if name in (line.critical_path if is_narrowed else tally.task_ids)
        and search in name.lower()
    ]
    return view.page(
        "run/timeline.html",
        rows=visit.cut(task_ids, TIMELINE_ROWS),
        timeline=line,
        axis=TimeAxis.of(view.run, line),
        phases=timeline.PHASES,
    )


@router.get(urls.RUN + "/tasks")
def instances(visit: Viewer, dag_id: str, run_id: str) -> Response:
    view = RunView.load(visit, dag_id, run_id)
    table = instance_table(visit, ListScope(dag_id, run_id))
    return view.page("run/instances.html", table=table)


@router.get(urls.RUN + "/details")
def details(visit: Viewer, dag_id: str, run_id: str) -> Response:
    view = RunView.load(visit, dag_id, run_id)
    with visit.read() as connection:
        events = asset_events.consumed_by(connection, view.run.id)[-SHOWN_EVENTS:]
        producers = assets.producing_runs(connection, events)
    conf = Visible(visit.actor, [view.run.id]).conf_of(view.run)
    return view.page("run/details.html", conf=conf, events=events, producers=producers)
