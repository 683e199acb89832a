from datetime import UTC, datetime

import msgspec
import pytest

from tests.support.authoring import HEADER, Forks, Parser
from turbofan.core.spec import AssetCondition, AssetSpec, Combined, GroupSpec, Output, ParamSpec
from turbofan.core.versions import digest


def test_a_task_keeps_its_scheduling_arguments_whether_classic_or_mapped(parser):
    tasks = parser.tasks("""
        given = dict(
            pool="db", pool_slots=2, queue="gpu", retries=3, retry_delay=7,
            retry_exponential_backoff=True, max_retry_delay=timedelta(minutes=2),
            max_active_tis_per_dag=4, max_active_tis_per_dagrun=5, wait_for_downstream=True,
            trigger_rule="none_failed", start_date=datetime(2024, 2, 1),
            end_date=pendulum.datetime(2024, 3, 1, tz="Europe/Paris"),
            executor_config={"turbofan": {"reuse_process": True}}, on_retry_callback=print,
        )
        with DAG("d"):
            BashOperator(task_id="classic", bash_command="true", **given)
            BashOperator.partial(task_id="mapped", **given).expand(bash_command=["true"])
            task(task_id="decorated", **given)(lambda: 1)()
            task(task_id="both", **given)(lambda x: 1).expand(x=[1])
    """)
    assert len(tasks) == 4
    for task in tasks.values():
        assert (task.pool, task.pool_slots, task.queue) == ("db", 2, "gpu")
        assert (task.retries, task.retry_delay_s, task.retry_backoff) == (3, 7, 2)
        assert task.max_retry_delay_s == 120
        assert (task.max_active_tis_per_dag, task.max_active_tis_per_dagrun) == (4, 5)
        assert task.depends_on_past and task.wait_for_downstream
        assert task.trigger_rule == "none_failed"
        assert task.start_date == datetime(2024, 2, 1, tzinfo=UTC)
        assert task.end_date == datetime(2024, 2, 29, 23, tzinfo=UTC)
        assert task.reuse_process and task.has_failure_hooks and not task.has_success_hooks


def test_a_dag_keeps_its_own_arguments(parser):
    dag = parser.dag("""
        with DAG(
            "d", max_active_tasks=3, max_consecutive_failed_dag_runs=2, fail_fast=True,
            dagrun_timeout=timedelta(hours=1), is_paused_upon_creation=False, tags=["b", "a"],
            on_failure_callback=print, allowed_run_types=["manual"], dag_display_name="Dé",
            params={"n": Param(1, "How many", type="integer"), "who": Param(type="string")},
        ):
            Empty(task_id="last", owner="ann, bo")
            with TaskGroup("outer", tooltip="Tip"), TaskGroup("inner", group_display_name="In"):
                first = Empty(task_id="first", owner="bo")
            first >> first.dag.get_task("last")
    """)
    assert [(t.task_id, t.group) for t in dag.tasks] == [
        ("outer.inner.first", "outer.inner"),
        ("last", None),
    ]
    assert dag.groups == (
        GroupSpec("outer", "outer", tooltip="Tip"),
        GroupSpec("outer.inner", "In", "outer"),
    )
    assert dag.params == {
        "n": ParamSpec({"type": "integer"}, "How many", True, 1),
        "who": ParamSpec({"type": "string"}),
    }
    assert (dag.max_active_tasks, dag.max_consecutive_failed_runs) == (3, 2)
    assert dag.run_timeout_s == 3600 and dag.fail_fast and not dag.is_paused_upon_creation
    assert (dag.tags, dag.owners, dag.display_name) == (("a", "b"), ("ann", "bo"), "Dé")
    assert (dag.hooked_states, dag.allowed_run_types) == (("failed",), ("manual",))


