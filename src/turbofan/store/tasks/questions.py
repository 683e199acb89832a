"""The questions of human-in-the-loop tasks, and their answers."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy import Connection

from turbofan.core.reasons import Ref
from turbofan.core.spec import ParamSpec
from turbofan.core.states import TaskState
from turbofan.store.database import upsert
from turbofan.store.listing import Listing, columns
from turbofan.store.tables.runs import questions, runs, task_instances

_KEY = ("run", "task_id", "map_index", "try_number")


class Assignee(Struct, frozen=True):
    id: str
    name: str


class Question(Struct, frozen=True):
    run: int
    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    try_number: int
    attempt: str
    subject: str
    body: str | None
    options: list[str]
    defaults: list[str] | None
    multiple: bool
    params: dict[str, ParamSpec]
    assigned_users: list[Assignee]
    created_at: datetime
    responded_by: str | None = None
    responded_at: datetime | None = None
    chosen_options: list[str] | None = None
    params_input: dict[str, Any] | None = None
    is_open: bool = False
    """Its task is waiting for the answer."""

    @property
    def ref(self) -> Ref:
        return Ref(self.dag_id, self.run_id, self.task_id, self.map_index)

    @property
    def default_input(self) -> dict[str, Any]:
        return {name: param.default for name, param in self.params.items()}

    @property
    def responder(self) -> dict[str, str] | None:
        """In Airflow's form."""
        return {"id": self.responded_by, "name": self.responded_by} if self.responded_by else None

    def is_for(self, user: str | None) -> bool:
        """Turbofan's users have a name and no other id, so either of an assignee's will do."""
        names = {name for each in self.assigned_users for name in (each.id, each.name)}
        return not names or user in names


_IS_LATEST = questions.c.try_number == task_instances.c.try_number
_WAITING = (TaskState.RUNNING, TaskState.AWAITING_INPUT, TaskState.DEFERRED)
_IS_OPEN = sa.and_(
    questions.c.responded_at.is_(None),
    _IS_LATEST,
    task_instances.c.state.in_([state.value for state in _WAITING]),
)

QUESTIONS = Listing(
    Question,
    questions.join(runs).join(
        task_instances, sa.and_(*(questions.c[name] == task_instances.c[name] for name in _KEY[:3]))
    ),
    columns(questions)
    | columns(runs, ("dag_id", "run_id", "run_after", "owner"))
    | columns(task_instances, ("state", "operator", "rendered_map_index"))
    | {
        "is_latest": _IS_LATEST,
        "is_answered": questions.c.responded_at.is_not(None),
        "is_open": _IS_OPEN,
    },
    key=_KEY,
    filters={"is_open": lambda wanted: _IS_OPEN if wanted else ~_IS_OPEN},
)


def put(connection: Connection, question: Question) -> None:
    row = {column.name: getattr(question, column.name) for column in questions.c}
    upsert(connection, questions, [row])
