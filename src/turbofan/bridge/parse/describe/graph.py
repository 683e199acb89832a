"""What follows from a DAG's edges: the order, the weights and the scopes of setups.

A set of tasks is an integer with one bit for each, so a union is one machine loop.
"""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from airflow.sdk import DAG

from turbofan.bridge.parse.describe.problems import Refused

Edges = Mapping[str, set[str]]


def topological_order(dag: DAG) -> list[str]:
    """Level by level, and by id within a level: a file may make its tasks from a set."""
    tasks = dag.task_dict
    unmet = {task_id: len(task.upstream_task_ids) for task_id, task in tasks.items()}
    ready = deque(sorted(task_id for task_id, count in unmet.items() if not count))
    order = []
    while ready:
        order.append(task_id := ready.popleft())
        for child in sorted(tasks[task_id].downstream_task_ids):
            unmet[child] -= 1
            if not unmet[child]:
                ready.append(child)
    if len(order) < len(tasks):
        cycle = _cycle({t: tasks[t].upstream_task_ids for t, count in unmet.items() if count})
        shown = cycle if len(cycle) <= 12 else [*cycle[:6], "...", *cycle[-5:]]
        raise Refused(
            f"DAG {dag.dag_id!r} has a cycle: {' >> '.join(shown)}. "
            "Remove one of these dependencies.",
            cycle[0],
        )
    return order


def _cycle(parents: Edges) -> list[str]:
    """Each of these tasks has a parent among them, so walking up must come round."""
    path: dict[str, None] = {}
    task_id = min(parents)
    while task_id not in path:
        path[task_id] = None
        task_id = min(parent for parent in parents[task_id] if parent in parents)
    walked = list(path)
    return [task_id, *reversed(walked[walked.index(task_id) :])]


def _reach(order: Sequence[str], edges: Edges, bit: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    """For each task, those in `bit` that `edges` lead to. Edges point to earlier tasks."""
    uses = Counter(other for task_id in order for other in edges[task_id])
    known: dict[str, int] = {}
    for task_id in order:
        reached = 0
        for other in edges[task_id]:
            uses[other] -= 1
            reached |= known[other] if uses[other] else known.pop(other)
        if uses[task_id]:
            known[task_id] = reached | 1 << bit[task_id] if task_id in bit else reached
        yield task_id, reached


def total_weights(order: Sequence[str], edges: Edges, weights: Mapping[str, int]) -> dict[str, int]:
    """Each task's weight plus that of every task that it leads to, counted once."""
    bit = {task_id: index for index, task_id in enumerate(order)}
    least = min(weights.values(), default=0)
    # A set's weight is summed one binary digit at a time, whatever the number of distinct weights.
    digits = [
        sum(1 << bit[t] for t in order if (weights[t] - least) >> digit & 1)
        for digit in range((max(weights.values(), default=0) - least).bit_length())
    ]
    totals: dict[str, int] = {}
    for task_id, reached in _reach(order, edges, bit):
        if len(edges[task_id]) == 1:
            others = totals[next(iter(edges[task_id]))]
        else:
            others = least * reached.bit_count()
            others += sum((reached & mask).bit_count() << i for i, mask in enumerate(digits))
        totals[task_id] = weights[task_id] + others
    return totals


def setup_scopes(order: Sequence[str], tasks: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    """A setup covers the tasks between it and its teardowns or, with none, all after it."""
    setups = [task_id for task_id in order if tasks[task_id].is_setup]
    if not setups:
        return {}
    teardowns = {t: index for index, t in enumerate(t for t in order if tasks[t].is_teardown)}
    ends = [
        sum(1 << teardowns[t] for t in tasks[setup].downstream_task_ids if t in teardowns)
        for setup in setups
    ]
    children = {task_id: task.downstream_task_ids for task_id, task in tasks.items()}
    parents = {task_id: task.upstream_task_ids for task_id, task in tasks.items()}
    below = dict(_reach(order[::-1], children, teardowns))
    return {
        task_id: tuple(
            setups[index]
            for index in _bits(above)
            if not ends[index] or ends[index] & below[task_id] or setups[index] in parents[task_id]
        )
        for task_id, above in _reach(order, parents, {t: i for i, t in enumerate(setups)})
    }


def _bits(number: int) -> Iterator[int]:
    while number:
        yield (number & -number).bit_length() - 1
        number &= number - 1
