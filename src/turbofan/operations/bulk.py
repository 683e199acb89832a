"""Retrying, clearing and marking many runs or task instances, of any DAGs.

Each command covers a few runs of one DAG, so the scheduler goes on with its work between them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from turbofan.core.reasons import Ref
from turbofan.errors import Conflict, Invalid, TurbofanError
from turbofan.operations import clearing, runs
from turbofan.operations.actor import Actor
from turbofan.operations.backend import Backend
from turbofan.protocol.commands import DryRun, Selection, Touched
from turbofan.store.listing import Listing
from turbofan.store.queries.instances import InstanceRecord
from turbofan.store.queries.runs import RunRecord

Action = Literal["retry", "clear", "success", "failed"]
ACTIONS: tuple[Action, ...] = ("retry", "clear", "success", "failed")

MOST_RUNS = 500
MOST_INSTANCES = 2000
RUNS_A_COMMAND = 20


def find(backend: Backend, listing: Listing[RunRecord] | Listing[InstanceRecord]) -> list[Ref]:
    with backend.read() as connection:
        records = listing.fetch(connection, MOST_INSTANCES + 1)
    refs = [r.ref if isinstance(r, InstanceRecord) else Ref(r.dag_id, r.run_id) for r in records]
    if len(refs) > MOST_INSTANCES or len({(ref.dag_id, ref.run_id) for ref in refs}) > MOST_RUNS:
        raise Invalid(
            f"One step can change at most {MOST_INSTANCES:,} task instances and {MOST_RUNS} runs, "
            "and more match. Narrow the filters, or act on a whole task or run."
        )
    return refs


def apply(
    actor: Actor,
    refs: Sequence[Ref],
    action: Action,
    *,
    downstream: bool = False,
    previewed_new_tasks: frozenset[str] | None = None,
    dry_run: DryRun = False,
) -> list[Touched]:
    """A retry clears only what has failed or was left undone, downstream too."""
    touched: list[Touched] = []
    changed = 0
    for selection in _selections(refs, downstream or action == "retry"):
        try:
            if action == "retry" or action == "clear":
                touched += clearing.clear(
                    actor,
                    selection,
                    only_failed=action == "retry",
                    previewed_new_tasks=previewed_new_tasks,
                    dry_run=dry_run,
                )
            elif selection.tasks:
                touched += clearing.mark(actor, selection, action, dry_run)
            else:
                for run_id in selection.run_ids:
                    touched += runs.mark(actor, Ref(selection.dag_id, run_id), action, dry_run)
                    changed += 1
                continue
            changed += len(selection.run_ids)
        except TurbofanError as error:
            if dry_run or not changed:
                raise
            raise Conflict(f"This stopped after it had changed {changed} runs. {error}") from None
    return touched


def _selections(refs: Sequence[Ref], downstream: bool) -> Iterator[Selection]:
    of_run: dict[tuple[str, str], list[tuple[str, int | None]]] = {}
    for ref in refs:
        tasks = of_run.setdefault((ref.dag_id, ref.run_id), [])
        if ref.task_id is not None:
            tasks.append((ref.task_id, ref.map_index if ref.map_index >= 0 else None))
    alike = defaultdict(list)
    for (dag_id, run_id), tasks in of_run.items():
        alike[dag_id, tuple(tasks)].append(run_id)
    for (dag_id, named), run_ids in alike.items():
        for start in range(0, len(run_ids), RUNS_A_COMMAND):
            some = tuple(run_ids[start : start + RUNS_A_COMMAND])
            yield Selection(dag_id, some, named or None, downstream=downstream and bool(named))
