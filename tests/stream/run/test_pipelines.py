from collections import Counter

from tests.support.streams import Scenarios, peak_overlap

scenarios = Scenarios(
    shared="""
    from airflow.providers.standard.operators.bash import BashOperator

    @task(trigger_rule="all_done")
    def failures(results):
        return [[failed.index, failed.error] for failed in results.failed_items]
    """,
    dag_arguments="default_args={'retry_delay': 0}",
    run_arguments=("--pool", "one=1", "--pool", "two=2", "--pool", "three=3"),
)
outcome, scene = scenarios.fixtures()


@scenarios.tasks("""
    loaded = threading.Event()

    @task
    def fetch(n, region, factor):
        assert n == 0 or loaded.wait(100), "the first item was not loaded before the second fetch"
        return {"n": n * factor, "region": region}

    @task
    def load(row, ti):
        loaded.set()
        return [row, ti.task_id.rpartition(".")[2], ti.map_index]

    @task_group
    def each(n, region, factor):
        return load(fetch(n, region, factor=factor))

    show(each.partial(region="eu", factor=given(10)).stream(n=given([0, 1, 2])))
    task(lambda ti: ti.xcom_pull(ti.task_id.replace("pull", "each.load")), task_id="pull")()
""")
def test_the_first_item_is_loaded_while_the_rest_are_fetched_in_one_task_instance(scene):
    assert scene.value("show") == [[{"n": 10 * n, "region": "eu"}, "load", n] for n in range(3)]
    assert [(step["name"], step["succeeded"]) for step in scene.task("each")["steps"]] == [
        ("fetch", 3),
        ("load", 3),
    ]
    assert not scene.instances("each.fetch")
    assert "is a step of the stream" in scene.error("pull")


@scenarios.tasks("""
    class Defers(Echo):
        def execute(self, context):
            self.extra.append(self.text)
            self.defer(trigger=After(0, self.extra), method_name="done")

        def done(self, context, event):
            return event

    @task(multiple_outputs=True)
    async def split(parts):
        return {"first": parts[0], "day": datetime(2030, 1, 1, tzinfo=timezone.utc)}

    @task_group
    def each(name, greeting="hello"):
        said = BashOperator(task_id="say", bash_command=f"echo {greeting} {name}")
        parts = split(Defers(task_id="defers", text=said.output, extra=[]).output)
        pulled = "{{ ti.xcom_pull('%s') }}" % said.task_id
        last = Echo(task_id="pull", text=pulled, extra=None)
        parts >> last
        year = task(lambda day: day.year, task_id="year")(parts["day"])
        return parts["first"], last.output, year

    for output in each.stream_kwargs([{"name": "a"}, {"name": "b", "greeting": "bye"}]):
        show(output)
""")
def test_classic_deferrable_and_async_steps_pass_values_as_xcoms_do(scene):
    assert scene.value("show") == scene.value("show__1") == ["hello a", "bye b"]
    assert scene.value("show__2") == [2030, 2030]


@scenarios.tasks("""
    def step(name, failures, **settings):
        def run(n, ti):
            note(name, n, ti.try_number)
            assert ti.try_number > failures.get(n, 0), "not yet"
            return n
        return task(run, task_id=name, **settings)

    @task_group
    def each(n):
        fetched = step("fetch", {1: 2}, retries=2)(n)
        return step("load", {1: 1, 2: 1, 3: 9}, retries=1)(fetched)

    results = each.stream(n=range(4), max_failed_items=1)
    show(results)
    failures(results)
""")
def test_each_step_has_its_own_retries_and_a_retry_goes_on_at_the_step_that_failed(scene):
    assert scene.value("show") == [0, 1, 2]
    assert scene.value("failures") == [[3, "load: AssertionError: not yet"]]
    tries = Counter((name, n) for name, n, _ in scene.notes)
    assert [tries["fetch", n] for n in range(4)] == [1, 3, 1, 1]
    assert [tries["load", n] for n in range(4)] == [1, 2, 2, 2]
    assert [(s["succeeded"], s["failed"]) for s in scene.task("each")["steps"]] == [(4, 0), (3, 1)]


@scenarios.tasks("""
    @task(execution_timeout=timedelta(seconds=1))
    async def hasty(seconds):
        await asyncio.sleep(seconds)

    @task(trigger_rule="all_done")
    def patient(seconds):
        time.sleep(1.2)
        return seconds

    @task_group
    def each(seconds):
        hasty(seconds) >> (last := patient(seconds))
        return last

    show(each.stream(seconds=[0, 600], concurrency=2))
""")
def test_a_timeout_is_its_steps_own_and_a_later_step_can_deal_with_a_failure(scene):
    assert scene.value("show") == [0, 600]
    assert [step["failed"] for step in scene.task("each")["steps"]] == [1, 0]
    failed = [line for line in scene.log("each") if line["event"] == "Item failed"]
    assert [(line["item"], line["step"]) for line in failed] == [(1, "hasty")]


