"""Behaviour that takes more than one run, or a clear, to show."""

import pytest

from tests.support import replay
from tests.support.engines import ENGINES, running, states, values

DAGS = """
    from datetime import UTC, datetime

    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.operators.latest_only import LatestOnlyOperator
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.sdk import DAG, TaskGroup, Variable, task, task_group
    from airflow.timetables.interval import CronDataIntervalTimetable


    def day(number):
        return datetime(2024, 1, number, tzinfo=UTC)


    def days(dag_id, count, **options):
        timetable = CronDataIntervalTimetable("@daily", "UTC")
        dates = {"start_date": day(1), "end_date": day(count)}
        return DAG(dag_id, schedule=timetable, catchup=True, **dates, **options)


    @task
    def work(dag_run=None, ti=None):
        if dag_run.conf.get("fail") == ti.task_id and ti.try_number == 1:
            raise ValueError("on purpose")
        return dag_run.conf.get("echo")


    with DAG("child", schedule=None, is_paused_upon_creation=False), TaskGroup("group"):
        work()

    with DAG("parent", schedule=None):

        def call(name, **options):
            defaults = {"trigger_run_id": name, "wait_for_completion": True, "poke_interval": 1}
            return TriggerDagRunOperator(task_id=name, trigger_dag_id="child", **defaults | options)

        first = call("waits", conf={"echo": "{{ dag.dag_id }}"})
        first >> call("duplicate", trigger_run_id="waits")
        first >> call("tolerant", trigger_run_id="waits", skip_when_already_exists=True)
        call("deferred", deferrable=True)
        failing = call("failing", conf={"fail": "group.work"})
        failing >> call(
            "resets", trigger_run_id="failing", reset_dag_run=True, trigger_rule="all_done"
        )
        TriggerDagRunOperator(task_id="unknown", trigger_dag_id="no_such_dag")

    with DAG("watcher", schedule=None):

        def watch(name, **options):
            options = {"poke_interval": 1, "poll_interval": 1, **options}
            ExternalTaskSensor(task_id=name, external_dag_id="child", **options)

        watch("run")
        # Airflow fails a task that is due before its last supervisor ends, which can take 5 s.
        watch("task", external_task_id="group.work", mode="reschedule", poke_interval=10)
        watch("task_group", external_task_group_id="group")
        watch("deferred", external_task_ids=["group.work"], deferrable=True)
        watch("fails", allowed_states=["failed"], failed_states=["success"])

    with DAG("past", schedule=None):
        work.override(task_id="depends", depends_on_past=True)()
        work.override(task_id="free")()

    with DAG("downstream", schedule=None):
        work.override(task_id="first", wait_for_downstream=True)() >> work()

    with DAG("fragile", schedule=None, max_consecutive_failed_dag_runs=2):
        work()

    with days("history", 3, max_active_runs=1):

        @task
        def look_back(ti, ds, prev_data_interval_start_success):
            previous, previous_run = ti.get_previous_ti(), ti.get_previous_dagrun(state="success")
            if ds == "2024-01-01":
                ti.xcom_push("first", ds)
            return [
                ti.xcom_pull("look_back", key="first", map_indexes=-1, include_prior_dates=True),
                previous and previous.logical_date.day,
                previous_run and previous_run.logical_date.day,
                prev_data_interval_start_success and prev_data_interval_start_success.day or None,
            ]

        look_back()
        EmptyOperator(task_id="joins", start_date=day(2))
        EmptyOperator(task_id="leaves", end_date=day(2))
        LatestOnlyOperator(task_id="latest") >> EmptyOperator(task_id="only_now")

    with DAG("branching", schedule=None):

        @task.branch
        def choose():
            return "taken"

        choose() >> [work.override(task_id=name)() for name in ("taken", "other")]

    with DAG("lanes", schedule=None):

        @task
        def items():
            return list(range(int(Variable.get("width"))))

        @task
        def step(x):
            return x

        @task
        def total(values):
            return list(values)

        @task_group
        def lane(x):
            return step.override(task_id="b")(step.override(task_id="a")(x))

        total(lane.expand(x=items()))
"""


@pytest.fixture(scope="module", params=ENGINES)
def engine(request, tmp_path_factory):
    with running(request.param, tmp_path_factory.mktemp("runs"), {"dags/d.py": DAGS}) as engine:
        yield engine


def day(number):
    return f"2024-02-{number:02}T00:00:00Z"


def clear(engine, run, task_ids, **options):
    """Clear some tasks of a run, and wait for its new end."""
    cleared = engine.call("GET", run)
    body = {"dag_run_id": cleared["dag_run_id"], "task_ids": task_ids, **options}
    path = f"/dags/{cleared['dag_id']}/clearTaskInstances"
    engine.call("POST", path, {"dry_run": False, "only_failed": False, **body})
    return engine.finish(run)


def tries(tasks):
    return {name: task["try_number"] for name, task in tasks.items()}


def task_state(engine, run, task_id):
    return engine.call("GET", f"{run}/taskInstances/{task_id}")["state"]


