"""The morning after a bad night: the overview, periods, and acting on many rows."""

import html
import re

import pytest

from tests.support.core import START, task
from tests.support.web import Visitor
from turbofan.core.outcomes import Failed
from turbofan.core.spec import AlarmSpec, AssetSpec, DagLink, StreamSpec
from turbofan.operations import bulk
from turbofan.protocol.commands import MarkRun, TriggerRun
from turbofan.protocol.streams import Progress
from turbofan.store.queries.instances import INSTANCES
from turbofan.store.queries.runs import RUNS
from turbofan.store.queries.taskdata import PROGRESS
from turbofan.store.tasks import streams

DAY_S = 86_400


@pytest.fixture
def night(stepped):
    """Two DAGs failed yesterday with one error, and one did today with another."""
    stepped.wait(3600)
    for number, dag_id in enumerate(("orders", "users")):
        stepped.serve(task("get"), task("put", "get"), dag_id=dag_id)
        stepped.call(TriggerRun(dag_id, "old"))
        stepped.work(1, Failed(cause=f"TimeoutError: no answer in {30 + number} s"))
    stepped.wait(DAY_S)
    stepped.admin = Visitor(stepped.admin.client)
    stepped.call(TriggerRun("users", "new"))
    stepped.work(1, Failed(cause="KeyError: 'price'"))
    return stepped


def failed(site):
    return {(run.dag_id, run.run_id) for run in site.fetch(RUNS.where(state="failed"))}


def confirm(site, path):
    site.admin.submit(path.partition("?")[0], **site.admin.fields(path))


def test_failures_are_grouped_by_their_error_and_a_group_is_retried(night):
    page = night.text("/overview?range=7d")
    assert "3 Failed runs" in page and "2 TimeoutError: no answer in 31 s" in page
    assert "TimeoutError" not in night.text("/overview")

    link = re.search(r'href="(/task_instances/change[^"]+)"', night.admin.get("/overview?range=7d"))
    retry = html.unescape(link[1])
    assert "This touches 4 task instances in 2 runs" in night.text(retry)
    confirm(night, retry)
    night.finish_all()
    assert failed(night) == {("users", "new")}


@pytest.mark.parametrize(
    ("period", "count"),
    [
        ("range=yesterday", 2),
        ("range=today", 1),
        ("range=yesterday&zone=America/New_York", 2),
        ("after=2030-01-01&before=2030-01-01", 2),
        ("after=2030-01-01&after.time=12:00", 1),
        ("before=2029-12-31", 0),
    ],
)
def test_both_lists_take_a_preset_or_dates(night, period, count):
    for page in ("dag_runs", "task_instances"):
        assert night.admin.get(f"/{page}?state=failed&{period}").count('name="row"') == count


def test_only_ticked_rows_are_changed_and_a_list_keeps_its_scope(night):
    (run,) = night.fetch(RUNS.where(dag_id="orders"))
    confirm(night, f"/dag_runs/change?do=success&row={run.id}:-1:&state=failed")
    assert failed(night) == {("users", "old"), ("users", "new")}

    bar = night.admin.get("/dags/users/runs/new/tasks").partition('<form id="bulk"')[2]
    scope = re.findall(r'type="hidden" name="(\w+)" value="(\w+)"', bar)
    confirm(night, "/task_instances/change?do=clear&" + "&".join(map("=".join, scope)))
    assert {(key.run_id, key.task_id) for key in night.finish_all()} == {
        ("new", "get"),
        ("new", "put"),
    }


def test_nothing_is_changed_that_the_preview_did_not_list(night, monkeypatch):
    previewed = night.admin.fields("/dag_runs/change?do=clear&state=failed")
    night.call(TriggerRun("orders", "later"))
    night.work(1, Failed())
    assert "Other rows match now" in night.admin.post("/dag_runs/change", **previewed).text
    assert night.admin.client.get("/dag_runs/change?do=clear&after=soon").status_code >= 400
    monkeypatch.setattr(bulk, "MOST_RUNS", 3)
    assert "Narrow the filters" in night.admin.client.get("/dag_runs/change?do=clear").text
    assert len(failed(night)) == 4


