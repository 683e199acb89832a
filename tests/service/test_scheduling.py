"""One server, and a DAG for each behaviour."""

import itertools
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.service import Service, is_alive, peak
from tests.support.waiting import wait_for
from turbofan.errors import Conflict, Invalid, NotFound
from turbofan.protocol.commands import (
    ClearTasks,
    ControlBackfill,
    CreateBackfill,
    DeleteDag,
    DeletePool,
    DeleteRuns,
    EditPool,
    GetPools,
    MarkRun,
    MarkTasks,
    PoolSettings,
    PutPools,
    Selection,
    SetPaused,
)
from turbofan.store.queries.dags import DAGS
from turbofan.store.queries.instances import EARLIER_TRIES
from turbofan.store.queries.runs import BACKFILLS


def day(number):
    return datetime(2024, 1, number, tzinfo=UTC)


@pytest.fixture(scope="module")
def service(shared_product):
    service = Service(shared_product)
    shared_product.serve(env={"AIRFLOW__CORE__MAX_MAP_LENGTH": "10000", "WHO": "server"})
    return service


def test_a_new_dag_is_paused_and_then_catches_up_without_a_backlog(service):
    source = """
        with DAG("catchup", schedule="@daily", catchup=True, max_active_runs=1,
                 start_date=datetime(2024, 1, 1), end_date=datetime(2024, 1, 4)):
            @task
            def work(ti):
                with span(ti):
                    hold("catchup")
            work()
    """
    service.deploy("catchup", source, paused=True)
    service.await_reason("paused", "catchup")
    assert service.runs("catchup") == []
    service.call(SetPaused(("catchup",), False))
    assert service.await_reason("max_active_runs", "catchup").state == "not_created"
    assert len(service.runs("catchup")) == 1
    service.release("catchup")
    wait_for(lambda: len(service.runs("catchup", state="success")) == 4)
    assert [run.logical_date for run in service.runs("catchup")] == [day(n) for n in (1, 2, 3, 4)]
    assert peak(service.spans("catchup")) == 1


def test_without_catchup_only_the_latest_interval_runs(service):
    source = """
        with DAG("latest", schedule_interval="@yearly", start_date=datetime(2020, 1, 1)):
            task(lambda: None, task_id="work")()
    """
    service.deploy("latest", source)
    (run,) = wait_for(lambda: service.runs("latest", state="success"))
    assert run.data_interval_end == datetime(datetime.now(UTC).year, 1, 1, tzinfo=UTC)
    manual = service.trigger("latest", logical_date=day(5))
    assert service.runs("latest", run_id=manual)[0].data_interval_start.year == 2023


def test_a_backfill_keeps_to_its_limit_and_reruns_only_what_it_is_told_to(service):
    source = """
        with DAG("history", schedule="@daily", start_date=datetime(2024, 1, 1),
                 end_date=datetime(2024, 1, 9), max_active_runs=1):
            @task
            def work(ti, ds):
                with span(ti):
                    hold("history")
                assert ds != "2024-01-02" or ti.try_number > 1
            work()
    """
    service.deploy("history", source)
    span = {"dag_id": "history", "from_date": day(1), "to_date": day(4), "max_active_runs": 2}
    first = service.call(CreateBackfill(**span))
    wait_for(lambda: len(service.spans("history")) == 2)
    service.await_reason("backfill_limit", "history")
    with pytest.raises(Conflict, match="is not done"):
        service.call(CreateBackfill(**span))
    service.call(ControlBackfill(first.backfill_id, "pause"))
    service.release("history")
    service.await_reason("backfill_paused", "history")
    service.call(ControlBackfill(first.backfill_id, "unpause"))
    wait_for(lambda: service.fetch(BACKFILLS.where(id=first.backfill_id))[0].completed_at)
    assert peak(service.spans("history")) == 2

    again = service.call(CreateBackfill(**span, reprocess_behavior="failed"))
    assert [slot.logical_date for slot in again.slots] == [day(2)]
    wait_for(lambda: len(service.runs("history", state="success", run_type="backfill")) == 4)


