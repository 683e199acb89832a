"""A stream's report: its checkpoints, progress and failed items, and the lanes that it wants."""

import msgspec

from turbofan.core.spec import DEFAULT_POOL
from turbofan.protocol.streams import ReportStream, StreamReply
from turbofan.scheduler.sdk.registry import Caller, Reply, answers, owner_of
from turbofan.scheduler.transaction import Transaction
from turbofan.store.tasks import streams, taskdata


@answers(ReportStream, reads_runs=False)
def report_stream(tx: Transaction, caller: Caller, report: ReportStream) -> Reply:
    owner = owner_of(caller)
    assert caller.instance is not None
    for key, text in report.checkpoints.items():
        taskdata.put_task_state(tx.connection, owner, key, text, tx.now, None)
    if report.replace_failures:
        streams.delete_all_failures(tx.connection, owner)
    streams.delete_failures(tx.connection, owner, report.recovered)
    streams.put_failures(tx.connection, owner, report.failures)
    if report.progress:
        settled_try = caller.instance.try_number if report.settled else None
        streams.put_progress(tx.connection, owner, report.progress, settled_try, tx.now)

    lanes, settled = None, []
    pool = caller.instance.pool
    if report.lanes and pool and pool.name != DEFAULT_POOL:
        lanes = tx.engine.adjust_lanes(caller.attempt_id, report.lanes.held, report.lanes.wanted)
    if report.settled:
        tx.flush()
        settled = streams.settled_shards(tx.connection, owner.run, owner.task_id)
    spec = caller.instance.spec
    shards = spec.length if isinstance(spec.length, int) and not spec.mapped_group else 1
    reply: Reply = msgspec.to_builtins(StreamReply(shards, lanes, tuple(settled)))
    return reply
