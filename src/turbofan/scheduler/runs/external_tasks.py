"""Following `ExternalTaskMarker`: clearing one clears the task that it names, and all after that.

The scheduler runs no user code, so it cannot render a marker's templates. A marker that has any
runs in a process like another task, and its target is read from the fields that this rendered.
"""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from turbofan.core import edits
from turbofan.core.model import Instance, Run
from turbofan.core.spec import ExternalTask
from turbofan.core.states import TaskState
from turbofan.errors import Invalid
from turbofan.scheduler.runs.subjects import Chosen, Subjects
from turbofan.scheduler.transaction import Transaction
from turbofan.store.runs import state_reads
from turbofan.store.tasks import taskdata


def follow(
    tx: Transaction,
    subjects: Subjects,
    chosen: Chosen,
    narrow: Callable[[list[Instance]], list[Instance]],
) -> Chosen:
    """These instances and all that their markers lead to. `narrow` is the clear's filter."""
    runs = {run.id: run for run in chosen}
    found = {run: dict.fromkeys(instances) for run, instances in chosen.items()}
    # As in Airflow 2, the first marker of a chain says how long the chain may be.
    pending = [
        (instance, marker, marker.recursion_depth)
        for instances in chosen.values()
        for instance in instances
        if (marker := _marker(instance))
    ]
    for source, marker, steps_left in pending:
        for dag_id, task_id, date in _targets(tx, subjects, source, marker):
            row = state_reads.run_by_date(tx.connection, dag_id, date)
            if row is None:
                continue
            if row.id not in runs:
                runs[row.id] = subjects.run(dag_id, row.run_id)
            run = runs[row.id]
            known = found.setdefault(run, {})
            reached = narrow(edits.select(run, [(task_id, None)], upstream=False, downstream=True))
            added = [instance for instance in reached if instance not in known]
            if added and steps_left < 1:
                raise Invalid(
                    f"The chain of ExternalTaskMarkers goes on past {source.ref} in run "
                    f"'{source.run.run_id}' of DAG '{source.run.dag_id}', so nothing was cleared. "
                    "Raise the recursion_depth of its first marker."
                )
            known.update(dict.fromkeys(added))
            pending += [(i, further, steps_left - 1) for i in added if (further := _marker(i))]
    return {run: list(instances) for run, instances in found.items()}


def _marker(instance: Instance) -> ExternalTask | None:
    """The newest version counts, since it is what the other DAGs now rely on."""
    latest = instance.run.dag.latest
    vertex = latest.graph.tasks.get(instance.task_id) if latest else None
    return (vertex.spec if vertex else instance.spec).clears


def _targets(
    tx: Transaction, subjects: Subjects, source: Instance, marker: ExternalTask
) -> Iterator[tuple[str, str, datetime]]:
    targets = [(marker.dag_id, marker.task_id, marker.logical_date)]
    if marker.is_rendered:
        index = source.map_index if subjects.count(source) == 1 else None
        rendered = taskdata.rendered_of_task(tx.connection, source.run.id, source.task_id, index)
        targets = [
            (str(f.get("external_dag_id")), str(f.get("external_task_id")), f.get("logical_date"))
            for f in rendered
        ]
    for dag_id, task_id, text in targets:
        try:
            date = _date(source.run, text)
        except (ValueError, OverflowError):
            # What a marker has rendered changes only when it runs again, so that must be possible.
            if marker.is_rendered and source.state is not TaskState.SUCCESS:
                continue
            remedy = ", mark it as failed," if marker.is_rendered else ","
            raise Invalid(
                f"The ExternalTaskMarker {source.ref} in run '{source.run.run_id}' of DAG "
                f"'{source.run.dag_id}' has the logical_date {text!r}, which is no date, so "
                f"nothing was cleared. Give it one like 2024-01-31T00:00Z{remedy} and clear again."
            ) from None
        if date:
            yield dag_id, task_id, date


def _date(run: Run, text: str | None) -> datetime | None:
    if text is None:
        return run.slot.logical_date
    date = datetime.fromisoformat(str(text).strip())
    return date.astimezone(UTC) if date.tzinfo else date.replace(tzinfo=UTC)
