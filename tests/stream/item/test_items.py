import json
import sys

from tests.support.streams import Scenarios, peak_overlap

scenarios = Scenarios(
    shared="""
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.providers.standard.sensors.python import PythonSensor
    from airflow.sdk import Connection, PokeReturnValue
    from airflow.triggers.base import TaskSkippedEvent, TaskSuccessEvent

    with DAG("child", is_paused_upon_creation=False):
        given("{{ dag_run.conf.n }}")
    """,
    dag_arguments="params={'factor': 3, 'seen': []}",
    run_arguments=["scenarios"],
    env=lambda _: {"AIRFLOW_CONN_DB": json.dumps({"conn_type": "generic", "host": "h"})},
)
outcome, scene = scenarios.fixtures()


@scenarios.tasks("""
    @task
    def meet(x):
        began = time.monotonic()
        barrier.wait(60)
        note(began, time.monotonic())

    class Meet(Echo):
        def execute(self, context):
            barrier.wait(60)

    barrier = threading.Barrier(40)
    meet.stream(x=range(120), concurrency=40)
    Meet.partial(task_id="operator").stream(text=range(80), concurrency=40)
""")
def test_concurrency_is_reached_and_never_passed(scene):
    assert scene.task("meet")["state"] == scene.task("operator")["state"] == "success"
    assert peak_overlap(scene.notes) == 40


@scenarios.tasks("""
    @task
    def step(x):
        note(x)
        time.sleep(0.002 * (x % 2))
        note(x)

    step.stream(x=range(20))
""")
def test_by_default_items_run_one_after_the_other(scene):
    assert scene.notes == [x for x in range(20) for _ in "ab"]


@scenarios.tasks("""
    arrived, everyone = [], asyncio.Event()

    async def meet():
        arrived.append(None)
        if len(arrived) == 1000:
            everyone.set()
        await asyncio.wait_for(everyone.wait(), 120)
        return threading.active_count()

    class Meeting(After):
        async def run(self):
            yield TriggerEvent(await meet())

    class Defers(Echo):
        def execute(self, context):
            self.defer(trigger=Meeting(0), method_name="done")

        def done(self, context, event):
            return event

    @task
    async def waits(x):
        return await meet()

    show(waits.stream(x=range(1000), concurrency=1000))
    show(Defers.partial(task_id="defers").stream(text=range(1000), concurrency=1000).output)
""")
def test_a_thousand_async_or_deferred_items_need_no_thousand_threads(scene):
    for task_id in ("show", "show__1"):
        threads = scene.value(task_id)
        assert len(threads) == 1000 and max(threads) < 400


@scenarios.tasks("""
    class Pages(Echo):
        def execute(self, context):
            self.defer(trigger=After(0.01, 0), method_name="page", kwargs={"at": time.time()})

        def page(self, context, event, at):
            ti = context["ti"]
            pages = [*(ti.xcom_pull(task_ids=self.task_id) or []), f"{self.text}{event}"]
            ti.xcom_push("return_value", pages)
            if event < 2:
                self.defer(trigger=After(0.01, event + 1), method_name="page", kwargs={"at": at})
            note(at, time.time())

    show(Pages.partial(task_id="pages").stream(text=list("abcdefgh"), concurrency=3).output)
""")
def test_an_item_defers_many_times_and_keeps_its_lane_and_its_xcoms(scene):
    assert scene.value("show") == [[f"{text}{page}" for page in range(3)] for text in "abcdefgh"]
    assert peak_overlap(scene.notes) <= 3


@scenarios.tasks("""
    class Ends(After):
        async def run(self):
            if self.payload == "crash":
                raise OSError("no route")
            if self.payload == "slow":
                await asyncio.sleep(600)
            if self.payload != "silent":
                yield {"skip": TaskSkippedEvent()}.get(
                    self.payload, TaskSuccessEvent(xcoms={"return_value": "from the trigger"})
                )

        async def cleanup(self):
            note(self.payload)

    class Defers(Echo):
        def execute(self, context):
            timeout = timedelta(seconds=0.1 if self.text == "slow" else 600)
            self.defer(trigger=Ends(0, self.text), method_name="missing", timeout=timeout)

    kinds = ["end", "skip", "crash", "slow", "silent"]
    results = Defers.partial(task_id="defers").stream(text=kinds, max_failed_items=3).output
    show(results)
    task(lambda r: [failed.error for failed in r.failed_items], task_id="errors")(results)
""")
def test_a_trigger_can_end_fail_or_time_out_its_item_and_is_cleaned_up(scene):
    assert scene.value("show") == ["from the trigger"]
    crash, slow, silent = scene.value("errors")
    assert "TaskDeferralError" in crash and "no route" in crash
    assert "TaskDeferralTimeout" in slow
    assert "ended without an event" in silent
    assert scene.notes == ["end", "skip", "crash", "slow", "silent"]