def test_trigger_dag_run_operator_triggers_waits_resets_and_notices_duplicates(engine):
    _, tasks = engine.run("parent")
    assert states(tasks) == {
        "waits": "success",
        "duplicate": "failed",
        "tolerant": "skipped",
        "deferred": "success",
        "failing": "failed",
        "resets": "success",
        "unknown": "failed",
    }
    child = replay.run_path("child", "waits")
    assert values(engine.finish(child)[1]) == {"group.work": "parent"}
    assert engine.call("GET", child)["run_type"] == "operator_triggered"
    assert tries(engine.finish(replay.run_path("child", "failing"))[1]) == {"group.work": 2}


def test_external_task_sensor_waits_for_the_run_with_its_logical_date(engine):
    watcher = engine.trigger("watcher", day(1))
    engine.run("child", day(2))
    replay.poll(lambda: task_state(engine, watcher, "deferred") == "deferred", 120, "the deferral")
    assert engine.call("GET", watcher)["state"] == "running"
    engine.run("child", day(1))
    waits = dict.fromkeys(("run", "task", "task_group", "deferred"), "success")
    assert states(engine.finish(watcher)[1]) == waits | {"fails": "failed"}


def test_depends_on_past_holds_a_task_until_its_last_instance_succeeds(engine):
    first = engine.trigger("past", day(1), conf={"fail": "depends"})
    engine.finish(first)
    second = engine.trigger("past", day(2))
    replay.poll(lambda: task_state(engine, second, "free") == "success", 120, "the free task")
    assert task_state(engine, second, "depends") is None
    clear(engine, first, ["depends"])
    assert engine.finish(second)[0] == "success"


def test_wait_for_downstream_also_waits_for_the_last_instances_children(engine):
    first = engine.trigger("downstream", day(1), conf={"fail": "work"})
    engine.finish(first)
    second = engine.trigger("downstream", day(2))
    replay.poll(lambda: engine.call("GET", second)["state"] == "running", 120, "the second run")
    clear(engine, first, ["work"])
    assert engine.finish(second)[0] == "success"
    repaired = engine.call("GET", f"{first}/taskInstances/work")
    held = engine.call("GET", f"{second}/taskInstances/first")
    assert held["start_date"] > repaired["start_date"]


def test_consecutive_failures_pause_the_dag(engine):
    for number, conf in enumerate([{"fail": "work"}, {}, {"fail": "work"}], 1):
        engine.run("fragile", day(number), conf=conf)
    assert not engine.call("GET", "/dags/fragile")["is_paused"]
    engine.run("fragile", day(4), conf={"fail": "work"})
    assert engine.call("GET", "/dags/fragile")["is_paused"]


@pytest.fixture(scope="module")
def history(engine):
    replay.wait_for_dags(engine.api, ["history"])
    replay.unpause(engine.api, "history")
    replay.poll(lambda: len(engine.runs("history")) == 3, 180, "three runs")
    paths = [replay.run_path("history", run["dag_run_id"]) for run in engine.runs("history")]
    return paths, [engine.finish(path)[1] for path in paths]


def test_a_task_sees_earlier_runs(history):
    assert [values(tasks)["look_back"] for tasks in history[1]] == [
        ["2024-01-01", None, None, None],
        ["2024-01-01", 1, 1, 1],
        ["2024-01-01", 2, 2, 2],
    ]


def test_a_task_has_instances_only_between_its_own_dates(history):
    present = [sorted(tasks.keys() & {"joins", "leaves"}) for tasks in history[1]]
    assert present == [["leaves"], ["joins", "leaves"], ["joins"]]


def test_latest_only_skips_old_runs_also_after_a_clear(engine, history):
    paths, runs = history
    assert runs[0]["only_now"]["state"] == "skipped"
    assert clear(engine, paths[0], ["only_now"])[1]["only_now"]["state"] == "skipped"


def test_a_branch_holds_for_tasks_that_are_cleared_later(engine):
    run = engine.trigger("branching")
    engine.finish(run)
    _, tasks = clear(engine, run, ["taken", "other"])
    assert states(tasks) == {"choose": "success", "taken": "success", "other": "skipped"}
    assert tries(tasks) == {"choose": 1, "taken": 2, "other": 0}


def test_an_index_of_a_mapped_group_is_cleared_alone_and_a_map_follows_its_new_input(engine):
    engine.call("POST", "/variables", {"key": "width", "value": "3"})
    run = engine.trigger("lanes")
    engine.finish(run)
    _, tasks = clear(engine, run, [["lane.a", 1]], include_downstream=True)
    again = {name for name, number in tries(tasks).items() if number == 2}
    assert again == {"lane.a[1]", "lane.b[1]", "total"}

    engine.call("PATCH", "/variables/width", {"key": "width", "value": "4"})
    _, tasks = clear(engine, run, ["items"], include_downstream=True)
    assert values(tasks)["total"] == [0, 1, 2, 3]

    engine.call("PATCH", "/variables/width", {"key": "width", "value": "2"})
    _, tasks = clear(engine, run, ["items"], include_downstream=True)
    assert [tasks[f"lane.b[{i}]"]["state"] for i in (1, 2, 3)] == ["success", "removed", "removed"]
    if engine.name != "airflow":  # Airflow also passes on the old results of removed instances.
        assert values(tasks)["total"] == [0, 1]
