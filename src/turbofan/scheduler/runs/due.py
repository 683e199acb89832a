"""Counting the runs that unpausing a DAG would start."""

from turbofan.protocol.commands import CountDueRuns
from turbofan.protocol.work import NextSlot
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.runs.schedules import Schedules
from turbofan.scheduler.runs.timetables import Timetables
from turbofan.scheduler.transaction import Transaction


@handles(CountDueRuns, read_only=True)
def count_due_runs(
    tx: Transaction, query: CountDueRuns, *, schedules: Schedules, timetables: Timetables
) -> int:
    followed = schedules.followed.get(query.dag_id)
    if followed is None or followed.error:
        return 0
    question = NextSlot(followed.last, followed.changed_at, due_by=query.at)
    slots = timetables.slots_for_message(tx, followed.in_force, question, None)
    return sum(slot.run_after <= query.at for slot in slots)