@scenarios.tasks("""
    pokes = {}

    def third_time(name):
        pokes.setdefault(name, []).append(time.time())
        if name != "never" and len(pokes[name]) == 3:
            if get_current_context()["task_reschedule_count"]:
                note(pokes[name][0], time.time())
            return PokeReturnValue(True, name)

    for mode in ("poke", "reschedule"):
        sensor = PythonSensor.partial(
            task_id=mode, mode=mode, python_callable=third_time, poke_interval=0.02, soft_fail=True
        )
        items = [{"op_args": [name], "timeout": 600} for name in "abcd"]
        items.append({"op_args": ["never"], "timeout": 0.1})
        show(sensor.stream_kwargs(items, concurrency=2).output)
""")
def test_sensors_work_in_both_modes_and_keep_their_lanes(scene):
    assert scene.value("show") == scene.value("show__1") == list("abcd")
    assert scene.task("reschedule")["items"]["skipped"] == 1
    assert len(scene.notes) == 4 and peak_overlap(scene.notes) <= 2


@scenarios.tasks("""
    command = 'echo "out $X"; echo "$X {{ ti.map_index }} $AIRFLOW_CTX_TRY_NUMBER"'
    bash = BashOperator.partial(task_id="bash", bash_command=command)
    show(bash.stream(env=[{"X": x} for x in "abcdef"], concurrency=3).output)
""")
def test_bash_items_have_their_own_templates_and_output(scene):
    assert scene.value("show") == [f"{x} {index} 1" for index, x in enumerate("abcdef")]
    lines = {
        line["item"]: line["event"] for line in scene.log("bash") if line["event"][:4] == "out "
    }
    assert lines == {index: f"out {x}" for index, x in enumerate("abcdef")}


@scenarios.tasks("""
    class Meddles(Echo):
        def execute(self, context):
            index, store = context["ti"].map_index, context["task_state_store"]
            self.extra["seen"].append(index)
            context["params"]["seen"].append(index)
            context["ti"].xcom_push("mine", index)
            store.set("mine", index)
            barrier.wait(60)
            now = get_current_context()
            seen = [self.extra["seen"], now["params"]["seen"], now["ti"].xcom_pull(key="mine")]
            seen += [store.get("mine"), now["task"] is self]
            barrier.wait(60)
            if index:
                store.clear()
            barrier.wait(60)
            return [*seen, store.get("mine")]

    barrier = threading.Barrier(4)
    meddles = Meddles.partial(task_id="meddles", extra={"seen": []})
    show(meddles.stream(text=list("abcd"), concurrency=4).output)
""")
def test_items_in_flight_share_no_arguments_context_xcoms_or_state(scene):
    assert scene.value("show") == [[[i], [i], i, i, True, None if i else 0] for i in range(4)]


@scenarios.tasks("""
    class Connection:
        open = 0

        def __init__(self):
            Connection.open += 1

        def __del__(self):
            Connection.open -= 1

    class NeverCloses(Echo):
        def execute(self, context):
            self.connection, self.callback = Connection(), self.execute
            return Connection.open

    show(NeverCloses.partial(task_id="leaky").stream(text=range(30)).output)
""")
def test_a_connection_that_an_operator_leaves_open_ends_with_its_item(scene):
    assert scene.value("show") == [1] * 30


@scenarios.tasks("""
    @task
    def talk(x):
        print("half of", x, end="")
        barrier.wait(60)
        print(" and the rest")
        print("trouble", x, file=sys.stderr, end="")
        logging.getLogger("user").warning("logged %s", x)

    barrier = threading.Barrier(3)
    talk.stream(x=range(3), concurrency=3)
    same.override(task_id="few").stream(x=range(3))
    same.override(task_id="many").stream(x=range(3000))
""")
def test_log_lines_carry_the_item_and_quiet_items_add_none(scene):
    for x in range(3):
        assert {line["event"] for line in scene.log("talk") if line.get("item") == x} == {
            f"half of {x} and the rest",
            f"trouble {x}",
            f"logged {x}",
        }
    assert len(scene.log("few")) == len(scene.log("many"))


@scenarios.tasks("""
    @task
    def store():
        Variable.set("colour", "red")
        return 5

    @task
    async def mixed(x, ti):
        source = ti.task_id.replace(".mixed", ".store")
        pulled, connection, threaded = await asyncio.gather(
            ti.axcom_pull(task_ids=source),
            Connection.async_get("db"),
            asyncio.to_thread(Variable.get, "colour"),
        )
        await ti.axcom_push("own", x)
        own = await ti.axcom_pull(key="own")
        colour = Variable.get("colour")
        return [own, pulled, ti.xcom_pull(source), connection.host, threaded, colour]

    results = mixed.stream(x=range(24), concurrency=12)
    store() >> results
    show(results)
""")
def test_sync_and_async_requests_can_be_mixed(scene):
    assert scene.value("show") == [[x, 5, 5, "h", "red", "red"] for x in range(24)]


