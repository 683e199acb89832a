"""Runs DAGs and reads their outcomes through the REST API, alike on Airflow and on Turbofan.

`api` is an `httpx.Client` that is logged in. An outcome is the run's `state` and its `tasks`, each
with `task_id`, `map_index`, `state`, `try_number` and, if there is one, `return_value`.
"""

import json
import time
from urllib.parse import quote

from tests.support.waiting import wait_for

FINISHED = ("success", "failed")
IN_FLIGHT = ("queued", "running", "restarting")
POLL_S = 0.3


def call(api, method, path, body=None, **query):
    reply = api.request(method, f"/api/v2{path}", json=body, params=query)
    assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
    return reply.json() if reply.content else None


def items(api, path, field, **query):
    """Every page of a collection."""
    found = []
    while True:
        page = call(api, "GET", path, offset=len(found), limit=100, **query)
        found += page[field]
        if not page[field] or len(found) >= page["total_entries"]:
            return found


def poll(condition, timeout, what):
    """`wait_for`, at a pace that leaves the server time for its work."""
    return wait_for(lambda: condition() or time.sleep(POLL_S), timeout, what)


def wait_for_dags(api, dag_ids, timeout=180):
    def missing():
        return set(dag_ids) - {dag["dag_id"] for dag in items(api, "/dags", "dags")}

    try:
        poll(lambda: not missing(), timeout, "DAGs to be parsed")
    except AssertionError:
        errors = items(api, "/importErrors", "import_errors")
        raise AssertionError(f"{sorted(missing())} were not parsed: {errors}") from None


def run_path(dag_id, run_id):
    return f"/dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"


def unpause(api, *dag_ids):
    for dag_id in dag_ids:
        call(api, "PATCH", f"/dags/{dag_id}", {"is_paused": False}, update_mask="is_paused")


def trigger(api, dag_id, logical_date=None, **fields):
    """Unpause a DAG, start a run and return the run's path."""
    unpause(api, dag_id)
    run = call(api, "POST", f"/dags/{dag_id}/dagRuns", {"logical_date": logical_date, **fields})
    return run_path(dag_id, run["dag_run_id"])


def outcome(api, run, timeout=180, values=True):
    """Wait for the run at this path to end."""
    poll(lambda: call(api, "GET", run)["state"] in FINISHED, timeout, f"{run} to end")

    def settled_tasks():
        # A run can end while some of its tasks are still executing.
        tasks = items(api, f"{run}/taskInstances", "task_instances")
        return not any(task["state"] in IN_FLIGHT for task in tasks) and tasks

    tasks = {
        (task["task_id"], task["map_index"]): {
            field: task[field] for field in ("task_id", "map_index", "state", "try_number")
        }
        for task in poll(settled_tasks, timeout, f"the tasks of {run} to end")
    }
    if values:
        listing = f"{run}/taskInstances/~/xcomEntries"
        for entry in items(api, listing, "xcom_entries", xcom_key="return_value"):
            task_id, map_index = key = entry["task_id"], entry["map_index"]
            path = f"{run}/taskInstances/{task_id}/xcomEntries/return_value"
            tasks[key]["return_value"] = call(api, "GET", path, map_index=map_index)["value"]
    return {"state": call(api, "GET", run)["state"], "tasks": [tasks[key] for key in sorted(tasks)]}


def run_dags(api, dag_ids, timeout=180, at_once=8):
    """Run each DAG once, with no logical date. Returns the outcomes by DAG id."""
    wait_for_dags(api, dag_ids, timeout)
    outcomes, started = {}, []
    for dag_id in [*dag_ids, *[None] * at_once]:
        if dag_id:
            started.append((dag_id, trigger(api, dag_id)))
        if started and (not dag_id or len(started) >= at_once):
            oldest, run = started.pop(0)
            outcomes[oldest] = outcome(api, run, timeout)
    return outcomes


def as_text(outcome):
    """An outcome as it is recorded, a line for each task. Unlike a dict, it tells 1 from 1.0."""
    lines = ",\n".join(f"  {json.dumps(_sorted(task))}" for task in outcome["tasks"])
    return f'{{"state": "{outcome["state"]}", "tasks": [\n{lines}\n]}}\n'


def _sorted(task):
    return {name: json.loads(json.dumps(value, sort_keys=True)) for name, value in task.items()}
