"""`turbofan dags next-execution`."""

from typing import Annotated, Literal

import typer

from turbofan.cli import lookup, store
from turbofan.cli.options import DagId, Format
from turbofan.cli.output import say, show, warn
from turbofan.core.spec import RunSlot, ScheduleSpec
from turbofan.core.states import RunType
from turbofan.errors import Invalid
from turbofan.store.queries.dags import get_dag
from turbofan.store.queries.runs import RUNS

Field = Literal["logical_date", "data_interval.start", "data_interval.end", "run_after"]


def next_execution(
    dag_id: DagId,
    count: Annotated[int, typer.Option("-n", "--num-executions", min=1, max=10_000)] = 1,
    field: Annotated[Field, typer.Option()] = "logical_date",
    table: Annotated[bool, typer.Option("--table", help="Show every field.")] = False,
) -> None:
    """Print the logical dates of a DAG's next scheduled runs."""
    with store.read() as connection:
        dag = get_dag(connection, dag_id)
        scheduled = RUNS.where(dag_id=dag_id, run_type=RunType.SCHEDULED)
        run = scheduled.order_by("-run_after").first(connection)
    schedule = lookup.spec(dag_id).schedule
    slots = []
    if dag.next_run_after:
        interval = (dag.next_data_interval_start, dag.next_data_interval_end)
        slots.append(RunSlot(dag.next_run_after, dag.next_logical_date, *interval))
    if schedule.is_timed and len(slots) < count:
        last = lookup.slot_of(run) if run else None
        slots += _following(schedule, slots[-1] if slots else last, count - len(slots))
    rows = [
        {
            "logical_date": slot.logical_date,
            "data_interval.start": slot.data_interval_start,
            "data_interval.end": slot.data_interval_end,
            "run_after": slot.run_after,
        }
        for slot in slots
    ]
    if table:
        show(rows, Format.TABLE)
    else:
        for value in [row[field] for row in rows] or [None]:
            say(value.isoformat() if value else "None")
    if len(slots) < count:
        warn(f"DAG {dag_id!r} has no {'further ' if slots else ''}scheduled run.")
    elif dag.is_paused:
        warn(f"DAG {dag_id!r} is paused.")


def _following(schedule: ScheduleSpec, last: RunSlot | None, count: int) -> list[RunSlot]:
    import asyncio

    from turbofan.protocol.work import NextSlot, Plan
    from turbofan.worker.planner import Planner
    from turbofan.worker.process.zygote import Zygote

    async def ask() -> list[RunSlot]:
        zygote = Zygote(store.settings())
        planner = Planner(zygote)
        slots: list[RunSlot] = []
        try:
            while len(slots) < count:
                answer = await planner.plan(
                    Plan(0, schedule, NextSlot(slots[-1] if slots else last))
                )
                if answer.error:
                    raise Invalid(answer.error)
                if not answer.slots:
                    break
                slots.append(answer.slots[0])
        finally:
            await planner.close()
            await zygote.close()
        return slots

    return asyncio.run(ask())