def test_depends_on_past_waits_and_a_cleared_older_run_is_named_a_deadlock(service):
    source = """
        with DAG("past", schedule=None, max_active_runs=1, start_date=datetime(2024, 1, 1)):
            @task(depends_on_past=True)
            def work(ti, ds):
                assert ds != "2024-01-01" or ti.try_number > 1
            work()
    """
    service.deploy("past", source)
    older = service.trigger("past", logical_date=day(1))
    newer = service.trigger("past", logical_date=day(2))
    assert older in service.await_reason("depends_on_past", "past", newer).reason.text
    service.call(ClearTasks(Selection("past", (older,))))
    service.await_reason("deadlock", "past", older)
    service.call(MarkRun("past", newer, "failed"))
    service.call(ClearTasks(Selection("past", (newer,))))
    wait_for(lambda: len(service.runs("past", state="success")) == 2)


def test_a_task_waits_for_its_pool_through_creation_renaming_and_resizing(service):
    source = """
        with DAG("pooled", schedule=None):
            @task(pool="warehouse", pool_slots=2)
            def work(ti):
                pass
            work()
    """
    service.deploy("pooled", source)
    run = service.trigger("pooled")
    service.await_reason("pool_missing", "pooled")
    assert service.call(GetPools("warehouse"))[0].settings is None
    service.call(PutPools((PoolSettings("typo", 1),)))
    service.call(EditPool("typo", new_name="warehouse"))
    service.await_reason("pool_too_small", "pooled")
    service.call(EditPool("warehouse", slots=2))
    assert service.await_run("pooled", run) == "success"
    history = service.call(GetPools("warehouse", detail=True))[0].history
    assert max(peak for _, peak in history) == 2
    for command in (DeletePool("default_pool"), EditPool("default_pool", new_name="other")):
        with pytest.raises(Invalid, match="default_pool cannot be"):
            service.call(command)


def test_cancelling_a_wide_map_kills_what_runs_and_skips_the_rest(service):
    source = """
        with DAG("wide", schedule=None, max_active_tasks=2):
            @task
            def numbers():
                return list(range(10_000))
            @task
            def work(n, ti):
                with span(ti):
                    hold("never")
            work.expand(n=numbers())
    """
    service.deploy("wide", source)
    run = service.trigger("wide")
    wait_for(lambda: service.tasks("wide", map_index=9999) and len(service.spans("wide")) == 2)
    preview = service.call(MarkRun("wide", run, "failed", dry_run="counts"))
    assert {each.state: each.count for each in preview} == {"running": 2, "scheduled": 9998}
    one = ClearTasks(Selection("wide", (run,), (("work", 7),)), dry_run="counts")
    assert [(each.ref.map_index, each.count) for each in service.call(one)] == [(7, 1)]
    assert len(service.call(MarkRun("wide", run, "failed"))) == 10_000
    assert service.runs("wide")[0].state == "failed"
    assert len(service.tasks("wide", state="skipped")) == 9998
    wait_for(lambda: not any(is_alive(span.pid) for span in service.spans("wide")))


EDITED = """
    with DAG("edited", schedule=None):
        @task
        def step(fails):
            assert not fails
        step.override(task_id="a")(False) >> step.override(task_id="b")({fails}) >> \\
            step.override(task_id="{last}")(False)
"""


