"""One task instance, the instances of a mapped task, and a task's history."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response

from turbofan.core.pace import rate_text
from turbofan.core.reasons import Ref
from turbofan.core.spec import TaskSpec
from turbofan.errors import NotFound
from turbofan.masking.masker import Masker
from turbofan.operations.links import extra_links
from turbofan.operations.masking import masker_of
from turbofan.operations.streams import progress_in_run
from turbofan.operations.values import readable
from turbofan.store.queries.instances import (
    INSTANCES,
    InstanceRecord,
    Try,
    list_tries,
)
from turbofan.store.queries.taskdata import FAILED_ITEMS, RENDERED, XCOMS
from turbofan.store.tasks.questions import QUESTIONS
from turbofan.web import reasons, urls
from turbofan.web.pages.browse import ListScope, instance_table
from turbofan.web.pages.dag import DagView
from turbofan.web.pages.run import RunView
from turbofan.web.visit import Viewer, Visit

router = APIRouter()

XCOMS_A_PAGE = 20


@dataclass(frozen=True)
class TaskView:
    visit: Visit
    of_run: RunView
    ref: Ref
    instance: InstanceRecord | None
    """`None` for a mapped task as a whole."""
    tries: list[Try]

    @property
    def key(self) -> dict[str, Any]:
        """The filter for what belongs to it."""
        index = self.ref.map_index if self.instance else None
        return {"run": self.of_run.run.id, "task_id": self.ref.task_id, "map_index": index}

    @cached_property
    def masker(self) -> Masker:
        return masker_of(self.visit.backend, [self.of_run.run.id])

    @property
    def spec(self) -> TaskSpec | None:
        definition = self.of_run.definition
        return definition.tasks.get(self.ref.task_id or "") if definition else None

    @property
    def shown_try(self) -> Try | None:
        """The one that the address names, or else the latest."""
        number = self.visit.form.integer("try_number")
        if not number:
            return self.tries[-1] if self.tries else None
        found = next((each for each in self.tries if each.try_number == number), None)
        if found is None:
            raise NotFound(f"{self.ref} has no try {number}.")
        return found

    @property
    def links(self) -> dict[str, str | None]:
        """Only the latest try has any."""
        instance, shown = self.instance, self.shown_try
        if not instance or (shown and shown.try_number != instance.try_number):
            return {}
        return extra_links(self.visit.backend, self.spec, instance)

    def page(self, template: str, **values: Any) -> Response:
        visit, run = self.visit, self.of_run.run
        task_id, map_index = self.key["task_id"], self.key["map_index"]
        with visit.read() as connection:
            progress = progress_in_run(connection, run.dag_id, run.run_id, [task_id], map_index)
            asked = QUESTIONS.where(**self.key, is_latest=True)
            question = asked.first(connection) if self.instance else None
        tally = visit.tally(run).of([task_id])
        state = self.instance.state if self.instance else tally.state
        may_wait = self.instance is None or state not in reasons.NOT_WAITING
        waiters = may_wait and reasons.in_run(visit, run, task_id, map_index)
        return visit.page(
            template,
            run=run,
            ref=self.ref,
            mask=lambda value, name=None: self.masker.value(value, name),
            task=self.spec,
            instance=self.instance,
            state=state,
            tally=tally,
            tries=self.tries,
            shown=self.shown_try,
            stream=progress.get(task_id),
            rate_text=rate_text,
            waiters=waiters or [],
            links=self.links,
            question=question,
            **values,
        )


def _load(request: Request, visit: Viewer, dag_id: str, run_id: str, task_id: str) -> TaskView:
    of_run = RunView.load(visit, dag_id, run_id)
    ref = Ref(dag_id, run_id, task_id, request.path_params.get("map_index", -1))
    of_task = INSTANCES.where(run=of_run.run.id, task_id=task_id)
    with visit.read() as connection:
        instance = of_task.where(map_index=ref.map_index).first(connection)
        if instance is None and (ref.map_index >= 0 or of_task.first(connection) is None):
            raise NotFound(f"Run {run_id!r} has no task instance {ref}.")
        tries = list_tries(connection, instance) if instance else []
    return TaskView(visit, of_run, ref, instance, tries)


Task = Annotated[TaskView, Depends(_load)]
Page = Callable[[TaskView], Response]


def tab(on: APIRouter, suffix: str) -> Callable[[Page], Page]:
    """Route a page of a task, with and without a map index."""

    def route(page: Page) -> Page:
        on.get(urls.TASK + suffix)(page)
        on.get(urls.TASK + "/mapped/{map_index:int}" + suffix)(page)
        return page

    return route


@router.get(urls.TASK + "/mapped")
def mapped(view: Task) -> Response:
    ref = view.ref
    table = instance_table(view.visit, ListScope(ref.dag_id, ref.run_id, ref.task_id))
    return view.page("task/mapped.html", table=table)


@tab(router, "/rendered_templates")
def rendered(view: Task) -> Response:
    with view.visit.read() as connection:
        found = RENDERED.where(**view.key).first(connection) if view.instance else None
    return view.page("task/rendered.html", fields=found.fields if found else {})


@tab(router, "/xcom")
def xcom(view: Task) -> Response:
    rows = view.visit.rows(XCOMS.where(**view.key), XCOMS_A_PAGE)
    return view.page("task/xcom.html", rows=rows, readable=readable)


@tab(router, "/failed_items")
def failed_items(view: Task) -> Response:
    return view.page("task/items.html", rows=view.visit.rows(FAILED_ITEMS.where(**view.key)))


@tab(router, "/details")
def details(view: Task) -> Response:
    return view.page("task/details.html")


@router.get(urls.DAG + "/tasks/{task_id:name}")
def history(visit: Viewer, dag_id: str, task_id: str) -> Response:
    view = DagView.load(visit, dag_id)
    return visit.page(
        "task/history.html",
        dag=view.dag,
        task_id=task_id,
        task=view.definition and view.definition.tasks.get(task_id),
        table=instance_table(visit, ListScope(dag_id, task_id=task_id)),
    )
