"""The command line, the API and the web UI give the same answers about one run."""

import re

from tests.support.commands import Commands
from tests.support.product import PASSWORD
from tests.support.rest import Rest
from tests.support.waiting import wait_for
from tests.support.web import Visitor, serve_dags

DAGS = """
    import os, time
    from airflow.sdk import dag, task, task_group

    @dag(is_paused_upon_creation=False)
    def mixed():
        @task
        def fetch(page):
            if page == 5:
                time.sleep(1.5)  # long enough for a report with an item in flight
                os._exit(1)
            return page

        @task
        def total(pages): ...

        @task
        def broken():
            raise ValueError

        @task(pool="missing")
        def held(): ...

        @task_group
        def load():
            broken(), held()

        total(fetch.stream(page=list(range(6)), shards=2))
        load()

    mixed()
"""
RUN = "dags/mixed/dagRuns/r"
PAGE = "/dags/mixed/runs/r"


def test_progress_a_groups_state_and_a_selection_are_the_same_on_every_face(product):
    server = serve_dags(product, DAGS, "mixed")
    cli, rest, ui = (
        Commands(product),
        Rest.log_in(server.url, "admin", PASSWORD),
        Visitor.of(server),
    )
    rest.trigger("mixed", "r")
    ended = {"total": "upstream_failed", "load.broken": "failed"}
    wait_for(lambda: ended.items() <= rest.states(RUN).items())
    wait_for(lambda: "running" not in rest.column(f"{RUN}/taskInstances", "state"))

    # One shard has crashed, so nothing is in flight, whatever it reported last.
    stream = f"/api/turbofan/{RUN}/taskInstances/fetch/stream"
    progress = {name: value for name, value in rest.get(stream).items() if name != "instances"}
    counts = {"total": 6, "succeeded": 5, "failed": 0, "skipped": 0}
    pace = dict.fromkeys(("stalled_since", "slowed_to", "paused_until"))
    assert progress == counts | pace | {"running": 0, "rate": 0, "stalled": False, "steps": []}
    assert cli.json("tasks", "progress", "mixed", "fetch", "r") == [progress]
    assert '>5</span> <span class="muted">of 6 items' in ui.get(f"{PAGE}/tasks/fetch")

    # One task of the group has failed, and the other still waits.
    group = rest.get(f"/api/turbofan/{RUN}/states/load")
    assert group == {"state": "failed", "counts": {"failed": 1, "scheduled": 1}}
    assert cli("tasks", "state", "mixed", "load", "r") == "failed\n"
    folded = ui.get(f"{PAGE}?groups=folded")
    assert re.search(r'class="s-(\w+)"[^>]*>\s*<title>Open load:', folded)[1] == "failed"

    def asked_on_the_command_line(*args):
        listed = re.findall(
            r"  mixed\.(\w+)\S* in r ", cli.attempt("tasks", *args, input="n\n").err
        )
        return sorted(listed)

    def shown_in_the_form(query):
        page = ui.get(f"{PAGE}/{query}")
        count = int(re.search(r"This touches (\d+) task", page)[1])
        return count, sorted(re.findall(r'<li data-key="(\w+)"', page))

    def task_ids(reply):
        return sorted(instance["task_id"] for instance in reply["task_instances"])

    body = {"dag_run_id": "r", "task_ids": ["fetch"], "include_downstream": True}
    cleared = task_ids(rest.post("dags/mixed/clearTaskInstances", body | {"only_failed": False}))
    assert cleared == ["fetch", "fetch", "total"]
    assert asked_on_the_command_line("clear", "mixed", "-t", "fetch", "-d") == cleared
    assert shown_in_the_form("clear?task=fetch&downstream=on") == (3, ["fetch", "total"])

    # The shard that crashed has no failed item, and is retried all the same.
    retried = task_ids(rest.post(f"{stream}/retryFailedItems", {"dry_run": True}))
    assert retried == ["fetch", "total"]
    assert asked_on_the_command_line("retry-failed-items", "mixed", "fetch", "r") == retried
    assert shown_in_the_form("retry_items?task=fetch") == (2, retried)