def test_the_overview_and_the_chart_show_a_slow_run_and_what_waits(stepped):
    stepped.serve(task("work"))
    for seconds in (10, 20, 30):
        stepped.call(TriggerRun("dag"))
        stepped.work(seconds)
    assert "Median 20 s, longest 30 s" in stepped.text("/dags/dag/durations")
    assert "work 20 s 30 s 30 s" in re.sub(
        r"manual\S+: \d+ s ", "", stepped.text("/dags/dag/durations")
    )

    stepped.serve(task("train", pool="gpu"), dag_id="model")
    stepped.call(TriggerRun("model", "r"))
    stepped.call(TriggerRun("dag", "slow"))
    assert "0 Late" in stepped.text("/overview")
    stepped.wait(120)
    page = stepped.text("/overview")
    assert "1 Late" in page and "usually takes 20 s" in page
    assert "Pool missing: gpu model · train in r: needs pool 'gpu'" in page


def test_a_missed_sla_is_late_even_after_its_task_has_succeeded(stepped):
    alarms = tuple(AlarmSpec(name, "queued_at", 30, (name,)) for name in ("prompt", "tardy"))
    stepped.serve(task("prompt"), task("tardy", "prompt"), alarms=alarms)
    stepped.call(TriggerRun("dag", "r"))
    stepped.work(1)
    assert "0 Late" in stepped.text("/overview")
    stepped.work(40)
    page = stepped.text("/overview")
    assert "1 Late" in page and re.search("dag r Missed an SLA at .* in time: tardy ", page)
    assert "0 Late" in stepped.text("/overview?range=yesterday")


def test_resume_keeps_a_streams_items_and_clear_says_how_many_it_would_repeat(stepped):
    stepped.serve(task("first"), task("items", "first", stream=StreamSpec()), task("last", "items"))
    stepped.call(TriggerRun("dag", "r"))
    stepped.work(1)
    (stream,) = stepped.fetch(INSTANCES.where(task_id="items"))
    with stepped.database.write() as connection:
        done = Progress(total=5000, succeeded=1200, failed=0, skipped=34, running=0, rate=0)
        streams.put_progress(connection, (stream.run, "items", -1), done, None, START)
    stepped.call(MarkRun("dag", "r", "failed"))
    stepped.finish_all()

    run = "/dags/dag/runs/r"
    assert "1,234 finished items will run again" in stepped.text(f"{run}/clear")
    assert "will run again" not in stepped.text(f"{run}/clear?task=last")
    assert "will run again" not in stepped.text(f"{run}/clear?only_failed=on")
    confirm(stepped, f"{run}/resume")
    assert [each.succeeded for each in stepped.fetch(PROGRESS)] == [1200]
    assert [key.task_id for key in stepped.finish_all()] == ["items", "last"]


def test_a_dags_dependencies_are_those_that_lead_to_it_or_from_it(stepped):
    asset = AssetSpec("asset", "table", "s3://lake/table")
    stepped.serve(task("t"), dag_id="boss", links=(DagLink("trigger", "writer"),))
    stepped.serve(task("t", outlets=(asset,)), dag_id="writer")
    stepped.serve(task("t", inlets=(asset,)), dag_id="reader")
    stepped.serve(task("t"), dag_id="watcher", links=(DagLink("sensor", "boss"),))

    def edges(path):
        return set(re.findall(r'data-from="(.+?)" data-to="(.+?)"', stepped.admin.get(path)))

    chain = {("dag boss", "dag writer"), ("dag writer", "asset 1"), ("asset 1", "dag reader")}
    assert edges("/dags/writer/dependencies") == chain
    assert edges("/dependencies") == chain | {("dag boss", "dag watcher")}
