"""What the first parse of a run does to the run, and to the DAG that is served."""

import pytest

from tests.support.core import task
from tests.support.stepped import SteppedScheduler
from turbofan.core.spec import DagSpec
from turbofan.core.versions import digest
from turbofan.errors import Stale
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


@pytest.mark.parametrize(
    ("weight", "is_parsed", "gives_way"), [(1, False, True), (2, False, False), (1, True, False)]
)
def test_a_run_that_waits_for_its_parse_gives_one_place_to_a_dag_that_has_none(
    database, monkeypatch, weight, is_parsed, gives_way
):
    site = SteppedScheduler(database, monkeypatch)
    site.serve(*(task(f"t{n}", priority=weight) for n in range(40)), max_active_tasks=40)
    site.serve(task("a"), task("b"), dag_id="other")
    site.call(TriggerRun("dag"))
    site.settle()
    first = list(site.attempts)
    if is_parsed:
        site.call(work.CheckGraph(first[0], None))
    site.call(TriggerRun("other"))
    site.settle()

    started = [start.key.dag_id for start in site.attempts.values()]
    assert started.count("other") == gives_way
    if gives_way:
        with pytest.raises(Stale):
            site.call(work.Claim(first[-1]))
        site.attempts.pop(first[-1], None)
    while site.attempts:
        assert {start.try_number for start in site.attempts.values()} == {1}
        site.finish_attempts()
    assert [run.state for run in site.fetch(RUNS)] == ["success", "success"]


def test_a_run_keeps_the_one_attempt_that_waits_for_its_parse(database, monkeypatch):
    site = SteppedScheduler(database, monkeypatch)
    site.serve(task("a"), max_active_runs=32)
    site.serve(task("a"), dag_id="other")
    for dag_id in ["dag"] * 32 + ["other"]:
        site.call(TriggerRun(dag_id))
    site.settle()

    assert [start.key.dag_id for start in site.attempts.values()] == ["dag"] * 32
    assert not site.killed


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
