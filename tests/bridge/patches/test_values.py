"""`bridge.patches.values` and `pulls`: each way in which a value travels, in real runs."""

from tests.support.streams import PRELUDE, Scenarios

SHARED = """
from collections import OrderedDict
from decimal import Decimal

ODD = {
    1: Decimal("0.1234567890123456789"),
    "1": (float("-inf"), 2**70, b"\\xff", -0.0, "\\udcff\\0"),
    "at": datetime(2025, 6, 1, 12, tzinfo=timezone(timedelta(hours=2))),
    "lookalike": {"__classname__": "builtins.set", "__version__": 1, "__data__": []},
}

@task
def odd(x=None):
    return ODD

@task
def are_odd(values):
    return [repr(value) == repr(ODD) or repr(value) for value in values]
"""

scenarios = Scenarios(SHARED)
outcome, scene = scenarios.fixtures()


@scenarios.tasks("""
    @task(multiple_outputs=True)
    def several(x=None, ti=None):
        ti.xcom_push("pushed", ODD)
        return OrderedDict(part=ODD)

    @task
    def listed():
        return [ODD]

    @task
    def yielded():
        yield ODD

    class Defers(Echo):
        def execute(self, context):
            self.defer(trigger=After(0, ODD), method_name="resume", kwargs={"kept": ODD})

        def resume(self, context, event, kept):
            return event if repr(event) == repr(kept) else [event, kept]

    @task
    def first(results):
        return results[0]

    alone, streamed = several(), several.stream(x=[1])
    sequences = [same.expand(x=listed()), same.stream(x=yielded()), odd.stream(x=[1])]
    sequences += [streamed["part"], streamed["pushed"]]
    sequences.append(Defers.partial(task_id="defers").stream(text=[1]).output)
    are_odd([odd(), alone["part"], alone["pushed"], *map(first, sequences)])
""")
def test_a_value_is_the_same_whichever_way_it_travels(scene):
    assert scene.value("are_odd") == [True] * 9


@scenarios.tasks("""
    @task
    def whole():
        return {"rows": [threading.Lock()]}

    @task
    def item(x):
        return x or object()

    whole()
    show(item.stream(x=[1, 0], max_failed_items=1))
""")
def test_a_value_that_cannot_be_sent_fails_its_producer_by_name(scene):
    assert "The _thread.lock at value['rows'][0]" in scene.error("whole")
    assert scene.value("show") == [1]


@scenarios.tasks("""
    @task
    def state(task_state_store):
        outcomes = []
        for value in ([2**63, 1.0, {"a": None}], {1: "a"}, (1,), Decimal(1), float("nan"), 2**70):
            try:
                task_state_store.set("key", value)
            except Exception:
                outcomes.append("refused")
            else:
                outcomes.append(repr(task_state_store.get("key")) == repr(value))
        return outcomes

    state()
""")
def test_task_state_is_json_and_refuses_the_rest(scene):
    assert scene.value("state") == [True, *["refused"] * 5]


@scenarios.tasks("""
    @task_group
    def lane(x):
        return same(x)

    @task(trigger_rule="all_done")
    def gather(of_task, of_group, ti):
        prefix = ti.task_id.partition("gather")[0]
        ids = [prefix + name for name in (f"task{len(of_task)}", f"lane{len(of_task)}.same")]
        pulled = [ti.xcom_pull(ids[0]), asyncio.run(ti.axcom_pull(ids[1]))]
        missing = [ti.xcom_pull(ids[0], key="missing", default=value) for value in (None, 7)]
        return [of_task, of_group, *pulled, missing]

    for length in range(3):
        values = given([[5]] * length)
        of_task = same.override(task_id=f"task{length}").expand(x=values)
        gather(of_task, lane.override(group_id=f"lane{length}").expand(x=values))
""")
def test_a_maps_results_are_a_sequence_at_every_length(scene):
    for length, name in enumerate(("gather", "gather__1", "gather__2")):
        assert scene.value(name) == [*[[[5]] * length] * 4, [[], 7]]


@scenarios.tasks("""
    @task
    def own(x, ti):
        before = ti.xcom_pull(key="mine", default="nothing")
        ti.xcom_push("mine", x)
        return [before, ti.xcom_pull(key="mine")]

    show(own.expand(x=[1, 2]))
""")
def test_a_mapped_instance_that_names_no_task_pulls_its_own_value(scene):
    assert scene.value("show") == [["nothing", 1], ["nothing", 2]]


@scenarios.tasks("""
    @task
    def tenfold(x, ti):
        if x == 2:
            raise AirflowSkipException
        ti.xcom_push("text", str(x))
        return 10 * x

    @task
    def pull(source, ti):
        return [
            ti.xcom_pull(source, map_indexes=1),
            ti.xcom_pull(source, map_indexes=[4199, 0, 2, 4200], default="none"),
            ti.xcom_pull(source, key="text", map_indexes=3),
        ]

    for shards in (1, 2):
        results = tenfold.stream(x=range(4200), shards=shards)
        results >> pull(results.operator.task_id)

    @task_group
    def lane(x):
        return same.stream(x=x)

    @task
    def pull_lane(source, ti):
        return [list(ti.xcom_pull(source, map_indexes=0)), ti.xcom_pull(source, map_indexes=1)]

    results = lane.expand(x=[[7, 8]])
    results >> pull_lane(results.operator.task_id)
""")
def test_map_indexes_name_a_streams_items_or_else_its_groups_indexes(scene):
    assert scene.value("pull") == scene.value("pull__1") == [10, [41990, 0, "none", "none"], "3"]
    assert scene.value("pull_lane") == [[7, 8], None]


def test_a_value_is_the_same_through_a_backend_that_uses_airflows_json_classes(product):
    volume = product.folder / "volume"
    env = {
        "AIRFLOW__CORE__XCOM_BACKEND": (
            "airflow.providers.common.io.xcom.backend.XComObjectStorageBackend"
        ),
        "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_PATH": volume.as_uri(),
        "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_THRESHOLD": "100",
    }
    tasks = f"""
import pathlib, shutil
with DAG("stored"):
    large = task(task_id="large")(lambda: "lost" * 100)()
    lose = task(task_id="lose")(lambda: shutil.rmtree(next(volume.rglob("large"))))()
    volume = pathlib.Path("{volume}")
    large >> lose >> task(task_id="read")(lambda value: value)(large)
    are_odd([odd()])
"""
    run = product.run(PRELUDE + SHARED + tasks, env=env)
    assert run.task("read")["state"] == "failed"
    assert "is missing or damaged" in str(run.log("read"))
    assert run.value("are_odd") == [True]
    assert any(path.is_file() for path in volume.rglob("*"))
