"""A stream's report: its checkpoints, progress and failed items, and what it may start."""

import msgspec

from turbofan.core.demands import Allowance
from turbofan.core.model import Instance
from turbofan.core.states import TaskState
from turbofan.protocol.streams import (
    GetStreamHeads,
    Producer,
    ReportStream,
    StreamHeads,
    StreamReply,
)
from turbofan.scheduler.sdk.registry import Caller, Reply, answers, owner_of
from turbofan.scheduler.transaction import Transaction
from turbofan.store.tasks import streams, taskdata
from turbofan.store.tasks.streams import ShardInput

_WONT_READ_AGAIN = (TaskState.RUNNING, TaskState.SUCCESS, TaskState.FAILED, TaskState.SKIPPED)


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
    digest = report.input_digest
    is_unstable = digest is not None and not _agree_on_input(tx, caller.instance, digest)

    if report.head:
        tx.engine.record_head(caller.instance, report.head)

    allowances, settled = [], []
    # A task that has become a stream since its run began has nothing to draw on but its own slots.
    if report.demands and caller.instance.spec.stream:
        allowances = tx.engine.allow_steps(caller.instance, report.demands)
    elif report.demands:
        allowances = [Allowance() for _ in report.demands]
    if report.settled:
        settled = streams.settled_shards(tx.connection, owner.run, owner.task_id)
    spec = caller.instance.spec
    shards = spec.length if isinstance(spec.length, int) and not spec.mapped_group else 1
    reply: Reply = msgspec.to_builtins(
        StreamReply(shards, tuple(allowances), tuple(settled), is_unstable)
    )
    return reply


@answers(GetStreamHeads, reads_runs=False)
def get_heads(tx: Transaction, caller: Caller, request: GetStreamHeads) -> Reply:
    node = caller.run.nodes.get(request.task_id)
    producers = []
    for _, instance in sorted(node.instances.items()) if node else ():
        number, (of_process, head) = instance.process_number, instance.head or (None, None)
        if instance.state is not TaskState.REMOVED:
            producers.append(
                Producer(instance.state, number, head if of_process == number else None)
            )
    reply: Reply = msgspec.to_builtins(StreamHeads(tuple(producers)))
    return reply


def _agree_on_input(tx: Transaction, shard: Instance, digest: str) -> bool:
    """Clear the shards that read another input than this one, which is the latest to read it.

    False if this shard was cleared for that reason and still reads something else. Were it to
    clear the others in turn, an input that differs at each reading would keep them all running.
    """
    inputs = streams.shard_inputs(tx.connection, shard.run.id, shard.task_id)
    streams.put_shard_input(tx.connection, shard.key, ShardInput(digest, shard.try_number))
    expected = inputs.pop(shard.map_index, None)
    if expected and expected.try_number is None and expected.digest != digest:
        return False
    stale = [
        other
        for index, read in inputs.items()
        if read.digest != digest
        and (other := shard.node.instances.get(index))
        and other.state in _WONT_READ_AGAIN
        and other.try_number == read.try_number
    ]
    for other in stale:
        streams.put_shard_input(tx.connection, other.key, ShardInput(digest, None))
    tx.engine.clear(shard.run, stale, f"shard {shard.map_index} has read a newer input")
    return True
