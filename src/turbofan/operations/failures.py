"""What went wrong: the tasks that failed a run, and failures that have one error."""

import hmac
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from turbofan.core.reasons import Ref
from turbofan.core.states import RunCause, RunState, TaskState
from turbofan.operations.backend import Backend, Definition
from turbofan.operations.masking import masker_of
from turbofan.operations.rollup import RunRollup
from turbofan.store.queries.instances import EARLIER_TRIES, INSTANCES, Try
from turbofan.store.queries.runs import RunRecord
from turbofan.store.queries.trouble import FailureCount, failure_counts

MOST_CULPRITS = 5
MOST_COUNTS = 5000
"""Of different causes and tasks. Older failures than these are in no group."""

_NUMBER_OR_ID = re.compile(r"\b[0-9a-f-]{8,}\b|\d+")

Blame = Literal["failed", "failed_earlier", "not_run"]
"""After `failed_earlier`, the task was cleared or marked, and the tasks after it were not."""


class Culprit(NamedTuple):
    ref: Ref
    blame: Blame
    try_number: int
    cause: str


@dataclass(frozen=True)
class ErrorGroup:
    """Failures whose causes differ only in numbers and ids, or after their first line."""

    key: str
    """Names it in an address, and reveals nothing of the error."""
    counts: list[FailureCount]
    """The latest first. Their causes are not masked."""

    @property
    def instances(self) -> int:
        return sum(each.instances for each in self.counts)

    @property
    def tasks(self) -> list[tuple[str, str]]:
        """DAG and task ids, the most frequent first."""
        found: Counter[tuple[str, str]] = Counter()
        for each in self.counts:
            found[each.dag_id, each.task_id] += each.instances
        return [task for task, _ in found.most_common()]


def by_error(backend: Backend, after: datetime | None, before: datetime | None) -> list[ErrorGroup]:
    """The largest group first."""
    with backend.read() as connection:
        counts = failure_counts(connection, after, before, MOST_COUNTS)
    alike = defaultdict(list)
    for each in counts:
        alike[_NUMBER_OR_ID.sub("#", each.cause.partition("\n")[0][:300])].append(each)
    secret = backend.database.cipher.derive("error groups")
    groups = (
        ErrorGroup(hmac.digest(secret, error.encode(), "sha256").hex()[:12], found)
        for error, found in alike.items()
    )
    return sorted(groups, key=lambda group: -group.instances)


def errors_of(backend: Backend, groups: list[ErrorGroup]) -> dict[str, str]:
    """The latest cause in each group, masked, by the group's key."""
    masker = masker_of(backend, (group.counts[0].last_run for group in groups))
    return {group.key: masker.text(group.counts[0].cause) for group in groups}


def culprits(
    backend: Backend, run: RunRecord, tally: RunRollup, definition: Definition | None
) -> list[Culprit]:
    """The first few task instances to blame for a failed run, with their causes masked."""
    if run.state is not RunState.FAILED:
        return []
    with backend.read() as connection:
        failed = INSTANCES.where(run=run.id, state=TaskState.FAILED)
        found: list[tuple[Try | None, Blame]] = [
            (failed.where(task_id=task_id).first(connection), "failed")
            for task_id in tally.failed_task_ids[:MOST_CULPRITS]
        ]
        if not found and definition and run.cause == RunCause.TASK_FAILURE:
            found += _behind_undone_tasks(connection, run, tally, definition)
    masker = masker_of(backend, [run.id])
    named = (Culprit(t.ref, blame, t.try_number, masker.text(t.cause)) for t, blame in found if t)
    return list(dict.fromkeys(named))


def _behind_undone_tasks(
    connection: Connection, run: RunRecord, tally: RunRollup, definition: Definition
) -> Iterator[tuple[Try | None, Blame]]:
    instances = INSTANCES.where(run=run.id)
    undone = {n for n in tally.task_ids if TaskState.UPSTREAM_FAILED in tally.of([n]).counts}
    firsts = [
        task
        for task in definition.spec.tasks
        if task.task_id in undone and undone.isdisjoint(task.upstream)
    ]
    for task in firsts[:MOST_CULPRITS]:
        before = [*task.upstream, *task.setups]
        tries = EARLIER_TRIES.where(run=run.id, task_id=before, state=TaskState.FAILED)
        if earlier := tries.order_by("-end_date").first(connection):
            yield earlier, "failed_earlier"
        else:
            own = instances.where(task_id=task.task_id, state=TaskState.UPSTREAM_FAILED)
            yield own.first(connection), "not_run"
    if not firsts:
        yield instances.where(halted=True).first(connection), "not_run"