def test_weights_and_setup_scopes_agree_with_airflows_on_random_graphs(forks):
    compared = forks.evaluate("""
        import random
        from types import SimpleNamespace
        from airflow.providers.standard.operators.empty import EmptyOperator
        from airflow.sdk import DAG
        from airflow.task.priority_strategy import validate_and_load_priority_weight_strategy
        from turbofan.bridge.parse.describe.tasks import describe_tasks

        result = []
        for seed in range(40):
            pick = random.Random(seed)
            with DAG("d") as dag:
                for number in range(14):
                    new = EmptyOperator(
                        task_id=f"t{number}",
                        priority_weight=pick.choice([1, 1, 0, -7, 1000]),
                        weight_rule=pick.choice(["downstream", "upstream", "absolute"]),
                    )
                    pick.sample(dag.tasks[:-1], min(number, pick.randint(0, 3))) >> new
                    pick.choice([new.as_setup, new.as_teardown, int, int])()
            for spec in describe_tasks(dag):
                task = dag.get_task(spec.task_id)
                setups = [*task.get_upstreams_only_setups(), *task.upstream_list]
                strategy = validate_and_load_priority_weight_strategy(task.weight_rule)
                weight = strategy.get_weight(SimpleNamespace(task=task))
                theirs = weight, {other.task_id for other in setups if other.is_setup}
                result.append(((spec.priority, set(spec.setups)), theirs))
    """)
    assert sum(bool(ours[1]) for ours, _ in compared) > 100
    assert [ours for ours, _ in compared] == [theirs for _, theirs in compared]


def test_a_long_chain_needs_no_recursion(parser):
    tasks = parser.tasks("""
        from airflow.sdk import chain
        with DAG("d"):
            chain(*[Empty(task_id=f"t{number}") for number in range(3000)])
    """)
    assert [task.priority for task in tasks.values()] == list(range(3000, 0, -1))


def test_the_length_of_a_map_follows_its_inputs(parser):
    tasks = parser.tasks("""
        with DAG("d"):
            a, b = task(task_id="a")(lambda: [1])(), task(task_id="b")(lambda: [1])()
            def work(name): return task(task_id=name)(lambda x=0, y=0: 1)
            work("literal").expand(x=[1, 2, 3], y={"k": 1, "l": 2})
            work("none").expand(x=[])
            work("crossed").expand(x=a.map(str), y=[1, 2])
            work("zipped").expand(x=a.zip(b))
            work("filled").expand(x=a.zip(b, fillvalue=None))
            work("joined").expand(x=a.concat(b))
            work("rows").expand_kwargs([{"x": a}, {"x": 2}])
            BashOperator.partial(task_id="classic").expand_kwargs(b)
            task_group(group_id="g")(lambda x: work("inside")(x)).expand(x=a)
    """)
    both = Output("a"), Output("b")
    assert {name: task.length for name, task in tasks.items()} == {
        "a": None,
        "b": None,
        "literal": 6,
        "none": 0,
        "crossed": Combined("product", (Output("a"), 2)),
        "zipped": Combined("shortest", both),
        "filled": Combined("longest", both),
        "joined": Combined("sum", both),
        "rows": 2,
        "classic": Output("b"),
        "g.inside": Output("a"),
    }
    assert [name for name, task in tasks.items() if task.mapped_group == "g"] == ["g.inside"]


def test_every_form_of_branching_can_skip(parser):
    tasks = parser.tasks("""
        from airflow.providers.standard.operators.latest_only import LatestOnlyOperator
        from airflow.providers.standard.operators.python import ShortCircuitOperator
        with DAG("d"):
            task(task_id="plain")(lambda: 1)()
            task.branch(task_id="branch")(lambda: 1)()
            task.branch(task_id="mapped_branch")(lambda x: 1).expand(x=[1])
            task.short_circuit(task_id="mapped_gate")(lambda x: 1).expand(x=[1])
            ShortCircuitOperator.partial(task_id="gate", python_callable=int).expand(op_args=[[]])
            LatestOnlyOperator(task_id="latest")
    """)
    assert [name for name, task in tasks.items() if not task.can_skip] == ["plain"]


def test_only_an_empty_operator_with_nothing_to_do_needs_no_process(parser):
    tasks = parser.tasks("""
        with DAG("d"):
            Empty(task_id="bare")
            Empty(task_id="cannot_fail", on_failure_callback=print)
            Empty(task_id="calls_back", on_success_callback=print)
            Empty(task_id="announces", outlets=[Asset("a")])
    """)
    assert [name for name, task in tasks.items() if task.is_empty] == ["bare", "cannot_fail"]


def test_a_task_can_start_from_its_trigger(parser):
    tasks = parser.tasks("""
        from airflow.sdk import BaseOperator
        from airflow.triggers.base import StartTriggerArgs
        class Wait(BaseOperator):
            start_from_trigger = True
            start_trigger_args = StartTriggerArgs(
                "my.Trigger", "done", {"n": 1}, {"k": "v"}, timeout=timedelta(hours=1)
            )
        with DAG("d"):
            Wait(task_id="wait", execution_timeout=timedelta(minutes=1))
    """)
    trigger = tasks["wait"].start_trigger
    assert (trigger.classpath, trigger.kwargs) == ("my.Trigger", {"n": 1})
    assert (trigger.next_method, trigger.next_kwargs, trigger.timeout_s) == ("done", {"k": "v"}, 60)


