"""The callbacks, e-mails and listeners that failed. They go when their run is deleted."""

from datetime import datetime

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from turbofan.core.reasons import Ref
from turbofan.protocol.callbacks import CallbackKind, Failure
from turbofan.store.database import insert
from turbofan.store.listing import Listing, columns
from turbofan.store.tables.runs import callback_failures, runs


class CallbackFailure(Struct, frozen=True):
    id: str
    run: int
    dag_id: str
    run_id: str
    task_id: str | None
    """`None` for one of the run itself."""
    map_index: int
    try_number: int | None
    at: datetime
    kind: CallbackKind
    name: str
    error: str
    log: str

    @property
    def ref(self) -> Ref:
        return Ref(self.dag_id, self.run_id, self.task_id, self.map_index)


CALLBACK_FAILURES = Listing(
    CallbackFailure,
    callback_failures.join(runs),
    columns(callback_failures) | columns(runs, ("dag_id", "run_id")),
    key=("id",),
)


def add(
    connection: Connection,
    id: str,
    run_pk: int,
    ref: Ref,
    try_number: int | None,
    at: datetime,
    failure: Failure,
) -> bool:
    """Returns whether it is new."""
    row = {"id": id, "run": run_pk, "task_id": ref.task_id, "map_index": ref.map_index}
    row |= {"try_number": try_number, "at": at, **msgspec.structs.asdict(failure)}
    statement = insert(connection, callback_failures).on_conflict_do_nothing()
    return bool(connection.execute(statement.returning(callback_failures.c.id), row).first())
