"""The graph across DAGs, of all of them or around one."""

from collections import defaultdict
from typing import Any, NamedTuple

from fastapi import APIRouter, Response

from turbofan.core.spec import DagSpec, EdgeLabel, TaskSpec
from turbofan.operations import dependencies
from turbofan.operations.dependencies import DependencyNode
from turbofan.store.queries.assets import ASSETS
from turbofan.store.queries.dags import DAGS
from turbofan.store.queries.overview import recent_runs
from turbofan.web import urls
from turbofan.web.graph import draw_to_fit
from turbofan.web.outline import Folds
from turbofan.web.pages.dag import DagView, direction_of
from turbofan.web.visit import Viewer, Visit

router = APIRouter()

EDGE_TEXTS = {"trigger": "triggers", "sensor": "awaited by", "inlet": "read by"}


class NodeFacts(NamedTuple):
    name: str
    url: str | None
    state: str | None
    """That of a DAG's last run. An asset has `None`."""
    caption: str


@router.get("/dependencies")
def of_all(visit: Viewer) -> Response:
    return visit.page("browse/dependencies.html", **_graph(visit, None))


@router.get(urls.DAG + "/dependencies")
def of_one(visit: Viewer, dag_id: str) -> Response:
    return DagView.load(visit, dag_id).page("dag/dependencies.html", **_graph(visit, dag_id))


def _graph(visit: Visit, dag_id: str | None) -> dict[str, Any]:
    """Drawn as if each DAG and asset were a task of one DAG."""
    with visit.read() as connection:
        found, is_cut = dependencies.around(connection, dag_id)
    facts = _facts(visit, list(dict.fromkeys(node for each in found for node in each[:2])))
    upstream = defaultdict(list)
    for each in found:
        upstream[each.downstream].append(_key(each.upstream))
    spec = DagSpec(
        "",
        tuple(
            TaskSpec(_key(node), tuple(upstream[node]), details={"task_display_name": known.name})
            for node, known in facts.items()
        ),
        edge_labels=tuple(
            EdgeLabel(_key(each.upstream), _key(each.downstream), EDGE_TEXTS[each.how])
            for each in found
            if each.how in EDGE_TEXTS
        ),
    )
    return {
        "drawing": draw_to_fit(spec, Folds(False), direction_of(visit)),
        "nodes": {_key(node): known for node, known in facts.items()},
        "own_key": dag_id and _key(DependencyNode("dag", dag_id)),
        "most_nodes": dependencies.MOST_NODES if is_cut else None,
    }


def _key(node: DependencyNode) -> str:
    return f"{node.kind} {node.id}"


def _facts(visit: Visit, nodes: list[DependencyNode]) -> dict[DependencyNode, NodeFacts]:
    facts = {node: NodeFacts(node.id, None, "removed", "no such DAG") for node in nodes}
    dags = DAGS.where(dag_id=[node.id for node in nodes if node.kind == "dag"])
    assets = ASSETS.where(id=[int(node.id) for node in nodes if node.kind == "asset"])
    with visit.read() as connection:
        for dag in dags.fetch(connection):
            state = next((run.state for run in recent_runs(connection, dag.dag_id, 1)), None)
            caption = "paused" if dag.is_paused else f"last run: {state or 'none'}"
            facts[DependencyNode("dag", dag.dag_id)] = NodeFacts(
                dag.display_name, urls.dag(dag.dag_id, "dependencies"), state or "none", caption
            )
        for asset in assets.fetch(connection):
            facts[DependencyNode("asset", str(asset.id))] = NodeFacts(
                asset.name, urls.page("assets", asset.id), None, "asset"
            )
    return facts