def test_asset_conditions_keep_their_shape_with_or_without_a_timetable(parser):
    dags = parser.dags("""
        from airflow.sdk import AssetAlias, AssetOrTimeSchedule, CronTriggerTimetable
        condition = Asset("a", extra={"k": 1}) | (Asset.ref(name="b") & AssetAlias("c"))
        alone = DAG("alone", schedule=condition)
        hourly = CronTriggerTimetable("@hourly", timezone="UTC")
        timed = DAG("timed", schedule=AssetOrTimeSchedule(timetable=hourly, assets=condition))
    """)
    both = AssetSpec("alias", "c", group="asset"), AssetSpec("name_ref", "b")
    expected = AssetCondition(
        "any", (AssetSpec("asset", "a", "a", "asset", {"k": 1}),), (AssetCondition("all", both),)
    )
    assert [dag.schedule.assets for dag in dags.values()] == [expected, expected]
    assert [dag.schedule.is_timed for dag in dags.values()] == [False, True]


def test_the_short_way_to_a_schedule_agrees_with_airflows_encoder(forks):
    pairs = forks.evaluate("""
        import pendulum
        from datetime import timedelta
        from airflow.sdk import DAG, Asset
        from turbofan.bridge.parse.describe import schedules

        start = pendulum.datetime(2024, 1, 1, tz="Europe/Paris")
        result = []
        for value in ("@daily", "5 4 1 * MON", timedelta(minutes=90), [Asset("a")]):
            for name in ("schedule", "schedule_interval"):
                dag = DAG("d", start_date=start, **{name: value})
                short = schedules.describe_schedule(dag)
                names = ("catchup", "start_date", "end_date", "timezone")
                bounds = {name: getattr(short, name) for name in names}
                result.append((short, schedules._any_schedule(dag, bounds)))
    """)
    assert [short for short, _ in pairs] == [long for _, long in pairs]


def test_everyday_schedules_load_none_of_airflows_database_models(parser):
    parser.write(
        "dag.py", f"{HEADER}\na = DAG('a', schedule='@daily')\nb = DAG('b', schedule=[Asset('x')])"
    )
    added = parser.forks.evaluate(
        """
        import sys
        from turbofan.bridge.parse.describe import describe, load_file
        from turbofan.core.spec import DagSource
        before = set(sys.modules)
        assert len(describe(load_file("dag.py", root, "b"), DagSource("b", "dag.py")).dags) == 2
        result = set(sys.modules) - before
        """,
        root=parser.folder,
    )
    assert not [name for name in added if name.startswith("airflow.models")]


def test_the_tasks_dates_bound_the_schedule(parser):
    dags = parser.dags("""
        for name, end in ("all_end", datetime(2024, 6, 1)), ("one_goes_on", None):
            with DAG(name, schedule="@daily"):
                Empty(task_id="a", start_date=datetime(2024, 2, 1), end_date=datetime(2024, 5, 1))
                Empty(task_id="b", start_date=datetime(2024, 1, 1), end_date=end)
    """)
    assert dags["all_end"].schedule.start_date == datetime(2024, 1, 1, tzinfo=UTC)
    assert dags["all_end"].schedule.end_date == datetime(2024, 6, 1, tzinfo=UTC)
    assert dags["one_goes_on"].schedule.end_date is None


def test_a_spec_holds_no_argument_that_may_be_a_secret(parser):
    dag = parser.dag("""
        defaults = {"retries": 2, "env": {"DSN": "postgres://u:hunter2@h"}, "token": "hunter2"}
        with DAG("d", default_args=defaults):
            BashOperator(task_id="t", bash_command="login hunter2", params={"password": "hunter2"})
    """)
    assert dag.details["default_args"] == {"retries": 2}
    assert b"hunter2" not in msgspec.json.encode(dag)


def test_a_params_choices_and_description_show_no_secret(parser):
    dag = parser.dag("""
        from airflow.sdk import Param
        from airflow.sdk.log import mask_secret
        mask_secret(word := "hunter" + "2")
        choice = Param("none", f"or {word}", type="string", enum=["none", word])
        own = Param("none", word, enum=["none", word])
        with DAG("d", params={"of_dag": choice}):
            BashOperator(task_id="t", bash_command="true", params={"of_task": own})
    """)
    assert dag.params["of_dag"].schema == {"type": "string"}
    assert b"hunter2" not in msgspec.json.encode(dag)


