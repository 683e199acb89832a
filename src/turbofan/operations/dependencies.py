"""How DAGs depend on each other: through assets, triggers and sensors."""

from collections import defaultdict, deque
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from turbofan.operations import assets
from turbofan.store.queries.overview import links_between_dags

MOST_NODES = 300


class DependencyNode(NamedTuple):
    kind: Literal["dag", "asset"]
    id: str


class Dependency(NamedTuple):
    upstream: DependencyNode
    downstream: DependencyNode
    how: Literal["outlet", "schedule", "inlet", "trigger", "sensor"]


def around(connection: Connection, dag_id: str | None) -> tuple[list[Dependency], bool]:
    """Those that lead to or from a DAG, however far, or else all, and whether some are left out.

    Past `MOST_NODES`, the nearest are kept.
    """
    every = _every(connection)
    after, before = defaultdict(list), defaultdict(list)
    for each in every:
        after[each.upstream].append(each.downstream)
        before[each.downstream].append(each.upstream)
    reached = {} if dag_id else dict.fromkeys(node for each in every for node in each[:2])
    if dag_id:
        queue = deque((DependencyNode("dag", dag_id), is_down) for is_down in (True, False))
        seen = set(queue)
        while queue and len(reached) <= MOST_NODES:
            node, is_down = queue.popleft()
            reached[node] = None
            steps = [(other, is_down) for other in (after if is_down else before)[node]]
            queue += (step for step in steps if step not in seen)
            seen.update(steps)
    kept = set(list(reached)[:MOST_NODES])
    return [each for each in every if {*each[:2]} <= kept], len(reached) > MOST_NODES


def _every(connection: Connection) -> list[Dependency]:
    found = []
    for use in assets.uses(connection):
        dag, asset = DependencyNode("dag", use.dag_id), DependencyNode("asset", str(use.asset_id))
        ends = (dag, asset) if use.role == "outlet" else (asset, dag)
        found.append(Dependency(*ends, use.role))
    for dag_id, kind, other_id in links_between_dags(connection):
        dag, other = DependencyNode("dag", dag_id), DependencyNode("dag", other_id)
        if dag != other:
            found.append(Dependency(*((dag, other) if kind == "trigger" else (other, dag)), kind))
    return list(dict.fromkeys(found))
