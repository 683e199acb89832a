"""Runs seeded random DAGs on Airflow and on Turbofan, and compares the outcomes.

    python -m tests.conformance.differential FOLDER [--seeds 150] [--first 0] [--dialect 3]

Each DAG and Airflow's outcome are kept in FOLDER, in the form of the recorded cases. Airflow is
started only for DAGs that have no outcome there yet. The exit status is 1 if any difference is
not one of the known kinds below. Dialect 2 is compared with Airflow 2.11.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from tests.conformance import airflow2_outcomes
from tests.conformance.random_dags import RandomDag
from tests.support import replay
from tests.support.product import Product
from tests.support.servers import Postgres
from tests.support.stock_airflow import TUNED, StockAirflow

TIMEOUT_S = 600
GATES = {"branch", "gate", "far_gate"}
BROKEN = {"failed", "upstream_failed"}


def by_task(outcome):
    tasks = defaultdict(list)
    for instance in outcome["tasks"]:
        tasks[instance["task_id"]].append(instance)
    return tasks


def compare(dag, airflow, turbofan):
    """Each first difference, as (task id, its known kind or None). What follows one is ignored."""
    theirs, ours = by_task(airflow), by_task(turbofan)
    differing = {task_id for task_id in dag.tasks if theirs[task_id] != ours[task_id]}
    if not differing and airflow["state"] != turbofan["state"]:
        return [("the run", None)]
    return [
        (task_id, known_kind(dag, task_id, theirs, ours))
        for task_id in dag.tasks
        if task_id in differing and not differing & dag.ancestors(task_id)
    ]


def known_kind(dag, task_id, theirs, ours):
    """Name a difference that comes from a race in Airflow, or from one of its faults."""
    task = dag.tasks[task_id]
    verdicts = {instance["state"] for instance in theirs[task_id] + ours[task_id]}
    above = {instance["state"] for parent in task.upstream for instance in theirs[parent]}
    if verdicts == {"skipped", "upstream_failed"} and "skipped" in above and above & BROKEN:
        return "race: one parent skipped and one failed"
    has_expanded = theirs[task_id][0]["map_index"] >= 0
    if task.mapped_group and task.rule == "none_failed_min_one_success" and not has_expanded:
        return "fault: mapgroup_rules_inside"
    gates = (theirs[a][0] for a in dag.ancestors(task_id) if dag.tasks[a].kind == "far_gate")
    is_shut_out = any(gate["state"] == "success" and "return_value" not in gate for gate in gates)
    if is_shut_out and has_expanded and {each["state"] for each in ours[task_id]} == {"skipped"}:
        return "fault: branch_gate_far_above_map"
    is_below_gate = any(dag.tasks[a].kind in GATES for a in dag.ancestors(task_id))
    is_overruled = task.rule == "always" and theirs[task_id][0]["state"] == "skipped"
    if dag.dialect == 2 and is_below_gate and is_overruled:
        return "race: Airflow 2 marks a task as skipped after it has started"
    return None


def record_on_airflow(dags, folder, scratch):
    with Postgres() as postgres:
        airflow = StockAirflow(scratch / "airflow", postgres.new_database(), TUNED, triggerer=False)
        for dag in dags:
            shutil.copy(folder / f"{dag.dag_id}.py", airflow.dags)
        with airflow:
            outcomes = replay.run_dags(airflow.api, [dag.dag_id for dag in dags], TIMEOUT_S)
    for dag_id, outcome in outcomes.items():
        (folder / f"{dag_id}.json").write_text(replay.as_text(outcome))


def record_on_airflow2(dags, folder):
    files = [folder / f"{dag.dag_id}.py" for dag in dags]
    for dag_id, outcome in airflow2_outcomes.on_airflow(files, len(dags), 9 * TIMEOUT_S).items():
        (folder / f"{dag_id}.json").write_text(replay.as_text(outcome["runs"][0]))


def run_on_turbofan(dags, folder, scratch, dialect):
    with Product(scratch / "turbofan") as product:
        for dag in dags:
            shutil.copy(folder / f"{dag.dag_id}.py", product.dags)
        if dialect == 3:
            return replay.run_dags(product.serve().api, [dag.dag_id for dag in dags], TIMEOUT_S)
        product.env.update(airflow2_outcomes.UNPAUSED)
        one_run = {dag.dag_id: {"runs": [None], "notes": []} for dag in dags}
        outcomes = airflow2_outcomes.on_turbofan(product.serve().api, one_run, scratch, TIMEOUT_S)
        return {dag_id: outcome["runs"][0] for dag_id, outcome in outcomes.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=150, help="how many DAGs")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--dialect", type=int, default=3, choices=(2, 3))
    arguments = parser.parse_args()
    folder, dialect = arguments.folder, arguments.dialect
    folder.mkdir(parents=True, exist_ok=True)

    dags = [RandomDag(arguments.first + number, dialect) for number in range(arguments.seeds)]
    for dag in dags:
        file = folder / f"{dag.dag_id}.py"
        if not file.exists() or file.read_text() != dag.source:
            file.write_text(dag.source)
            file.with_suffix(".json").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        new = [dag for dag in dags if not (folder / f"{dag.dag_id}.json").exists()]
        if new and dialect == 2:
            record_on_airflow2(new, folder)
        elif new:
            record_on_airflow(new, folder, Path(scratch))
        outcomes = run_on_turbofan(dags, folder, Path(scratch), dialect)

    tally = Counter()
    for dag in dags:
        theirs, ours = json.loads((folder / f"{dag.dag_id}.json").read_text()), outcomes[dag.dag_id]
        (folder / f"{dag.dag_id}.turbofan.json").write_text(replay.as_text(ours))
        differences = compare(dag, theirs, ours)
        tally.update({kind or "UNEXPLAINED" for _, kind in differences} or {"the same"})
        for task_id, kind in differences:
            print(f"{dag.dag_id}: {task_id}: {kind or 'UNEXPLAINED'}")
    for kind, count in tally.most_common():
        print(f"{count:5} DAGs: {kind}")
    return 1 if tally["UNEXPLAINED"] else 0


if __name__ == "__main__":
    sys.exit(main())
