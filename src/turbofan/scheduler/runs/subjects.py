"""What clearing and marking both need: their runs and instances, and a worker for them."""

from collections.abc import Iterable

from turbofan.core import edits
from turbofan.core.model import UNMAPPED, Instance, Run
from turbofan.core.states import RunState
from turbofan.errors import Conflict, NotFound
from turbofan.protocol.commands import DryRun, Selection, Touched
from turbofan.scheduler.runs.loading import RunLoader
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.roster import Roster
from turbofan.store.runs import state_writes

Chosen = dict[Run, list[Instance]]


class Subjects:
    """Finds the runs and instances of a command, and reports those that it touches."""

    def __init__(self, tx: Transaction, loader: RunLoader, dry_run: DryRun) -> None:
        self._loader = loader
        self._tx = tx
        self._is_sampled = dry_run == "counts"
        self._counts: dict[Instance, int] = {}

    def run(self, dag_id: str, run_id: str, indexes: Iterable[int] = ()) -> Run:
        if not self._is_sampled:
            return self._loader.load(self._tx, dag_id, run_id)
        run, counts = self._loader.sample(self._tx, dag_id, run_id, {UNMAPPED, *indexes})
        self._counts |= counts
        return run

    def select(self, selection: Selection) -> Chosen:
        indexes = [index for _, index in selection.tasks or () if index is not None]
        runs = [self.run(selection.dag_id, run_id, indexes) for run_id in selection.run_ids]
        for task_id, _ in selection.tasks or ():
            if runs and not any(task_id in run.nodes for run in runs):
                raise NotFound(f"DAG '{selection.dag_id}' has no task '{task_id}' in these runs.")
        return {
            run: edits.select(
                run, selection.tasks, upstream=selection.upstream, downstream=selection.downstream
            )
            for run in runs
        }

    def count(self, instance: Instance) -> int:
        """How many instances this one stands for."""
        return self._counts.get(instance, 1)

    def touched(self, instances: Iterable[Instance], is_side_effect: bool = False) -> list[Touched]:
        return [Touched(i.ref, i.state, self.count(i), None, is_side_effect) for i in instances]


def is_orphaned(roster: Roster, run: Run) -> bool:
    """The `turbofan run` that alone executed it has ended."""
    return run.owner is not None and run.owner not in roster.workers


def require_executor(roster: Roster, run: Run) -> None:
    if is_orphaned(roster, run) and run.dag.latest is None:
        raise Conflict(
            f"Run '{run.run_id}' was executed by `turbofan run`, and no served file has DAG "
            f"'{run.dag_id}', so nothing could go on with it. Serve the file, or run it again."
        )


def hand_to_server_if_orphaned(tx: Transaction, roster: Roster, run: Run) -> None:
    if run.state is RunState.QUEUED and is_orphaned(roster, run) and run.dag.latest:
        tx.engine.hand_over(run, run.dag.latest, None)
        state_writes.update_run(tx.connection, run.id, only_task=None)
