"""What a grant brings, so that its task need not ask."""

from datetime import timedelta

import pytest

from tests.support.core import START, task
from tests.support.stepped import SteppedScheduler
from turbofan.core.outcomes import Succeeded
from turbofan.protocol import work
from turbofan.protocol.commands import DeleteRuns, MarkRun, TriggerRun
from turbofan.protocol.secrets import SECRETS_FIELD, carry


@pytest.fixture
def site(database, monkeypatch):
    return SteppedScheduler(database, monkeypatch)


def test_a_task_of_dialect_2_is_told_of_the_last_success_as_it_is_now(site):
    site.serve(task("a"), dialect=2)
    for days, run_id in ((2, "earlier"), (1, "later")):
        site.call(TriggerRun("dag", run_id, logical_date=START - timedelta(days=days)))
    site.settle()
    attempts = {start.key.run_id: attempt for attempt, start in site.attempts.items()}

    def last_success():
        ((_, reply),) = site.call(work.Claim(attempts["later"])).prefetched
        return reply["data_interval_start"]

    assert last_success() is None
    site.call(work.Claim(attempts["earlier"]))
    site.call(work.Finish(attempts["earlier"], Succeeded()))
    site.call(work.Gone(attempts["earlier"]))
    assert last_success() == START - timedelta(days=2)
    site.call(MarkRun("dag", "earlier", "failed"))
    assert last_success() is None
    site.call(MarkRun("dag", "earlier", "success"))
    assert last_success()
    site.call(DeleteRuns("dag", ("earlier",)))
    assert last_success() is None


def test_a_runs_secrets_are_found_after_its_cache_entry_or_its_scheduler_is_gone(site, monkeypatch):
    monkeypatch.setattr("turbofan.scheduler.sdk.carried.CACHED_RUNS", 1)
    site.serve(task("a"))
    for run_id in ("first", "second"):
        site.call(TriggerRun("dag", run_id))
    site.settle()
    first, second = site.attempts
    site.call(work.Claim(second))
    site.call(work.Request(second, carry(["hunter2"])))
    for _ in range(2):
        assert SECRETS_FIELD not in site.call(work.Claim(first)).context
        assert site.call(work.Claim(second)).context[SECRETS_FIELD] == ["hunter2"]
        site.restart()
