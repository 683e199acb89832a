"""Reading task instances, their tries and what they wait for."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

from fastapi import Depends
from pydantic import BeforeValidator

from turbofan.api.bodies import ANY, Integer, unless_any
from turbofan.api.context import Api
from turbofan.api.documents import class_name, display_name, instance_documents, try_document
from turbofan.api.routing import RUN, TASK, V2, Document, Router
from turbofan.api.search import (
    Filter,
    Query,
    Search,
    Text,
    left_to_route,
    open_ranges,
    patterns,
    ranges,
    sortable,
)
from turbofan.core.spec import TaskSpec
from turbofan.core.states import FINISHED, TaskState
from turbofan.errors import Invalid, NotFound
from turbofan.operations.backend import Backend
from turbofan.protocol.commands import Why
from turbofan.store.access.users import Role
from turbofan.store.listing import Listing, pattern_matcher
from turbofan.store.queries.dags import get_dag
from turbofan.store.queries.instances import (
    INSTANCES,
    InstanceRecord,
    Try,
    get_instance,
    list_tries,
)
from turbofan.store.queries.runs import RUNS, get_run

router = Router(V2)

_State = Annotated[
    TaskState,
    BeforeValidator(lambda state: TaskState.NONE if state in (None, "no_status") else state),
]

_ORDER = sortable(
    "state",
    "duration",
    "start_date",
    "end_date",
    "map_index",
    "try_number",
    "logical_date",
    "run_after",
    "data_interval_start",
    "data_interval_end",
    "rendered_map_index",
    "operator",
    id="run",
)
_SHARED = {
    **ranges("run_after", "logical_date"),
    **ranges("duration", of=float),
    "state": Filter(list[_State]),
    "pool": Filter(list[Text]),
    "queue": Filter(list[Text]),
}
_OF_ONE_TASK = {
    **_SHARED,
    **ranges("updated_at"),
    **open_ranges("start_date", "end_date"),
    **patterns("pool_name", "pool"),
    **patterns("queue_name", "queue"),
    **patterns("rendered_map_index", "map_label"),
    **patterns("operator_name", "operator"),
    "version_number": Filter(list[Integer]),
    "try_number": Filter(list[Integer]),
    "operator": left_to_route(list[Text]),
    "map_index": Filter(list[Integer]),
}
_MAPPED = Search(_OF_ONE_TASK, _ORDER, ("map_index",))
_LISTING = Search(
    {
        **_OF_ONE_TASK,
        **patterns("dag_id"),
        **patterns("run_id"),
        **dict.fromkeys(patterns("task_display_name"), left_to_route()),
        "task_id": Filter(),
        "task_group_id": left_to_route(),
    },
    _ORDER,
    ("map_index",),
    has_cursor=True,
)
_BATCH = Search(
    {
        **_SHARED,
        **ranges("start_date", "end_date"),
        "dag_ids": Filter(list[Text], "dag_id"),
        "dag_run_ids": Filter(list[Text], "run_id"),
        "task_ids": Filter(list[Text], "task_id"),
    },
    _ORDER,
)


@router.get(RUN + "/taskInstances")
def list_instances(
    api: Api, dag_id: str, run_id: str, query: Annotated[Query, Depends(_LISTING)]
) -> Document:
    listing = instances_in(api, dag_id, run_id)
    if "task_group_id" in query.given:
        if dag_id == ANY:
            raise Invalid(f"task_group_id needs one DAG in the path, not {ANY!r}.")
        definition = api.current(dag_id) if run_id == ANY else api.of_run(dag_id, run_id)
        listing = listing.where(task_id=definition.tasks_of_group(query.given["task_group_id"]))
    return _page(api, dag_id, run_id, query, listing)


@router.post(RUN + "/taskInstances/list", role=Role.VIEWER)
def list_instances_in_batch(
    api: Api, dag_id: Literal["~"], run_id: Literal["~"], body: dict[str, Any]
) -> Document:
    return _page(api, dag_id, run_id, _BATCH.from_body(api, body), INSTANCES)


@router.get(TASK + "/listMapped")
def list_mapped(
    api: Api, dag_id: str, run_id: str, task_id: str, query: Annotated[Query, Depends(_MAPPED)]
) -> Document:
    mapped = instances_in(api, dag_id, run_id).where(task_id=task_id, map_index_gte=0)
    with api.read() as connection:
        has_expanded = mapped.first(connection) is not None
    if not has_expanded and api.of_run(dag_id, run_id).task(task_id).length is None:
        raise NotFound(f"Task {task_id!r} of DAG {dag_id!r} is not mapped.")
    return _page(api, dag_id, run_id, query, mapped)


@router.get(TASK + "/dependencies")
@router.get(TASK + "/{map_index:index}/dependencies")
def list_dependencies(
    api: Api, dag_id: str, run_id: str, task_id: str, map_index: Integer = -1
) -> Document:
    instance = find_instance(api, dag_id, run_id, task_id, map_index)
    waiters = []
    if instance.state not in FINISHED:
        waiters = api.ask(Why(dag_id, run_id, task_id, map_index))
    return {"dependencies": [{"name": w.reason.kind, "reason": w.reason.text} for w in waiters]}


@router.get(TASK + "/tries")
@router.get(TASK + "/{map_index:index}/tries")
def show_tries(
    api: Api, dag_id: str, run_id: str, task_id: str, map_index: Integer = -1
) -> Document:
    tries = find_tries(api, dag_id, run_id, task_id, map_index)
    return {"task_instances": [try_document(api, t) for t in tries], "total_entries": len(tries)}


@router.get(TASK + "/tries/{try_number}")
@router.get(TASK + "/{map_index:index}/tries/{try_number}")
def show_try(
    api: Api, dag_id: str, run_id: str, task_id: str, try_number: Integer, map_index: Integer = -1
) -> Document:
    return try_document(api, find_try(api, dag_id, run_id, task_id, map_index, try_number))


@router.get(TASK)
def show_instance(api: Api, dag_id: str, run_id: str, task_id: str) -> Document:
    return show_mapped_instance(api, dag_id, run_id, task_id, -1)


@router.get(TASK + "/{map_index:index}")
def show_mapped_instance(
    api: Api, dag_id: str, run_id: str, task_id: str, map_index: Integer
) -> Document:
    return instance_documents(api, [find_instance(api, dag_id, run_id, task_id, map_index)])[0]


def instances_in(api: Backend, dag_id: str, run_id: str) -> Listing[InstanceRecord]:
    """The instances that a path names, where the run, or the DAG and the run, can be `~`."""
    with api.read() as connection:
        if run_id != ANY:
            if dag_id == ANY:
                raise Invalid(f"A path that names a run needs its dag_id, not {ANY!r}.")
            return INSTANCES.where(run=get_run(connection, dag_id, run_id).id)
        if dag_id != ANY:
            get_dag(connection, dag_id)
    return INSTANCES.where(dag_id=unless_any(dag_id))


def find_instance(
    api: Backend, dag_id: str, run_id: str, task_id: str, map_index: int
) -> InstanceRecord:
    with api.read() as connection:
        return get_instance(connection, dag_id, run_id, task_id, map_index)


def find_tries(api: Backend, dag_id: str, run_id: str, task_id: str, map_index: int) -> list[Try]:
    """As in Airflow, an instance that has never run stands for a try number 0."""
    with api.read() as connection:
        instance = get_instance(connection, dag_id, run_id, task_id, map_index)
        return list_tries(connection, instance) or [instance]


def find_try(
    api: Backend, dag_id: str, run_id: str, task_id: str, map_index: int, try_number: int
) -> Try:
    tries = find_tries(api, dag_id, run_id, task_id, map_index)
    for found in tries:
        if found.try_number == try_number:
            return found
    raise NotFound(f"{tries[-1].ref} has no try {try_number}. Its last is {tries[-1].try_number}.")


def _page(
    api: Backend, dag_id: str, run_id: str, query: Query, listing: Listing[InstanceRecord]
) -> Document:
    for is_wanted in _spec_filters(query):
        tasks = {
            version: [
                task.task_id for task in api.definition(version).spec.tasks if is_wanted(task)
            ]
            for version in _versions(api, dag_id, run_id)
        }
        listing = listing.where(tasks_by_version=tasks)
    with api.read() as connection:
        page = query.page(connection, listing)
    return {"task_instances": instance_documents(api, page.items), **page.totals}


def _spec_filters(query: Query) -> Iterator[Callable[[TaskSpec], bool]]:
    """The filters on what is in a task's spec, and not in the rows of its instances."""
    given = query.given
    if "operator" in given:
        yield lambda task: class_name(task) in given["operator"]
    if "task_display_name_pattern" in given:
        contains = pattern_matcher(given["task_display_name_pattern"], is_prefix=False)
        yield lambda task: contains(display_name(task))
    if "task_display_name_prefix_pattern" in given:
        starts = pattern_matcher(given["task_display_name_prefix_pattern"], is_prefix=True)
        yield lambda task: starts(display_name(task))


def _versions(api: Backend, dag_id: str, run_id: str) -> list[int]:
    runs = RUNS.where(dag_id=unless_any(dag_id), run_id=unless_any(run_id))
    with api.read() as connection:
        return [version for (version,) in runs.count_by(connection, "version_id") if version]
