"""How long a DAG's runs and tasks have taken."""

from statistics import median

from fastapi import APIRouter, Response

from turbofan.core.states import RUN_FINISHED
from turbofan.store.queries.runs import RUNS
from turbofan.store.queries.times import longest_durations
from turbofan.web import urls
from turbofan.web.pages.dag import DagView
from turbofan.web.visit import Viewer

router = APIRouter()

CHART_RUNS = 50
CHART_TASKS = 20


@router.get(urls.DAG + "/durations")
def durations(visit: Viewer, dag_id: str) -> Response:
    view = DagView.load(visit, dag_id)
    ended = RUNS.where(dag_id=dag_id, state=RUN_FINISHED, duration_gte=0)
    page = visit.rows(ended.order_by("-run_after"), CHART_RUNS)
    runs, search = page.items[::-1], visit.form.text("q").lower()
    with visit.read() as connection:
        seconds = longest_durations(connection, [run.id for run in runs[-1:]])
        latest = {task_id: took for (_, task_id), took in seconds.items()}
        names = dict.fromkeys([*(task.task_id for task in view.spec.tasks), *latest])
        slowest = sorted(names, key=lambda name: -latest.get(name, 0))
        tasks = visit.cut([name for name in slowest if search in name.lower()], CHART_TASKS, "rows")
        seconds |= longest_durations(connection, [run.id for run in runs[:-1]], tasks.items)
    return view.page(
        "dag/durations.html",
        page=page,
        runs=runs,
        tasks=tasks,
        series={name: [seconds.get((run.id, name)) for run in runs] for name in tasks.items},
        median=median,
    )
