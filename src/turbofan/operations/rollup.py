"""Many task instances as one state with counts: a mapped task, a group or a whole run."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from turbofan.core.states import FINISHED, TaskState
from turbofan.errors import NotFound
from turbofan.operations.backend import Backend
from turbofan.store.queries.overview import task_counts
from turbofan.store.queries.runs import get_run

_S = TaskState
MOST_NOTABLE_FIRST = (
    *(
        _S.FAILED,
        _S.AWAITING_INPUT,
        _S.RUNNING,
        _S.UP_FOR_RETRY,
        _S.RESTARTING,
        _S.QUEUED,
        _S.DEFERRED,
    ),
    *(_S.UP_FOR_RESCHEDULE, _S.SCHEDULED, _S.UPSTREAM_FAILED, _S.NONE),
    *(_S.SUCCESS, _S.SKIPPED, _S.REMOVED),
)


@dataclass(frozen=True)
class Rollup:
    counts: Mapping[TaskState, int]

    @cached_property
    def state(self) -> TaskState:
        """As in Airflow, one failure shows at once, while the other instances still run."""
        return next((state for state in MOST_NOTABLE_FIRST if self.counts.get(state)), _S.NONE)

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def finished(self) -> int:
        return sum(count for state, count in self.counts.items() if state in FINISHED)

    @property
    def parts(self) -> list[tuple[TaskState, int]]:
        """The finished first, as a progress bar shows them."""
        order = sorted(_S, key=lambda state: (state not in FINISHED, state is _S.NONE))
        return [(state, self.counts[state]) for state in order if self.counts.get(state)]


class RunRollup:
    def __init__(self, counts: Mapping[str, Mapping[TaskState, int]]) -> None:
        self._counts = counts
        self.task_ids = counts.keys()

    @classmethod
    def read(cls, backend: Backend, run_pk: int) -> "RunRollup":
        with backend.read() as connection:
            return cls(task_counts(connection, run_pk))

    def of(self, task_ids: Iterable[str]) -> Rollup:
        parts = [self._counts[task_id] for task_id in task_ids if task_id in self._counts]
        if len(parts) == 1:
            return Rollup(parts[0])
        counts: Counter[TaskState] = Counter()
        for part in parts:
            counts.update(part)
        return Rollup(counts)

    @cached_property
    def failed_task_ids(self) -> list[str]:
        return [task_id for task_id, counts in self._counts.items() if _S.FAILED in counts]

    @cached_property
    def whole(self) -> Rollup:
        return self.of(self.task_ids)


def of_task_or_group(backend: Backend, dag_id: str, run_id: str, name: str) -> Rollup:
    with backend.read() as connection:
        run_pk = get_run(connection, dag_id, run_id).id
    of_run = RunRollup.read(backend, run_pk)
    if name in of_run.task_ids:
        return of_run.of([name])
    task_ids = backend.of_run(dag_id, run_id).spec.tasks_of_group(name)
    if task_ids is None:
        raise NotFound(f"Run {run_id!r} has no task instance or task group {name!r}.")
    return of_run.of(task_ids)