@scenarios.tasks("""
    def by_name(x, fixed, ds, params, optional="default", templates_dict=None):
        fixed.append(x)
        context = get_current_context()
        of_operator = context["task"].op_kwargs["x"]
        return [x, fixed, ds, params, optional, templates_dict, sorted(context), of_operator]

    def any_name(**kwargs):
        return [kwargs["x"], kwargs["fixed"], kwargs["ti"].map_index, sorted(kwargs)]

    async def awaited(x, fixed):
        return [x, fixed, get_current_context()["ti"].map_index]

    inputs = [1, "line\\n", "a\\r\\nb", "{{ params.factor }}", {"deep": ["{{ 1 + 1 }}"]}, (1, "t")]
    fixed = given([0])
    for function in (by_name, any_name, awaited):
        ways = [
            task(function, **settings).partial(fixed=fixed).stream(x=inputs)
            for settings in ({}, {"pre_execute": lambda context: note("built")})
        ]
        ways.append(task(function).partial(fixed=fixed).expand(x=inputs))
        task(lambda ways: [list(way) for way in ways], task_id=f"{function.__name__}_ways")(ways)
""")
def test_a_function_gives_the_same_with_an_operator_without_one_and_expanded(scene):
    for name in ("by_name", "any_name", "awaited"):
        direct, with_operator, expanded = scene.value(f"{name}_ways")
        assert direct == with_operator == expanded and len(direct) == 6, name
    assert scene.notes == ["built"] * 18


@scenarios.tasks("""
    show(task(lambda x, tomorrow_ds="mine": tomorrow_ds, task_id="own").stream(x=[1]))
    show(task(lambda x, ti: str(ti.id), task_id="ids").stream(x=[1, 2, 3]))
""")
def test_an_item_has_its_own_id_and_keeps_defaults_with_airflow_2_names(scene):
    assert scene.value("show") == ["mine"]
    assert len(set(scene.value("show__1"))) == 3


@scenarios.tasks("""
    bash = task.bash(lambda x: f"echo {x} {{{{ ti.map_index }}}}", task_id="bash")
    show(bash.stream(x=["a", "b"]))
    found = task.sensor(lambda x: PokeReturnValue(True, x), task_id="sensor")
    show(found.stream(x=[1, 2], concurrency=2))
""")
def test_other_task_decorators_can_be_streamed(scene):
    assert scene.value("show") == ["a 0", "b 1"]
    assert scene.value("show__1") == [1, 2]


@scenarios.tasks("""
    with TaskGroup("defaults", default_args={"y": 10}):
        show(task(lambda x, y: x + y, task_id="add").stream(x=[1, 2]))
    show(task(lambda x: x, task_id="native", render_template_as_native_obj=True).stream(x=["1"]))
    echo = Echo.partial(task_id="echo", text="{{ params.factor }}")
    show(echo.stream(params=[{"factor": 7}, {}]).output)
""")
def test_default_args_native_rendering_and_params_reach_items(scene):
    assert scene.value("defaults.show") == [11, 12]
    assert scene.value("show") == [1]
    assert scene.value("show__1") == ["7", "3"]


@scenarios.tasks("""
    @task(
        on_execute_callback=lambda context: note("execute"),
        on_success_callback=lambda context: note("success"),
        pre_execute=lambda context: note("before", context["ti"].map_index),
        post_execute=lambda context, result: note("after", result),
    )
    def hooked(x):
        return x

    hooked.stream(x=["a", "b"])
""")
def test_callbacks_fire_once_for_the_task_and_hooks_for_each_item(scene):
    hooks = [["before", 0], ["after", "a"], ["before", 1], ["after", "b"]]
    assert scene.notes == ["execute", *hooks, "success"]


@scenarios.tasks(f"""
    @task
    def store():
        Variable.set("shape", "round")

    @task.external_python(python={sys.executable!r})
    def outside(x):
        from airflow.sdk import Variable
        return [x, *{{Variable.get("shape") for _ in range(30)}}]

    results = outside.stream(x=[1, 2], concurrency=2)
    store() >> results
    show(results)
""")
def test_items_in_other_interpreters_can_read_variables_side_by_side(scene):
    assert scene.value("show") == [[1, "round"], [2, "round"]]


@scenarios.tasks("""
    launch = TriggerDagRunOperator.partial(
        task_id="launch", trigger_dag_id="child", wait_for_completion=True, poke_interval=0.1
    )
    items = [
        {"trigger_run_id": f"run-{n}", "conf": {"n": n}, "deferrable": n > 0, "logical_date": None}
        for n in range(2)
    ]
    show(launch.stream_kwargs(items, concurrency=2).output["trigger_run_id"])
""")
def test_items_can_trigger_runs_and_wait_for_them(scene):
    assert scene.value("show") == ["run-0", "run-1"]


@scenarios.tasks("""
    @task
    def tick(x, name):
        note(name, time.time())

    tick.partial(name="one").stream(x=range(30), concurrency=8, rate_limit="20/s")
    tick.partial(name="sharded").stream(x=range(30), concurrency=8, rate_limit="1200/min", shards=3)
""")
def test_rate_limit_spaces_the_starts_of_the_whole_stream(scene):
    for name in ("one", "sharded"):
        starts = sorted(at for stream, at in scene.notes if stream == name)
        # A busy machine can delay a note by a few turns, but hurry none.
        assert len(starts) == 30 and starts[-1] - starts[0] > 1.0, name
