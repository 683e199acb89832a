"""Clearing, marking, cancelling, annotating and deleting. Each form first shows what it touches."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Response

from turbofan.core.reasons import Ref
from turbofan.core.states import TaskState
from turbofan.errors import Invalid
from turbofan.operations import bulk, clearing, runs, selection
from turbofan.operations.rollup import Rollup
from turbofan.protocol.commands import (
    DryRun,
    Selection,
    Touched,
)
from turbofan.store.queries.instances import get_instance
from turbofan.store.queries.runs import get_run
from turbofan.web import urls
from turbofan.web.visit import FORM, Operator, Visit

router = APIRouter()

MARKS: tuple[Literal["success", "failed"], ...] = ("success", "failed")


@router.api_route(urls.RUN + "/clear", methods=FORM)
def clear(visit: Operator, dag_id: str, run_id: str) -> Response:
    form, ref = visit.form, _subject(visit, dag_id, run_id)
    with visit.read() as connection:
        source = get_run(connection, dag_id, run_id).source
    is_pinned = bool(source and source.bundle_version)
    if not form["latest_version"]:
        form.fill({"latest_version": clearing.takes_latest_version(visit.backend, dag_id)})
    return _preview_or_apply(
        visit,
        "forms/clear.html",
        ref,
        lambda dry_run: clearing.clear(
            visit.actor,
            _selection(visit, ref),
            only_failed=form.flag("only_failed"),
            latest_version=form.flag("latest_version") if is_pinned else None,
            previewed_new_tasks=previewed_new_tasks(visit),
            dry_run=dry_run,
        ),
        starts_streams_over=not form.flag("only_failed"),
        is_pinned=is_pinned,
    )


@router.api_route(urls.RUN + "/resume", methods=FORM)
def resume(visit: Operator, dag_id: str, run_id: str) -> Response:
    ref = _subject(visit, dag_id, run_id)
    new_tasks = previewed_new_tasks(visit)
    return _preview_or_apply(
        visit,
        "forms/resume.html",
        ref,
        lambda dry_run: bulk.apply(
            visit.actor, [ref], "retry", previewed_new_tasks=new_tasks, dry_run=dry_run
        ),
    )


@router.api_route(urls.RUN + "/retry_items", methods=FORM)
def retry_items(visit: Operator, dag_id: str, run_id: str) -> Response:
    visit.form.text("task", required=True)
    ref = _subject(visit, dag_id, run_id)
    retry = partial(
        clearing.retry_failed_items,
        visit.actor,
        ref,
        previewed_new_tasks=previewed_new_tasks(visit),
    )
    return _preview_or_apply(visit, "forms/retry_items.html", ref, retry)


@router.api_route(urls.RUN + "/mark", methods=FORM)
def mark(visit: Operator, dag_id: str, run_id: str) -> Response:
    ref = _subject(visit, dag_id, run_id)
    state = visit.form.choice("state", MARKS, required=True) or "failed"
    if ref.task_id is None:
        action = partial(runs.mark, visit.actor, ref, state)
    else:
        action = partial(clearing.mark, visit.actor, _selection(visit, ref), state)
    return _preview_or_apply(visit, "forms/mark.html", ref, action)


@router.api_route(urls.RUN + "/cancel", methods=FORM)
def cancel(visit: Operator, dag_id: str, run_id: str) -> Response:
    ref = _subject(visit, dag_id, run_id)
    if ref.task_id is None:
        action = partial(runs.cancel, visit.actor, ref)
    else:
        action = partial(clearing.cancel, visit.actor, _selection(visit, ref))
    return _preview_or_apply(visit, "forms/cancel.html", ref, action)


@router.api_route(urls.RUN + "/note", methods=FORM)
def note(visit: Operator, dag_id: str, run_id: str) -> Response:
    form, ref = visit.form, _subject(visit, dag_id, run_id)
    if visit.submitted:
        with form.blaming("note"):
            runs.set_notes(visit.actor, [ref], form.optional("note"))
            return visit.done(urls.task(ref))
    with visit.read() as connection:
        if ref.task_id is None:
            form.fill({"note": get_run(connection, dag_id, run_id).note})
        else:
            instance = get_instance(connection, dag_id, run_id, ref.task_id, ref.map_index)
            form.fill({"note": instance.note})
    return visit.page("forms/note.html", ref=ref)


@router.api_route(urls.RUN + "/delete", methods=FORM)
def delete(visit: Operator, dag_id: str, run_id: str) -> Response:
    with visit.read() as connection:
        run = get_run(connection, dag_id, run_id)
    if visit.submitted:
        with visit.form.blaming():
            runs.delete(visit.actor, dag_id, [run_id])
            return visit.done(urls.dag(dag_id))
    return visit.page("forms/delete_run.html", run=run, tally=visit.tally(run).whole)


def _subject(visit: Visit, dag_id: str, run_id: str) -> Ref:
    form = visit.form
    index = form.integer("map_index")
    # Going on without it would widen the action to every instance, or to the whole run.
    if form.errors or (index is not None and not form["task"]):
        raise Invalid("This address does not name a task instance. Go back and try again.")
    return Ref(dag_id, run_id, form["task"] or None, -1 if index is None else index)


def _selection(visit: Visit, ref: Ref) -> Selection:
    form = visit.form
    return selection.of_ref(ref, upstream=form.flag("upstream"), downstream=form.flag("downstream"))


def previewed_new_tasks(visit: Visit) -> frozenset[str] | None:
    return frozenset(visit.form.every("new_task")) if visit.form.flag("previewed") else None


def _preview_or_apply(
    visit: Visit,
    template: str,
    ref: Ref,
    action: Callable[[DryRun], list[Touched]],
    starts_streams_over: bool = False,
    **values: Any,
) -> Response:
    can_preview = not visit.form.errors
    if visit.submitted:
        with visit.form.blaming():
            action(False)
            return visit.done(urls.task(ref))
    preview = None
    if can_preview:
        with visit.form.blaming():
            preview = action("counts")
    counts: dict[Ref, Counter[TaskState]] = defaultdict(Counter)
    for each in preview or ():
        counts[_of_task(each)][each.state] += each.count
    return visit.page(
        template,
        ref=ref,
        items_lost=clearing.items_run_again(visit.backend, preview)
        if preview and starts_streams_over
        else 0,
        has_preview=preview is not None,
        touched={task: Rollup(states) for task, states in counts.items()},
        new={_of_task(each) for each in preview or () if each.is_new},
        side_effects={_of_task(each) for each in preview or () if each.is_side_effect},
        **values,
    )


def _of_task(touched: Touched) -> Ref:
    return Ref(touched.ref.dag_id, touched.ref.run_id, touched.ref.task_id)
