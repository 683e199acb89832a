"""What the first parse of a run does to the run, and to the DAG that is served."""

import pytest

from tests.support.core import task
from tests.support.stepped import SteppedScheduler
from turbofan.core.spec import DagSpec
from turbofan.core.versions import digest
from turbofan.procs.identity import ProcessId
from turbofan.protocol import work
from turbofan.protocol.commands import TriggerRun
from turbofan.protocol.dags import ParsedFile
from turbofan.store.queries.dags import DAGS
from turbofan.store.queries.runs import RUNS


@pytest.mark.parametrize(
    ("kind", "tasks", "moves_run", "moves_dag"),
    [
        ("server", [task("a")], False, False),
        ("server", [task("a", retries=3)], True, True),
        ("server", [task("a"), task("new")], True, True),
        ("remote", [task("a", retries=3)], False, False),
        ("remote", [task("a"), task("new")], True, False),
    ],
)
def test_only_the_servers_own_parse_changes_what_is_served(
    database, monkeypatch, kind, tasks, moves_run, moves_dag
):
    site = SteppedScheduler(database, monkeypatch)
    site.serve(task("a"))
    site.call(TriggerRun("dag"))
    site.settle()
    (start,), (before,) = site.attempts.values(), site.fetch(DAGS)
    info = work.WorkerInfo("other", kind, ProcessId.of(), lease_s=3600)
    site.call(work.Hello(info))
    spec = DagSpec("dag", tuple(tasks), is_paused_upon_creation=False)
    site.call(work.CheckGraph(start.attempt, ParsedFile(start.source, (spec,))))

    assert start.checks_graph
    assert (site.fetch(RUNS)[0].version_id != before.version_id) is moves_run
    assert (site.fetch(DAGS)[0].version_id != before.version_id) is moves_dag


def test_a_parse_with_the_runs_digest_settles_its_graph(database, monkeypatch):
    site = SteppedScheduler(database, monkeypatch)
    site.serve(task("a"))
    site.call(TriggerRun("dag"))
    site.settle()
    (start,), (before,) = site.attempts.values(), site.fetch(RUNS)
    served = DagSpec("dag", (task("a"),), is_paused_upon_creation=False)
    other = DagSpec("dag", (task("a"), task("new")))
    site.call(work.CheckGraph(start.attempt, None))
    site.call(work.CheckGraph(start.attempt, ParsedFile(start.source, (other,))))

    assert start.digest == digest(served, "")
    assert site.fetch(RUNS)[0].version_id == before.version_id
