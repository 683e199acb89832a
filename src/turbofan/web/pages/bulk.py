"""Acting on the rows that are ticked in a list or, if none is, on all that match its filters."""

import hashlib
from collections import Counter, defaultdict
from functools import partial

from fastapi import APIRouter, Response

from turbofan.core.reasons import Ref
from turbofan.core.states import TaskState
from turbofan.errors import Invalid
from turbofan.operations import bulk, clearing
from turbofan.operations.rollup import Rollup
from turbofan.store.queries.instances import INSTANCES
from turbofan.store.queries.runs import RUNS
from turbofan.web import urls
from turbofan.web.forms import WHOLE_FORM
from turbofan.web.pages.actions import previewed_new_tasks
from turbofan.web.pages.browse import ListScope, matching_instances, matching_runs
from turbofan.web.visit import FORM, PAGE_SIZE, Operator, Visit

router = APIRouter()

_OWN_FIELDS = ("csrf", "do", "downstream", "previewed", "new_task", "shown")


@router.api_route("/dag_runs/change", methods=FORM)
def change_runs(visit: Operator) -> Response:
    ticked = [run for run, _, _ in _ticked(visit)]
    wanted = RUNS.where(id=ticked) if ticked else matching_runs(visit, _scope(visit))
    return _preview_or_apply(visit, bulk.find(visit.backend, wanted), "run", "dag_runs")


@router.api_route("/task_instances/change", methods=FORM)
def change_instances(visit: Operator) -> Response:
    listings = [
        INSTANCES.where(run=run, map_index=map_index, task_id=task_id)
        for run, map_index, task_id in _ticked(visit)
    ] or [matching_instances(visit, _scope(visit))]
    refs = [ref for listing in listings for ref in bulk.find(visit.backend, listing)]
    return _preview_or_apply(visit, refs, "task instance", "task_instances")


def _scope(visit: Visit) -> ListScope:
    return ListScope(*(visit.form[name] or None for name in ("dag_id", "run_id", "task_id")))


def _ticked(visit: Visit) -> list[tuple[int, int, str]]:
    """Each box has a run's primary key, a map index and a task id, joined by colons."""
    rows = [row.split(":", 2) for row in visit.form.every("row")]
    try:
        if len(rows) <= PAGE_SIZE:
            return [(int(run), int(map_index), task_id) for run, map_index, task_id in rows]
    except ValueError:
        pass
    raise Invalid("This address does not name rows of one page. Go back and try again.")


def _preview_or_apply(visit: Visit, refs: list[Ref], noun: str, list_page: str) -> Response:
    form = visit.form
    action = form.choice("do", bulk.ACTIONS) or "retry"
    # Going on without a filter would widen the action.
    for name, message in form.errors.items():
        raise Invalid(f"The filter {name!r} is wrong, so nothing was done. {message}")
    act = partial(
        bulk.apply,
        visit.actor,
        refs,
        action,
        downstream=action == "clear" and form.flag("downstream"),
        previewed_new_tasks=previewed_new_tasks(visit),
    )
    digest = hashlib.sha256(repr(refs).encode()).hexdigest()[:16]
    if visit.is_post and form["shown"] != digest:
        form.reject(
            WHOLE_FORM, "Other rows match now, so nothing was done. Check this new preview."
        )
    if visit.submitted:
        with form.blaming():
            act()
            return visit.done(urls.page(list_page))
    preview = None
    with form.blaming():
        preview = act(dry_run="counts")
    states: dict[Ref, Counter[TaskState]] = defaultdict(Counter)
    task_ids: dict[Ref, dict[str | None, None]] = defaultdict(dict)
    for each in preview or ():
        run = Ref(each.ref.dag_id, each.ref.run_id)
        states[run][each.state] += each.count
        task_ids[run][each.ref.task_id] = None
    return visit.page(
        "forms/bulk.html",
        back=urls.page(list_page),
        action=action,
        noun=noun,
        count=len(refs),
        carried=[pair for pair in form.pairs if pair[0] not in _OWN_FIELDS],
        digest=digest,
        has_preview=preview is not None,
        touched={run: Rollup(counts) for run, counts in states.items()},
        task_ids=task_ids,
        new_tasks=sorted(clearing.new_tasks(preview or ())),
        items_lost=clearing.items_run_again(visit.backend, preview)
        if preview and action == "clear"
        else 0,
    )
