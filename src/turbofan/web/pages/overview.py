"""What has failed, what is late and what waits, over all DAGs."""

from collections import defaultdict

from fastapi import APIRouter, Response

from turbofan import clock
from turbofan.core.states import RunCause, RunState
from turbofan.operations import delays, failures
from turbofan.protocol.commands import WhyAll
from turbofan.store.queries.dags import IMPORT_ERRORS
from turbofan.store.queries.runs import RUNS
from turbofan.web import reasons
from turbofan.web.periods import PRESETS, period
from turbofan.web.visit import Viewer

router = APIRouter()

SHOWN = 10


@router.get("/overview")
def overview(visit: Viewer) -> Response:
    form, backend = visit.form, visit.backend
    preset = form.choice("range", list(PRESETS)) or "24h"
    form.fill({"range": preset})
    after, before = period(form)
    assert after
    groups = visit.cut(every := failures.by_error(backend, after, before), SHOWN)
    failed_runs = RUNS.where(state=RunState.FAILED, end_date_gte=after, end_date_lte=before)
    with visit.read() as connection:
        by_cause = {cause: n for (cause,), n in failed_runs.count_by(connection, "cause").items()}
        others = failed_runs.where(cause=set(by_cause) - {RunCause.TASK_FAILURE})
        stopped = others.order_by("-end_date").fetch(connection, SHOWN)
        broken_files = IMPORT_ERRORS.count(connection)
    waiters = reasons.notable(visit.ask(WhyAll()) or ())
    waiting = defaultdict(list)
    for waiter in waiters:
        waiting[waiter.reason.kind, waiter.reason.pool].append(waiter)
    return visit.page(
        "overview.html",
        groups=groups,
        errors=failures.errors_of(backend, groups.items),
        failed_instances=sum(group.instances for group in every),
        is_cut=sum(len(group.counts) for group in every) == failures.MOST_COUNTS,
        failed_runs=sum(by_cause.values()),
        stopped=stopped,
        broken_files=broken_files,
        late=delays.find(backend, after, before or clock.now()),
        next_run_waiters={w.ref.dag_id: w for w in reversed(waiters) if w.state == "not_created"},
        waiting=sorted(waiting.values(), key=lambda alike: -sum(w.count for w in alike)),
    )
