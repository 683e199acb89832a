"""Pages say what is so, after retries, clears and edits by others."""

from datetime import timedelta

from tests.support.core import START, task
from turbofan.core.outcomes import Failed, Skipped
from turbofan.core.spec import AssetSpec, GroupSpec, RunSlot, ScheduleSpec
from turbofan.operations import pools
from turbofan.protocol.commands import (
    ClearTasks,
    CreateBackfill,
    EditPool,
    ImportDag,
    PoolSettings,
    PutPools,
    Selection,
    SetPaused,
    TriggerRun,
)
from turbofan.protocol.work import InstanceKey
from turbofan.store.assets import assets, events
from turbofan.store.secrets import connections, variables

RUN = "/dags/dag/runs/r"
BROKEN = Failed(retry=True, cause="KeyError: 'price'")


def test_an_earlier_try_shows_its_own_state_and_a_run_names_the_task_that_failed_it(stepped):
    stepped.serve(task("extract"), task("load", "extract"))
    stepped.call(TriggerRun("dag", "r"))
    stepped.work(1, BROKEN)
    assert "extract failed: KeyError: 'price'" in stepped.text(RUN)
    stepped.call(ClearTasks(Selection("dag", ("r",), (("extract", None),))))
    stepped.work(1)

    first = stepped.text(f"{RUN}/tasks/extract?try_number=1")
    assert "extract failed" in first and "Try 1 of 2" in first
    assert "Failed: KeyError: 'price'" in first and "now in the state success" in first
    assert "extract success" in stepped.text(f"{RUN}/tasks/extract")
    assert "extract failed in try 1, and the tasks after it have not run" in stepped.text(RUN)


def test_a_group_has_its_real_states_its_own_tasks_and_is_found_by_its_label(stepped):
    stepped.serve(
        task("download"),
        task("load.a", "download", group="load"),
        task("load.b", "download", group="load", details={"task_display_name": "Big tables"}),
        groups=(GroupSpec("load", "Warehouse"),),
    )
    for run_id, outcome, said in (
        ("r", BROKEN, "2 upstream failed"),
        ("s", Skipped(), "2 skipped"),
    ):
        stepped.call(TriggerRun("dag", run_id))
        stepped.work(1, outcome)
        assert f"Warehouse {said}" in stepped.text(f"/dags/dag/runs/{run_id}?groups=folded")

    assert f'href="{RUN}/tasks?group=load"' in stepped.admin.get("/dags/dag")
    listed = stepped.text(f"{RUN}/tasks?group=load").partition("Group load")[2]
    assert "load.a" in listed and "load.b" in listed and "download" not in listed
    for search in ("big tab", "warehouse"):
        found = stepped.text(f"/dags/dag?q={search}")
        assert "Big tables" in found and "download" not in found


def test_a_backfills_preview_says_what_it_clears_creates_and_cannot_do(stepped):
    first = START - timedelta(days=721)
    days = [first + timedelta(days=n) for n in range(721)]
    stepped.slots = [RunSlot(day, day) for day in days]
    stepped.call(ImportDag("dag", False, last_scheduled=stepped.slots[-1]))
    stepped.serve(task("a"), schedule=ScheduleSpec(is_timed=True))
    stepped.call(CreateBackfill("dag", days[0], days[1]))
    stepped.finish_all()

    def preview(start, end, runs="none"):
        dates = f"from_date={start:%F}&to_date={end:%F}"
        query = f"{dates}&reprocess_behavior={runs}&max_active_runs=1"
        return stepped.text(f"/dags/dag/backfills/new?{query}")

    whole = preview(days[0], days[-1], "completed")
    cleared, _, created = whole.partition("This creates 719 runs")
    assert "This clears and repeats 2 runs" in cleared and f"ds {days[1]:%F}" in cleared
    assert created.count("ds 20") == 719
    assert "This starts no run The range already has 2 runs" in preview(days[0], days[1])
    assert "The schedule has no run" in preview(*[first - timedelta(days=9)] * 2)
    stepped.call(SetPaused(("dag",), True))
    stepped.call(CreateBackfill("dag", days[5], days[6]))
    assert "Backfill 2 is not done" in stepped.text("/dags/dag/backfills/new")


def test_a_form_saves_only_what_was_edited_and_shows_a_conflict_once(stepped):
    admin = stepped.admin
    stepped.call(PutPools((PoolSettings("db", 1, "old"),)))
    opened = admin.fields("/pools/edit?pool=db")
    stepped.call(EditPool("db", slots=5, include_deferred=True))
    admin.submit("/pools/edit", **opened | {"description": "mine"})
    assert pools.get(stepped.backend, "db") == PoolSettings("db", 5, "mine", True)

    refusal = admin.post("/pools/edit", **opened | {"slots": "9"}).text
    assert "changed this to &#39;5&#39;" in refusal and 'name="was.slots" value="5"' in refusal
    assert pools.get(stepped.backend, "db").slots == 5
    admin.submit("/pools/edit", **opened | {"slots": "9", "was.slots": "5"})
    assert pools.get(stepped.backend, "db") == PoolSettings("db", 9, "mine", True)


def test_the_forms_of_variables_and_connections_keep_anothers_edit(stepped):
    admin, database = stepped.admin, stepped.database

    def put(description, port):
        with database.write() as connection:
            variable = variables.Variable("v", "1", description)
            variables.put(connection, database.cipher, [variable], "overwrite")
            conn = connections.Conn("c", "http", description, port=port)
            connections.put(connection, database.cipher, [conn], "overwrite")

    put("old", 80)
    variable = admin.fields("/variables/edit?key=v")
    conn = admin.fields("/connections/edit?conn_id=c")
    put("theirs", 443)
    admin.submit("/variables/edit", **variable | {"value": "2"})
    admin.submit("/connections/edit", **conn | {"login": "me"})
    with database.read() as connection:
        assert variables.get(connection, database.cipher, "v") == variables.Variable(
            "v", "2", "theirs"
        )
        saved = connections.get(connection, database.cipher, "c")
    assert (saved.description, saved.port, saved.login) == ("theirs", 443, "me")


def test_a_holder_of_a_pool_is_named_with_its_run(stepped):
    stepped.call(PutPools((PoolSettings("db", 1),)))
    stepped.serve(task("t", pool="db"))
    for run_id in ("first", "second"):
        stepped.call(TriggerRun("dag", run_id))
    stepped.settle()
    assert "held by dag.t of run first" in stepped.text("/dags/dag/runs/second")
    use = stepped.text("/pool_usage?name=db")
    assert "Holding slots dag.t in first" in use and "dag.t in second" in use


def test_an_asset_shows_its_alias_all_its_consumers_and_no_dead_link(stepped):
    asset = AssetSpec("asset", "orders", "s3://lake/raw")
    stepped.serve(task("t", outlets=(AssetSpec("alias", "daily"),)), dag_id="writer")
    for number in range(10):
        stepped.serve(task("t", inlets=(asset,)), dag_id=f"reader_{number}")
    with stepped.database.write() as connection:
        stored = assets.ensure(connection, asset, START)
        events.add(connection, stored, {}, InstanceKey("writer", "gone", "t", -1), ["daily"], START)

    path = f"/assets/{stored.id}"
    assert "Updated by writer" in stepped.text(path)
    assert "writer.t in gone, which was deleted through daily" in stepped.text(path)
    page = stepped.admin.get(path)
    assert 'href="/dags/reader_9"' in page and "/runs/gone" not in page
    assert "orders" in stepped.text("/assets?q=lake/RAW")