@scenarios.tasks("""
    def step(name, **settings):
        def run(n):
            began = time.time()
            time.sleep(0.02)
            note(name, began, time.time())
            return n
        return task(run, task_id=name, **settings)

    @task_group
    def each(n):
        further = {"turbofan": {"pools": {"two": 1}}}
        first = step("a", pool="one")(n)
        second = step("b", pool="three", executor_config=further)(first)
        return step("c", pool="one")(step("limited", max_active_tis_per_dagrun=1)(second))

    show(each.stream(n=range(30), concurrency=8))
    step("task", pool="one")(0)
""")
def test_steps_and_tasks_share_their_pools_even_one_of_a_single_slot(scene):
    assert scene.value("show") == list(range(30))

    def peak(*names):
        return peak_overlap([span for name, *span in scene.notes if name in names])

    assert (peak("a", "c", "task"), peak("limited")) == (1, 1)
    assert peak("b") <= 2


@scenarios.tasks("""
    counts = {"fetched": 0, "loaded": 0, "ahead": 0}

    @task
    def fetch(n):
        counts["fetched"] += 1
        counts["ahead"] = max(counts["ahead"], counts["fetched"] - counts["loaded"])
        return n

    @task
    def load(n):
        time.sleep(0.002)
        counts["loaded"] += 1
        return counts["ahead"]

    show(task_group(group_id="each")(lambda n: load(fetch(n))).stream(n=range(200)))
""")
def test_a_slow_step_holds_back_the_ones_before_it(scene):
    assert 1 < scene.value("show")[-1] <= 4


@scenarios.tasks("""
    @task
    def never():
        raise AirflowSkipException

    @task_group(default_args={"trigger_rule": "none_failed"})
    def each(n):
        first = same(n)
        never_before >> first
        double.override(trigger_rule="all_skipped")(first)
        first >> after

    never_before, after = never(), task(lambda: note("after"), task_id="after")()
    note_first = task(lambda: note("before"), task_id="before")()
    note_first >> each.stream(n=[1, 2])
""")
def test_the_stream_takes_over_the_dependencies_of_its_steps_on_other_tasks(scene):
    assert scene.task("each")["state"] == "success"
    assert scene.notes == ["before", "after"]


@scenarios.tasks("""
    @task
    def never():
        raise AirflowSkipException

    @task_group
    def each(n):
        first = same(n)
        last = double.override(trigger_rule="none_failed")(first)
        optional >> [last, task(lambda n: note(n), task_id="extra")(first)]
        return last

    optional = never()
    show(each.stream(n=[1, 2]))
    never() >> each.override(group_id="unwanted").stream(n=[1, 2])
""")
def test_a_skipped_task_outside_skips_only_the_steps_that_need_it(scene):
    assert scene.value("show") == [2, 4]
    assert scene.notes == []
    assert scene.task("unwanted")["state"] == "skipped"


@scenarios.tasks("""
    @task
    def create_table(ti):
        states = lambda: ti.get_task_states(ti.dag_id, task_ids=[name], run_ids=[ti.run_id])
        name = ti.task_id.replace("create_table", "each")
        until(lambda: states()[ti.run_id][name] in ("up_for_reschedule", "success"))
        note("created")

    @task_group
    def each(n):
        quick >> (first := same.override(trigger_rule="one_success")(n))
        table >> task(lambda n: note(n), task_id="load")(first)

    quick, table = given(0), create_table()
    each.stream(n=[1])
""")
def test_a_later_step_waits_for_its_task_outside_though_the_first_need_not(scene):
    assert scene.notes == ["created", 1]


@scenarios.tasks("""
    inner = task_group(group_id="inner")(lambda n, k: double(same(n)))

    @task_group
    def outer(ns):
        return show(inner.partial(k=ns).stream(n=ns))

    outer.expand(ns=[[1, 2], [3]])
    show(inner.override(group_id="sharded").partial(k=0).stream(n=range(5), shards=2))
""")
def test_a_pipeline_can_have_shards_or_be_in_a_mapped_group(scene):
    assert [scene.value("outer.show", index) for index in (0, 1)] == [[2, 4], [6]]
    assert scene.value("show") == [0, 2, 4, 6, 8]
