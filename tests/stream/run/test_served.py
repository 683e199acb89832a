"""What needs a server: crashes, clears, cancelling, progress and pools."""

import itertools
from collections import Counter

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from tests.support import replay
from tests.support.streams import PRELUDE, notes_of, peak_overlap
from tests.support.waiting import wait_for
from tests.support.web import Visitor
from turbofan.protocol.commands import PoolSettings, PutPools
from turbofan.protocol.work import STREAM_PREFIX
from turbofan.store.tables.runs import runs
from turbofan.store.tables.taskdata import task_state, xcoms

DAGS = """
def note(*values):
    notebook(get_current_context()["run_id"])(*values)


def is_set(flag):
    return (NOTES / f"{get_current_context()['run_id']}.{flag}").exists()


@task
def numbers(dag_run):
    yield from range(dag_run.conf["items"])


def plan_death(context):
    # Each try has its own point: just before or after its Nth write, or inside its Nth item.
    from airflow.sdk.execution_time.task_runner import SUPERVISOR_COMMS as comms

    deaths = context["dag_run"].conf["deaths"]
    if context["ti"].try_number > len(deaths):
        return
    DEATH["where"], DEATH["left"] = deaths[context["ti"].try_number - 1]
    send = comms.send

    def mortal_send(msg):
        is_write = type(msg).__name__ in ("SetXCom", "SetTaskStateStore", "dict")
        is_write and reach("before")
        reply = send(msg)
        is_write and reach("after")
        return reply

    comms.send = mortal_send


DEATH = {}


def reach(where):
    if DEATH.get("where") == where:
        DEATH["left"] -= 1
        if DEATH["left"] < 0:
            os.kill(os.getpid(), signal.SIGKILL)


with DAG("mortal"):
    @task(retries=6, retry_delay=0, on_execute_callback=plan_death)
    def work(x):
        if x % 100 == 0:
            reach("item")
            time.sleep(0.01)
        if x % 7 == 3:
            raise AirflowSkipException
        if x % 1000 == 5:
            raise AirflowFailException("bad item")
        return [x] * (x % 3)

    @task
    def listing(results):
        pairs = [list(pair) for pair in results.items()]
        return {"results": pairs, "failed": [item.index for item in results.failed_items]}

    listing(work.stream(x=numbers(), concurrency=4, max_failed_items=100))

with DAG("gated"):
    class Gated(Echo):
        killed = False

        def execute(self, context):
            note("start", self.text)
            if self.text == 1 and not is_set("open"):
                raise OSError("down")
            if self.text >= 5:
                until(lambda: self.killed or is_set("open") or is_set("die"))
                if not self.killed and not is_set("open"):
                    os.kill(os.getpid(), signal.SIGKILL)
            return "half done" if self.killed else self.text

        def on_kill(self):
            note("kill", self.text)
            self.killed = True

    show(Gated.partial(task_id="work").stream(text=range(10), concurrency=2).output)

for dag_id, tolerated, shards in (("strict", 0, 1), ("tolerant", 1, 2)):
    with DAG(dag_id):
        @task
        def work(x, task_state_store):
            note(x)
            task_state_store.set("mine", x)
            if x == 2 and not is_set("fixed"):
                raise AirflowFailException("not fixed")
            return x

        results = work.stream(x=range(4), max_failed_items=tolerated, shards=shards)
        show.override(trigger_rule="all_success")(results)

with DAG("corrected"):
    @task
    def ids():
        return [5, 6, 7, 8] if is_set("fixed") else [0, 1, 2, 3]

    @task
    def work(x):
        note(x)
        return 10 // x and x

    show.override(trigger_rule="all_success")(work.stream(x=ids(), shards=2))

with DAG("unstable"):
    class Growing(list):
        # Each process that reads it finds other values.
        def __len__(self):
            self.append(os.getpid())
            return 2

    show(same.override(task_id="work").stream(x=Growing([1, 2]), shards=2))

def committed_steps(context):
    # What the checkpoints say has succeeded, as this process starts.
    from turbofan.stream.storage.checkpoints import Checkpoints

    checkpoints = Checkpoints(context["ti"].id)
    header = checkpoints.read_header()
    blocks = [checkpoints.read(header.generation, n) for n in range(header.blocks if header else 0)]
    done = [
        [block.number * 2048 + at // 3, at % 3]
        for block in filter(None, blocks)
        for at, state in enumerate(block.steps)
        if state == 1
    ]
    notebook(context["run_id"])("committed", done)
    plan_death(context)


for dag_id, eager in (("mortal_pipeline", False), ("mortal_eager", True)):
    with DAG(dag_id, default_args={"retries": 4, "retry_delay": 0}):
        @task
        def source(dag_run):
            for x in range(dag_run.conf["items"]):
                yield x
                if x % 50 == 49:
                    time.sleep(0.1)
                if x == dag_run.conf["source_dies_at"] and try_number() == 1:
                    os.kill(os.getpid(), signal.SIGKILL)

        def step(number, **settings):
            def run(x, ti):
                note("call", ti.map_index, number)
                if x % 10 == 0:
                    reach("item")
                    time.sleep(0.04)
                return x + 1000

            return task(run, task_id=f"step{number}", **settings)

        @task_group(group_id="work")
        def three(x):
            return step(2)(step(1)(step(0, on_execute_callback=committed_steps)(x)))

        show(three.stream(x=source(), concurrency=2, eager=eager))

with DAG("chain"):
    @task
    def work(x):
        assert x not in (3, 2050) or is_set("fixed")
        if x == 1:
            raise AirflowSkipException
        return x

    @task
    def flatten(results):
        yield from results

    def loader(name):
        return task(lambda x: note(name, x) or x, task_id=name)

    fetched = work.stream(x=range(2100), max_failed_items=2)
    direct = loader("direct").stream(x=fetched, shards=2)
    show(loader("second").stream(x=direct.map(int), eager=True))
    loader("batched").stream(x=fetched.batch(100))
    show.override(task_id="moved")(loader("indirect").stream(x=flatten(fetched)))
    fetched >> loader("unrelated").stream(x=[0])

with DAG("followed"):
    @task
    def source():
        yield from ("same", try_number())

    @task
    def work(x):
        note("start", x)
        until(lambda: is_set("go"))
        return x

    show(work.stream(x=source(), eager=True, concurrency=2))

with DAG("stuck"):
    @task(max_active_tis_per_dagrun=1)
    def work(x):
        assert x not in (4, 1, 8)
        until(lambda: x < 400 or is_set("go"))

    work.stream(x=range(2000), shards=4, max_failed_items=3)

with DAG("rated"):
    def start(x):
        note(time.time())

    task(start, task_id="work", pool="paced").stream(x=range(20), concurrency=4, shards=2)
    each = task_group(group_id="each")(lambda x: task(start, pool="paced")(x))
    each.stream(x=range(20), concurrency=4)

with DAG("refused"):
    class TooMany(Exception):
        status, headers = 429, {"Retry-After": "600"}

    @task(pool="shared_api")
    def fetch(x):
        raise TooMany

    task_group(group_id="work")(lambda x: same(fetch(x))).stream(x=range(3))

with DAG("pooled"):
    def hold(x, name, flag):
        began = time.time()
        note("start", name)
        until(lambda: is_set(flag))
        # The first stream is slow until the others have had some of its slots.
        time.sleep(0.02 if name != "first" or is_set("shared") else 0.5)
        note("span", name, began, time.time())

    @task
    def later():
        until(lambda: is_set("later"))

    def stream(name, slots, flag):
        held = task(hold, task_id=name, pool="six", pool_slots=slots).partial(name=name, flag=flag)
        return held.stream(x=range(200), concurrency=20)

    stream("first", 1, "go")
    later() >> [
        stream("second", 2, "go"),
        task(hold, task_id="plain", pool="six", pool_slots=3)(0, "plain", "go"),
    ]
"""

