"""Which runs a clear or a mark reaches, and the reply that lists what it touched."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from turbofan.api.context import Backend
from turbofan.api.documents import instance_documents
from turbofan.api.routing import Document
from turbofan.core.reasons import Ref
from turbofan.errors import Invalid
from turbofan.protocol.commands import SetNote
from turbofan.store.queries.dags import get_dag
from turbofan.store.queries.instances import INSTANCES, of_instances
from turbofan.store.queries.runs import RUNS, get_run


def runs_between(
    api: Backend, dag_id: str, start: datetime | None, end: datetime | None
) -> tuple[str, ...]:
    """By logical date. With neither bound, the runs that have no logical date count too."""
    runs = RUNS.where(dag_id=dag_id, logical_date_gte=start, logical_date_lte=end)
    with api.read() as connection:
        get_dag(connection, dag_id)
        return tuple(runs.column(connection, "run_id"))


def runs_around(
    api: Backend, dag_id: str, run_id: str, past: bool, future: bool
) -> tuple[str, ...]:
    with api.read() as connection:
        date = get_run(connection, dag_id, run_id).logical_date
    if not (past or future):
        return (run_id,)
    if date is None:
        raise Invalid(
            f"Run {run_id!r} has no logical date, so it has no past or future runs. "
            "Leave out include_past and include_future."
        )
    return runs_between(api, dag_id, None if past else date, None if future else date)


def set_notes(api: Backend, refs: Iterable[Ref], note: str | None) -> None:
    for ref in refs:
        api.call(SetNote(ref, note or None))


def instances_reply(api: Backend, refs: Sequence[Ref]) -> Document:
    with api.read() as connection:
        instances = of_instances(connection, INSTANCES, refs)
    return {"task_instances": instance_documents(api, instances), "total_entries": len(instances)}