def test_clearing_and_marking_keep_history_and_move_only_their_run_to_the_new_code(service):
    def tries(run):
        return {t.task_id: (t.state, t.try_number) for t in service.tasks("edited", run)}

    service.deploy("edited", EDITED.format(fails=True, last="c"))
    cleared, marked, untouched = (service.trigger("edited") for _ in range(3))
    wait_for(lambda: len(service.runs("edited", state="failed")) == 3)
    service.call(MarkTasks(Selection("edited", (marked,), (("b", None),)), "success"))
    assert service.await_run("edited", marked) == "success"

    version = service.fetch(DAGS.where(dag_id="edited"))[0].version_id
    service.write("edited", EDITED.format(fails=False, last="d"))
    wait_for(lambda: service.fetch(DAGS.where(dag_id="edited"))[0].version_id != version)
    command = ClearTasks(Selection("edited", (cleared,)), only_failed=True, dry_run=True)
    assert [touched.ref.task_id for touched in service.call(command)] == ["b", "c", "d"]
    assert service.runs("edited", run_id=cleared)[0].state == "failed"
    service.call(ClearTasks(command.selection, only_failed=True))
    assert service.await_run("edited", cleared) == "success"
    assert tries(cleared) == {
        "a": ("success", 1),
        "b": ("success", 2),
        "c": ("removed", 0),
        "d": ("success", 1),
    }
    earlier = service.fetch(EARLIER_TRIES.where(dag_id="edited", run_id=cleared))
    assert [(t.task_id, t.try_number, t.state) for t in earlier] == [("b", 1, "failed")]
    assert list(tries(untouched)) == ["a", "b", "c"]

    service.call(DeleteRuns("edited", (untouched,)))
    assert tries(untouched) == {}
    service.call(DeleteDag("edited"))
    assert service.runs("edited") == []
    assert service.fetch(DAGS.where(dag_id="edited"))[0].is_paused


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"conf": {"n": "text"}}, Invalid, "Param 'n' of DAG 'strict' is invalid"),
        ({"run_id": "../up"}, Invalid, "must match"),
        ({"run_id": "scheduled__mine"}, Invalid, "kept for scheduled runs"),
        ({"run_id": "taken"}, Conflict, "already has a run 'taken'"),
        ({"logical_date": day(2)}, Conflict, "already has a run for 2024-01-02"),
        ({"logical_date": day(1) - timedelta(days=1)}, Invalid, "before its start_date"),
        ({"dag_id": "absent"}, NotFound, "No served file has a DAG 'absent'"),
    ],
)
def test_a_bad_trigger_is_refused_with_its_cause(service, options, error, words):
    if not service.runs("strict"):
        source = """
            from airflow.sdk import Param
            params = {"n": Param(1, type="integer")}
            with DAG("strict", start_date=datetime(2024, 1, 1), params=params):
                task(lambda: None, task_id="work")()
        """
        service.deploy("strict", source, paused=True)
        service.trigger("strict", run_id="taken", logical_date=day(2))
    with pytest.raises(error, match=words):
        service.trigger(**{"dag_id": "strict", **options})
    assert len(service.runs("strict")) == 1


SHARED = """
    with DAG("shared", schedule=None):
        @task(pool="one")
        def work(n, ti):
            with span(ti):
                hold("shared")
            assert (os.environ["WHO"], "{file}") in [("server", "served"), ("command", "own")]
        work.expand(n=[1, 2])
"""


def test_a_run_beside_the_server_shares_its_pools_but_not_its_files_or_environment(service):
    product = service.product
    service.call(PutPools((PoolSettings("one", 1),)))
    service.deploy("shared", SHARED.format(file="served"))
    version = service.fetch(DAGS.where(dag_id="shared"))[0].version_id
    service.trigger("shared")

    own = product.folder / "own"
    own.mkdir()
    (own / "journal.py").write_text((product.dags / "journal.py").read_text())
    served = (product.dags / "shared.py").read_text()
    (own / "shared.py").write_text(served.replace('], "served")', '], "own")'))
    command = product.start("run", own, env={"WHO": "command"}, stdout=subprocess.DEVNULL)
    wait_for(lambda: len(service.runs("shared", state="running")) == 2)
    service.release("shared")
    assert command.wait(120) == 0
    wait_for(lambda: len(service.runs("shared", state="success")) == 2)
    assert (len(service.spans("shared")), peak(service.spans("shared"))) == (4, 1)
    assert service.fetch(DAGS.where(dag_id="shared"))[0].version_id == version


def test_a_run_that_is_killed_fails_and_frees_its_slots(service):
    source = """
        with DAG("doomed", schedule=None):
            @task(pool="doomed", retries=3)
            def work(ti):
                with span(ti):
                    hold("never")
            work()
    """
    path = service.write("doomed", source)
    command = service.product.start("run", path, "--pool", "doomed=1", stdout=subprocess.DEVNULL)
    (span,) = wait_for(lambda: service.spans("doomed"))
    command.kill()
    assert service.await_run("doomed", span.run_id) == "failed"
    assert not is_alive(span.pid)
    assert service.call(GetPools("doomed"))[0].occupied_slots == 0


def test_a_short_schedule_runs_by_the_clock(service):
    source = """
        with DAG("ticks", schedule=timedelta(seconds=1), start_date=datetime(2024, 1, 1)):
            task(lambda: None, task_id="work")()
    """
    service.deploy("ticks", source)
    wait_for(lambda: len(service.runs("ticks", state="success")) >= 3)
    service.call(SetPaused(("ticks",), True))
    runs = service.runs("ticks")
    assert all(run.queued_at >= run.run_after for run in runs)
    assert all(
        b.run_after - a.run_after >= timedelta(seconds=1) for a, b in itertools.pairwise(runs)
    )
