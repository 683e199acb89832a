"""Keeps each failed callback, e-mail or listener: in the store, the server's log and a count."""

import logging
from collections import Counter

from turbofan.core.model import Instance, Run
from turbofan.core.reasons import Ref
from turbofan.core.states import TaskState
from turbofan.protocol.callbacks import CallbackKind, Failure
from turbofan.scheduler.transaction import Transaction
from turbofan.store.runs import callback_failures, state_writes

log = logging.getLogger(__name__)


class CallbackFailures:
    def __init__(self) -> None:
        self.counts: Counter[CallbackKind] = Counter()

    def add(
        self, tx: Transaction, id: str, run: Run, ref: Ref, try_number: int | None, failure: Failure
    ) -> None:
        if callback_failures.add(tx.connection, id, run.id, ref, try_number, tx.now, failure):
            state_writes.mark_changed(tx.connection, [run.id], tx.revision)
            tx.changed = True
            self.counts[failure.kind] += 1
            subject = f"run {run.run_id} of {ref if ref.task_id else run.dag_id}"
            log.error("The %s failed in %s: %r", failure.name, subject, failure.error)

    def add_of_task(self, tx: Transaction, id: str, instance: Instance, failure: Failure) -> None:
        """The end of a task's process is a failure only if it had callbacks to run."""
        if failure.kind != "process" or _has_callbacks_due(instance):
            self.add(tx, id, instance.run, instance.ref, instance.try_number, failure)


def _has_callbacks_due(instance: Instance) -> bool:
    if not (instance.attempt and instance.attempt.ran_hooks):
        return False
    if instance.state in (TaskState.FAILED, TaskState.UP_FOR_RETRY):
        return instance.spec.has_failure_hooks
    has_ended = instance.state in (TaskState.SUCCESS, TaskState.SKIPPED)
    return has_ended and instance.spec.has_success_hooks
