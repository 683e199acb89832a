"""A handler that opts out of the flush still never reads a stale row."""

import gc

import pytest

from tests.support.core import task
from tests.support.stepped import SteppedScheduler
from turbofan.core.outcomes import Succeeded
from turbofan.protocol import work
from turbofan.protocol.commands import TriggerRun
from turbofan.scheduler.handlers import MessageHandler
from turbofan.scheduler.transaction import reads_what_core_changes
from turbofan.store.prepared import Prepared
from turbofan.store.queries.instances import INSTANCES
from turbofan.store.queries.runs import RUNS
from turbofan.store.runs import state_writes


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


def test_no_prepared_statement_reads_what_the_core_changes():
    prepared = [each._statement for each in gc.get_objects() if type(each) is Prepared]
    queries = [str(statement) for statement in prepared if statement.is_select]
    assert queries and not any(map(reads_what_core_changes, queries))
