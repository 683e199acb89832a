"""A handler that opts out of the flush still never reads a stale row."""

import pytest

from tests.support.core import task
from tests.support.stepped import SteppedScheduler
from turbofan.core.outcomes import Succeeded
from turbofan.protocol import work
from turbofan.protocol.commands import TriggerRun
from turbofan.protocol.logs import AppendLog
from turbofan.scheduler.handlers import MessageHandler
from turbofan.scheduler.workers.reports import holds_nothing_up
from turbofan.store import batch
from turbofan.store.cluster.lease import Deposed
from turbofan.store.queries.instances import INSTANCES
from turbofan.store.queries.runs import RUNS
from turbofan.store.runs import state_writes
from turbofan.store.tables.cluster import lease


@pytest.fixture
def site(database, monkeypatch):
    site = SteppedScheduler(database, monkeypatch)
    site.serve(task("a"), task("b"))
    site.call(TriggerRun("dag", run_id="run"))
    site.settle()
    return site


def post_whole_lives(site):
    for attempt, start in site.attempts.items():
        xcom = {"dag_id": "dag", "run_id": "run", "task_id": start.key.task_id, "key": "k"}
        site.post(work.Claim(attempt))
        site.post(work.Request(attempt, {"type": "SetXCom", "value": 1} | xcom))
        site.post(work.Request(attempt, {"type": "GetXCom"} | xcom))
        site.post(work.Finish(attempt, Succeeded()))
        site.post(work.Gone(attempt))


@pytest.mark.parametrize("listing", [RUNS, INSTANCES])
def test_a_query_sees_the_earlier_messages_of_its_transaction(site, listing):
    seen = []

    def forgetful(tx, message):
        seen.extend(row.state for row in listing.fetch(tx.connection))

    handler = MessageHandler(forgetful, read_only=True, reads_runs=False)
    site.scheduler.state.handlers[work.Heartbeat] = handler
    post_whole_lives(site)
    site.call(work.Heartbeat())
    assert set(seen) == {"success"}


def test_the_changes_of_ordinary_tasks_are_written_in_one_batch(site, monkeypatch):
    write, writes = state_writes.write_effects, []
    monkeypatch.setattr(state_writes, "write_effects", lambda *given: writes.append(write(*given)))
    post_whole_lives(site)
    site.step()
    assert [row.state for row in site.fetch(INSTANCES)] == ["success"] * 2
    assert len(writes) == 1


def test_the_statements_of_a_commit_do_not_grow_with_its_tasks(site, monkeypatch):
    run, statements = batch.run_directly, []
    monkeypatch.setattr(batch, "run_directly", lambda *given: statements.append(0) or run(*given))
    for attempt in site.attempts:
        site.post(work.Claim(attempt))
        site.post(work.Request(attempt, {"type": "SetRenderedFields", "rendered_fields": {}}))
        site.post(work.Started(attempt, work.Startup(1, 2, 3, 4, warm=True)))
        site.post(AppendLog.of(site.attempts[attempt].key, 1, b"line\n"))
        site.post(work.Finish(attempt, Succeeded()))
    site.step()
    assert [row.startup.spawn_ms for row in site.fetch(INSTANCES)] == [4, 4]
    # Instances, rendered fields, logs, the run and the lease.
    assert len(statements) == (5 if site.database.engine.name == "sqlite" else 1)


def test_a_request_sees_an_xcom_that_waits_for_the_same_commit(site):
    (attempt, start), _ = site.attempts.items()
    xcom = {"dag_id": "dag", "run_id": "run", "task_id": start.key.task_id, "key": "k"}
    site.post(work.Claim(attempt))
    site.post(work.Request(attempt, {"type": "SetXCom", "value": 1} | xcom))
    assert site.call(work.Request(attempt, {"type": "GetXCom"} | xcom))["value"] == 1


def test_a_deposed_scheduler_commits_none_of_its_batch(site):
    with site.database.write() as connection:
        connection.execute(lease.update().values(term=lease.c.term + 1))
    post_whole_lives(site)
    with pytest.raises(Deposed):
        site.step()
    assert [row.state for row in site.fetch(INSTANCES)] == ["queued"] * 2


@pytest.mark.parametrize(
    ("tasks", "options", "can_wait"),
    [
        ([task("a"), task("b", "a")], {}, True),
        ([task("a")], {}, False),
        ([task("a"), task("b"), task("c")], {"max_active_tasks": 2}, False),
    ],
    ids=["the next task has started", "the run is over", "a task waits for the slot"],
)
def test_the_end_of_a_process_gets_a_commit_of_its_own_only_if_something_waits_for_it(
    database, monkeypatch, tasks, options, can_wait
):
    site = SteppedScheduler(database, monkeypatch)
    site.serve(*tasks, **options)
    site.call(TriggerRun("dag"))
    attempt = next(iter(site.attempts))
    site.call(work.Claim(attempt))
    site.call(work.Finish(attempt, Succeeded()))
    assert holds_nothing_up(site.scheduler.state.engine, work.Gone(attempt)) == can_wait