_run_ids = (f"run{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def server(shared_product):
    shared_product.write("streams.py", PRELUDE + DAGS)
    (shared_product.folder / "notes").mkdir()
    server = shared_product.serve()
    replay.wait_for_dags(server.api, ["mortal"])
    return server


class Run:
    def __init__(self, product, server, dag_id, **conf):
        self.product, self.api, self.dag_id, self.id = product, server.api, dag_id, next(_run_ids)
        self.path = replay.trigger(self.api, dag_id, dag_run_id=self.id, conf=conf)

    def tasks(self):
        """Waits for the end."""
        return {task["task_id"]: task for task in replay.outcome(self.api, self.path)["tasks"]}

    def set(self, flag):
        (self.product.folder / "notes" / f"{self.id}.{flag}").touch()

    def notes(self, kind=None):
        notes = notes_of(self.product, self.id)
        return notes if kind is None else [note[1:] for note in notes if note[0] == kind]

    def stream(self, method="GET", path="", **options):
        url = f"/api/turbofan{self.path}/taskInstances/work/stream{path}"
        return self.api.request(method, url, **options).raise_for_status().json()

    def failed_items(self):
        return self.stream(path="/failedItems")["failed_items"]

    def clear(self, only_failed, **more):
        body = {"dag_run_id": self.id, "only_failed": only_failed, "dry_run": False, **more}
        replay.call(self.api, "POST", f"/dags/{self.dag_id}/clearTaskInstances", body)

    def keys(self, table):
        query = select(table.c.key).join(runs).where(runs.c.run_id == self.id)
        with self.product.database.read() as connection:
            return connection.scalars(query.where(table.c.task_id == "work")).all()

    def has_checkpoints(self):
        return any(key.startswith(STREAM_PREFIX) for key in self.keys(task_state))


@pytest.fixture(scope="module")
def start(shared_product, server):
    return lambda dag_id, **conf: Run(shared_product, server, dag_id, **conf)


deaths = st.tuples(st.sampled_from(["before", "after", "item"]), st.integers(0, 14))


def check_against_a_plain_loop(start, items, deaths):
    run = start("mortal", items=items, deaths=deaths)
    tasks = run.tasks()
    if deaths[0][0] != "item" and deaths[0][1] < 2:
        assert tasks["work"]["try_number"] > 1, "every stream makes two writes"
    kept = [x for x in range(items) if x % 7 != 3]
    failed = [x for x in kept if x % 1000 == 5]
    results = [[x, [x] * (x % 3)] for x in kept if x not in failed]
    assert tasks["listing"].get("return_value") == {"results": results, "failed": failed}
    assert [item["item"] for item in run.failed_items()] == failed
    progress = run.stream()
    assert (progress["succeeded"], progress["failed"]) == (len(results), len(failed))


@settings(max_examples=5, deadline=None, derandomize=True, database=None)
@given(items=st.integers(1, 4500), deaths=st.lists(deaths, min_size=2, max_size=5))
@example(items=4100, deaths=[("after", 4), ("before", 4), ("item", 12), ("after", 5)])
def test_a_stream_killed_at_random_points_gives_the_results_of_a_plain_loop(start, items, deaths):
    check_against_a_plain_loop(start, items, deaths)


@pytest.mark.slow
@pytest.mark.timeout(3600)
@settings(max_examples=150, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(items=st.integers(1, 7000), deaths=st.lists(deaths, min_size=1, max_size=6))
def test_many_streams_killed_at_random_points_give_the_results_of_plain_loops(start, items, deaths):
    check_against_a_plain_loop(start, items, deaths)


def check_a_pipeline(start, dag_id, items, deaths, source_dies_at):
    run = start(dag_id, items=items, deaths=deaths, source_dies_at=source_dies_at)
    assert run.tasks()["show"].get("return_value") == [x + 3000 for x in range(items)]
    committed = set()
    for kind, *rest in run.notes():
        if kind == "committed":
            committed = set(map(tuple, rest[0]))
        else:
            assert tuple(rest) not in committed, "a step that was committed ran again"
    assert [step["succeeded"] for step in run.stream()["steps"]] == [items] * 3
    return committed


@pytest.mark.parametrize("dag_id", ["mortal_pipeline", "mortal_eager"])
def test_a_killed_pipeline_loses_no_item_and_repeats_no_step_that_was_committed(start, dag_id):
    assert check_a_pipeline(start, dag_id, 160, [("item", 12), ("after", 9), ("before", 8)], 120)


@pytest.mark.slow
@pytest.mark.timeout(3600)
@settings(max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    dag_id=st.sampled_from(["mortal_pipeline", "mortal_eager"]),
    items=st.integers(1, 400),
    deaths=st.lists(deaths, min_size=1, max_size=6),
    source_dies_at=st.integers(0, 500),
)
def test_the_same_for_kills_at_random_points(start, dag_id, items, deaths, source_dies_at):
    check_a_pipeline(start, dag_id, items, deaths, source_dies_at)


def test_retried_items_go_downstream_one_by_one(start):
    run = start("chain")
    everything = [x for x in range(2100) if x != 1]
    assert run.tasks()["show"]["return_value"] == [x for x in everything if x not in (3, 2050)]
    before = len(run.notes())
    run.set("fixed")
    run.stream("POST", "/retryFailedItems", json={})
    tasks = run.tasks()
    assert tasks["show"]["return_value"] == tasks["moved"]["return_value"] == everything
    again = [[name, x] for name in ("direct", "second", "indirect") for x in (3, 2050)]
    assert sorted(run.notes()[before:]) == sorted(
        [*again, ["batched", [3, 2050]], ["unrelated", 0]]
    )


def test_an_eager_stream_follows_a_producer_that_is_cleared_after_its_success(start):
    run = start("followed")
    source = f"{run.path}/taskInstances/source"
    wait_for(lambda: replay.call(run.api, "GET", source)["state"] == "success")
    wait_for(lambda: len(run.notes()) == 2 and run.stream()["total"] == 2)
    run.clear(only_failed=False, task_ids=["source"])
    run.set("go")
    tasks = run.tasks()
    assert (tasks["show"]["return_value"], tasks["work"]["try_number"]) == (["same", 2], 1)
    assert run.notes("start")[2:] == [[2]]


def test_progress_counts_shards_that_have_not_started_and_shows_a_stall(start):
    run = start("stuck")
    progress = wait_for(lambda: (now := run.stream())["stalled"] and now)
    assert (progress["total"], progress["succeeded"], progress["rate"]) == (2000, 98, 0)
    run.set("go")
    run.tasks()
    assert [item["item"] for item in run.failed_items()] == [1, 4, 8]
    assert not run.stream()["stalled"]


def test_shards_and_steps_share_the_rate_of_their_pool(shared_product, server, start):
    replay.call(server.api, "POST", "/pools", {"name": "paced", "slots": 9, "rate": "20/s"})
    shared_product.cli("pools", "set", "paced", "-1", "Airflow's form keeps the rate")
    assert replay.call(server.api, "GET", "/pools/paced")["rate"] == "20/s"
    run = start("rated")
    assert {task["state"] for task in run.tasks().values()} == {"success"}
    assert len(run.notes()) == 40 and max(run.notes()) - min(run.notes()) > 1.7


def test_a_back_off_shows_in_the_progress_the_reasons_and_the_pages(shared_product, server, start):
    shared_product.call(PutPools((PoolSettings("shared_api", 4, rate="10/s"),)))
    run = start("refused")
    progress = wait_for(lambda: (now := run.stream())["paused_until"] and now["failed"] and now)
    assert progress["slowed_to"] == 1
    assert [(step["name"], step["failed"]) for step in progress["steps"]] == [
        ("fetch", 1),
        ("same", 0),
    ]
    assert [item["step"] for item in run.failed_items()] == ["fetch"]
    why = shared_product.cli("why", "refused").stdout
    assert "step 'fetch' is slowed to 1/s with all users of pool 'shared_api'" in why
    visitor = Visitor.of(server)
    page = visitor.get(f"/dags/refused/runs/{run.id}/tasks/work/failed_items")
    assert "Paused, then at most 1/s" in page and '<td class="fit">fetch</td>' in page
    for path in ("/pools", "/pool_usage"):
        assert "slowed to 1/s" in visitor.get(path)
    replay.call(run.api, "PATCH", run.path, {"state": "failed"})


def at_the_gate(start):
    run = start("gated")
    waiting = {"total": 10, "succeeded": 4, "failed": 1, "skipped": 0, "running": 2}
    wait_for(lambda: len(run.notes("start")) == 7 and waiting.items() <= run.stream().items())
    return run


def test_progress_and_failed_items_show_while_it_runs_and_survive_kill_9(start):
    run = at_the_gate(start)
    assert run.stream()["rate"] > 0
    [failed] = run.failed_items()
    assert (failed["item"], failed["input"], failed["error"]) == (1, '{"text": 1}', "OSError: down")

    run.set("die")
    assert run.tasks()["work"]["state"] == "failed"
    run.set("open")
    run.clear(only_failed=True)
    assert run.tasks()["show"]["return_value"] == list(range(10))
    again = [x for x, count in Counter(x for [x] in run.notes("start")).items() if count > 1]
    assert sorted(again) == [1, 5, 6]
    assert run.failed_items() == []


def test_cancelling_kills_each_running_item_once_starts_nothing_and_keeps_no_half_result(start):
    run = at_the_gate(start)
    replay.call(run.api, "PATCH", run.path, {"state": "failed"})
    wait_for(lambda: len(run.notes("kill")) == 2)
    assert run.tasks()["work"]["state"] == "failed"
    assert len(run.notes("start")) == 7

    run.set("open")
    run.clear(only_failed=True)
    wait_for(lambda: run.stream()["succeeded"] == 10)
    assert sorted(run.notes("kill")) == [[5], [6]]
    assert run.tasks()["work"]["state"] == "success"
    assert Counter(x for [x] in run.notes("start"))[5] == 2


def test_only_failed_keeps_finished_items_and_any_other_clear_starts_over(start):
    run = start("strict")
    assert run.tasks()["work"]["state"] == "failed"
    assert run.has_checkpoints()
    run.clear(only_failed=False)
    assert run.tasks()["work"]["state"] == "failed"
    assert run.notes() == [0, 1, 2, 3] * 2

    run.set("fixed")
    run.clear(only_failed=True)
    assert run.tasks()["show"]["return_value"] == [0, 1, 2, 3]
    assert run.notes()[8:] == [2]
    assert not run.has_checkpoints()
    assert sum(key.endswith(".mine") for key in run.keys(task_state)) == 4

    chunks = {key for key in run.keys(xcoms) if key.startswith(STREAM_PREFIX)}
    run.clear(only_failed=False)
    assert run.tasks()["show"]["return_value"] == [0, 1, 2, 3]
    assert run.notes()[9:] == [0, 1, 2, 3]
    assert chunks and not chunks & set(run.keys(xcoms))


def test_retrying_failed_items_after_a_success_spares_whole_shards_and_clears_downstream(start):
    run = start("tolerant")
    assert run.tasks()["show"]["return_value"] == [0, 1, 3]
    assert run.has_checkpoints()

    run.set("fixed")
    run.stream("POST", "/retryFailedItems", json={})
    assert run.tasks()["show"]["return_value"] == [0, 1, 2, 3]
    assert sorted(run.notes()) == [0, 1, 2, 2, 3]
    assert not run.has_checkpoints() and run.failed_items() == []


def test_a_shard_that_read_an_earlier_input_runs_again(start):
    run = start("corrected")
    assert run.tasks()["show"]["state"] == "upstream_failed"
    run.set("fixed")
    body = {"dag_run_id": run.id, "task_ids": ["ids"], "only_failed": False, "dry_run": False}
    replay.call(run.api, "POST", "/dags/corrected/clearTaskInstances", body)
    run.tasks()
    run.clear(only_failed=True)
    assert run.tasks()["show"]["return_value"] == [5, 6, 7, 8]
    assert sorted(run.notes()) == [0, 1, 2, 3, 5, 6, 7, 8]


def test_shards_that_never_read_the_same_input_fail_after_one_more_try(start):
    run = start("unstable")
    shards = [t for t in replay.outcome(run.api, run.path)["tasks"] if t["task_id"] == "work"]
    assert sorted((t["try_number"], t["state"]) for t in shards) == [(1, "success"), (2, "failed")]


def test_a_stream_that_is_given_shards_and_cleared_has_only_new_results(
    shared_product, server, start
):
    api = server.api

    def deploy(shards):
        source = f"""
with DAG("reshaped", description="{shards}"):
    show(same.stream(x=range(5), shards={shards}))
"""
        shared_product.write("reshaped.py", PRELUDE + source)
        wait_for(lambda: api.get("/api/v2/dags/reshaped").json().get("description") == str(shards))

    deploy(1)
    run = start("reshaped")
    assert run.tasks()["show"]["return_value"] == list(range(5))
    deploy(2)
    run.clear(only_failed=False)
    assert run.tasks()["show"]["return_value"] == list(range(5))
    assert run.tasks()["same"]["map_index"] == 1


def test_a_pool_counts_items_and_a_stream_gives_slots_back_to_waiters(shared_product, start):
    shared_product.call(PutPools((PoolSettings("six", 6),)))
    run = start("pooled")
    wait_for(lambda: len(run.notes("start")) == 6, what="the stream to widen to the pool")
    run.set("later")

    def waiting():
        tasks = replay.items(run.api, f"{run.path}/taskInstances", "task_instances")
        return sum(task["state"] == "scheduled" for task in tasks) == 2

    wait_for(waiting)
    assert run.notes("start") == [["first"]] * 6
    run.set("go")
    wait_for(lambda: {name for [name] in run.notes("start")} == {"first", "second", "plain"})
    assert run.notes("start").count(["first"]) < 200
    run.set("shared")
    assert {task["state"] for task in run.tasks().values()} == {"success"}

    spans, slots = run.notes("span"), {"first": 1, "second": 2, "plain": 3}
    assert peak_overlap([span for name, *span in spans for _ in range(slots[name])]) == 6
    assert Counter(name for name, *_ in spans) == {"first": 200, "second": 200, "plain": 1}


def test_clear_on_success_spares_the_checkpoints_of_a_stream_with_failed_items(product):
    source = """
with DAG("tidy"):
    for name, inputs in (("whole", [1]), ("partly", [1, 0])):
        task(lambda x: 1 / x, task_id=name).stream(x=inputs, max_failed_items=1)
"""
    run = product.run(PRELUDE + source, env={"AIRFLOW__STATE_STORE__CLEAR_ON_SUCCESS": "true"})
    assert run.state == "success"
    with product.database.read() as connection:
        assert set(connection.scalars(select(task_state.c.task_id))) == {"partly"}