UNORDERED = """
    from airflow.sdk import BaseOperator
    class Own(BaseOperator):
        template_fields = {"alpha", "beta", "gamma"}
        alpha = beta = gamma = None
    names = {"north", "south", "east", "west", "up", "down"}
    with DAG(
        "d", tags=names, schedule={Asset(name) for name in names},
        default_args={"on_failure_callback": lambda _: 0, "owner": "me", "thing": object()},
        template_searchpath=__file__.rpartition("/")[0] + "/sql",
        params={"p": Param("up", section=names)},
    ):
        last = Own(task_id="last", outlets={Asset(name, extra={"n": 1}) for name in names})
        [Empty(task_id=name, owner=name) for name in names] >> last
"""


def test_a_spec_is_the_same_in_any_process_and_any_checkout(parser, tmp_path):
    with Forks(tmp_path, {"PYTHONHASHSEED": "7"}) as other_forks:
        elsewhere = Parser(other_forks, tmp_path / "other").dag(UNORDERED)
    assert msgspec.json.encode(parser.dag(UNORDERED)) == msgspec.json.encode(elsewhere)


def test_a_start_date_that_moves_makes_no_new_version(parser):
    code = """
        with DAG("d", default_args={"start_date": datetime.now(), "retries": %d}):
            Empty(task_id="t")
    """
    first, second, edited = (parser.dag(code % retries) for retries in (1, 1, 2))
    assert first.schedule.start_date < second.schedule.start_date
    assert digest(first, "") == digest(second, "") != digest(edited, "")


@pytest.mark.parametrize(
    ("arguments", "settings", "expected"),
    [
        ("", {}, 16),
        ("", {"MAX_ACTIVE_RUNS": "4"}, 4),
        ("", {"MAX_ACTIVE_RUNS": "4", "MAX_ACTIVE_RUNS_PER_DAG": "16"}, 16),
        ("default_args={'max_active_runs': 0}", {"MAX_ACTIVE_RUNS_PER_DAG": "5"}, 0),
        ("max_active_runs=16, default_args={'max_active_runs': 3}", {}, 16),
        ("max_active_runs=None, default_args={'max_active_runs': 3}", {}, 3),
        ("schedule='@continuous', default_args={'max_active_runs': 1}", {}, 1),
    ],
)
def test_the_nearest_max_active_runs_wins(parser, arguments, settings, expected):
    env = {f"AIRFLOW__CORE__{key}": value for key, value in settings.items()}
    dag = parser.dag(f"\n@dag({arguments})\ndef d(): Empty(task_id='t')\nd()", env=env)
    assert dag.max_active_runs == expected


def test_a_groups_pool_passes_down_and_the_nearest_wins(parser):
    tasks = parser.tasks("""
        @task
        def work(x=0): ...
        @task_group(pool="decorated", pool_slots=4)
        def group(x): work(x)
        with DAG("d", default_args={"pool": "of_dag"}):
            Empty(task_id="outside")
            with TaskGroup("a", pool="outer", pool_slots=2, prefix_group_id=False):
                Empty(task_id="inherits")
                Empty(task_id="own_pool", pool="own")
                Empty(task_id="own_slots", pool_slots=3)
                work.expand(x=[1])
                BashOperator.partial(task_id="mapped").expand(bash_command=["true"])
                with TaskGroup("b", pool="inner"):
                    Empty(task_id="nearest")
                with TaskGroup("c"):
                    Empty(task_id="through")
                group(1)
                group.override(group_id="each", pool="other").expand(x=[1])
    """)
    assert {name: (task.pool, task.pool_slots) for name, task in tasks.items()} == {
        "outside": ("of_dag", 1),
        "inherits": ("outer", 2),
        "own_pool": ("own", 2),
        "own_slots": ("outer", 3),
        "work": ("outer", 2),
        "mapped": ("outer", 2),
        "b.nearest": ("inner", 2),
        "c.through": ("outer", 2),
        "group.work": ("decorated", 4),
        "each.work": ("other", 4),
    }


def test_a_stream_is_one_task_unless_it_has_shards(parser):
    tasks = parser.tasks("""
        with DAG("d"):
            task(task_id="one")(lambda x: x).stream(x=[1, 2], concurrency=8)
            task(task_id="split")(lambda x: x).stream(x=[1, 2], shards=3)
    """)
    assert (tasks["one"].stream.concurrency, tasks["one"].length) == (8, None)
    assert tasks["split"].length == 3
