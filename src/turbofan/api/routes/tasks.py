"""The tasks of a DAG's current version."""

from collections import defaultdict
from datetime import timedelta

from turbofan.api.context import Api
from turbofan.api.documents import display_name, params_document
from turbofan.api.routing import V2, Document, Router
from turbofan.core.spec import TaskSpec
from turbofan.errors import Invalid
from turbofan.masking.names import MASK
from turbofan.operations.backend import Backend, Definition

router = Router(V2 + "/dags/{dag_id}/tasks")

SORTABLE = (
    "task_id",
    "task_display_name",
    "owner",
    "start_date",
    "end_date",
    "trigger_rule",
    "depends_on_past",
    "wait_for_downstream",
    "retries",
    "queue",
    "pool",
    "pool_slots",
    "execution_timeout",
    "retry_delay",
    "retry_exponential_backoff",
    "priority_weight",
    "weight_rule",
    "ui_color",
    "ui_fgcolor",
    "operator_name",
)


@router.get("")
def list_tasks(api: Api, dag_id: str, order_by: str = "task_id") -> Document:
    field = order_by.removeprefix("-")
    if field not in SORTABLE:
        raise Invalid(f"Cannot order by {field[:100]!r}. Use one of: {', '.join(SORTABLE)}.")
    definition = api.current(dag_id)
    tasks = _documents(api, definition, definition.spec.tasks)

    def place(task: Document) -> tuple[bool, object]:
        value = task[field]
        return value is None, tuple(value.values()) if isinstance(value, dict) else value

    tasks.sort(key=place, reverse=field != order_by)
    return {"tasks": tasks, "total_entries": len(tasks)}


@router.get("/{task_id}")
def show_task(api: Api, dag_id: str, task_id: str) -> Document:
    definition = api.current(dag_id)
    return _documents(api, definition, (definition.task(task_id),))[0]


def _documents(api: Backend, definition: Definition, tasks: tuple[TaskSpec, ...]) -> list[Document]:
    downstream = defaultdict(list)
    for task in definition.spec.tasks:
        for parent in task.upstream:
            downstream[parent].append(task.task_id)
    params = params_document(api, definition.spec.params)
    return [_document(task, sorted(downstream[task.task_id]), params) for task in tasks]


def _own_params(task: TaskSpec) -> Document:
    """The parse has masked them, but for those that only their format marks as secret."""
    return {
        name: param | {"value": MASK} if param["schema"].get("format") == "password" else param
        for name, param in task.details.get("params", {}).items()
    }


def _document(task: TaskSpec, downstream: list[str], dag_params: Document) -> Document:
    details = task.details
    return {
        "task_id": task.task_id,
        "task_display_name": display_name(task),
        "owner": details.get("owner"),
        "start_date": task.start_date,
        "end_date": task.end_date,
        "trigger_rule": task.trigger_rule,
        "depends_on_past": task.depends_on_past,
        "wait_for_downstream": task.wait_for_downstream,
        "retries": task.retries,
        "queue": task.queue,
        "pool": task.pool,
        "pool_slots": task.pool_slots,
        "execution_timeout": details.get("execution_timeout"),
        "retry_delay": _time_delta(task.retry_delay_s),
        "retry_exponential_backoff": task.retry_backoff,
        "priority_weight": details.get("priority_weight"),
        "weight_rule": details.get("weight_rule"),
        "ui_color": details.get("ui_color"),
        "ui_fgcolor": details.get("ui_fgcolor"),
        "template_fields": details.get("template_fields", []),
        "downstream_task_ids": downstream,
        "doc_md": details.get("doc_md"),
        "operator_name": task.operator,
        "params": dag_params | _own_params(task),
        "class_ref": details.get("class_ref"),
        "is_mapped": task.length is not None,
        "extra_links": details.get("extra_links", []),
    }


def _time_delta(seconds: float) -> Document:
    delta = timedelta(seconds=seconds)
    return {
        "__type": "TimeDelta",
        "days": delta.days,
        "seconds": delta.seconds,
        "microseconds": delta.microseconds,
    }
