import json
from collections import Counter
from pathlib import Path

import pytest

from tests.support.streams import Scenarios

PASSWORD = "hunter2-of-the-warehouse"

scenarios = Scenarios(
    shared="""
    from airflow.sdk import Connection
    from airflow.sdk.definitions.retry_policy import ExceptionRetryPolicy, RetryAction, RetryRule

    @task(trigger_rule="all_done")
    def failures(results):
        return [failed._asdict() for failed in results.failed_items]
    """,
    dag_arguments="default_args={'retry_delay': 0}",
    env=lambda _: {"AIRFLOW_CONN_DB": json.dumps({"conn_type": "generic", "password": PASSWORD})},
)
outcome, scene = scenarios.fixtures()


def division_error():
    """Python's words for it differ between releases."""
    with pytest.raises(ZeroDivisionError) as caught:
        _ = 1 // 0
    return f"ZeroDivisionError: {caught.value}"


@scenarios.tasks("""
    @task(on_failure_callback=lambda context: note("callback"))
    def work(x):
        if x == 1:
            sys.exit(3)
        if x == 2:
            return object()
        return 1 // (x % 4)

    results = work.stream(x=range(10), concurrency=2)
    show(results)
    given(results)
""")
def test_failed_items_stop_no_others_and_the_error_names_the_first_few(scene):
    assert scene.task("work")["items"] == {"total": 10, "succeeded": 5, "failed": 5, "skipped": 0}
    heading, *named = scene.error("work").splitlines()
    assert heading == "5 of 10 items failed:"
    assert named[0] == f"  item 0 {{'x': 0}}: {division_error()}"
    assert "SystemExit: 3" in named[1] and "cannot be sent" in named[2]
    assert named[3:] == ["  and 2 more"]
    failed = {line["item"] for line in scene.log("work") if line["event"] == "Item failed"}
    assert failed == {0, 1, 2, 4, 8}
    assert scene.value("show") == [0, 1, 0, 0, 1]
    assert scene.task("given")["state"] == "upstream_failed"
    assert scene.notes == ["callback"]


@scenarios.tasks("""
    async def helper(x):
        return sys.exit(3) if x == 1 else x

    @task
    async def work(x):
        return await asyncio.create_task(helper(x))

    show(work.stream(x=range(4), concurrency=2, max_failed_items=1))
""")
def test_an_exit_in_an_items_own_asyncio_task_does_not_stop_the_loop(scene):
    assert scene.value("show") == [0, 2, 3]


@scenarios.tasks("""
    @task(retries=3)
    def work(x, task_state_store):
        note(x)
        tries = task_state_store.get("tries", 0) + 1
        task_state_store.set("tries", tries)
        if tries <= x % 3:
            raise OSError("not yet")
        return [x, tries]

    show(work.stream(x=range(9), concurrency=3))
""")
def test_a_retry_runs_only_the_items_that_are_not_done(scene):
    assert scene.value("show") == [[x, x % 3 + 1] for x in range(9)]
    assert Counter(scene.notes) == {x: x % 3 + 1 for x in range(9)}
    assert scene.task("work")["try_number"] == 3
    assert scene.task("work")["items"] == {"total": 9, "succeeded": 9, "failed": 0, "skipped": 0}


@scenarios.tasks("""
    @task(retries=5)
    def work(x):
        note(x)
        if x == "hopeless":
            raise AirflowFailException("no such user")
        assert x == "fine" or try_number() == 2

    work.stream(x=["fine", "hopeless", "flaky"])
""")
def test_an_item_that_fails_for_good_is_not_run_again_and_wastes_no_tries(scene):
    assert scene.notes == ["fine", "hopeless", "flaky", "flaky"]
    assert scene.task("work")["try_number"] == 2
    assert "1 of 3 items failed" in scene.error("work") and "no such user" in scene.error("work")


@scenarios.tasks("""
    policy = ExceptionRetryPolicy([
        RetryRule(KeyError, action=RetryAction.FAIL),
        RetryRule(OSError, retry_delay=timedelta(0)),
    ])

    @task(retries=1, retry_delay=3600, retry_policy=policy)
    def work(x):
        note(x)
        raise {"key": KeyError, "os": OSError}[x]

    work.stream(x=["key", "os"])
""")
def test_a_retry_policy_judges_each_items_error(scene):
    assert scene.notes == ["key", "os", "os"]


@scenarios.tasks("""
    @task(retries=1)
    def work(x):
        note(x)
        return 6 // (x % 3)

    results = work.stream(x=range(6), max_failed_items=2)
    show(results)
    failures(results)
    show(results["failed_items"])
    work.override(task_id="too_many", retries=0).stream(x=[30, 33, 36], max_failed_items=2)
""")
def test_tolerated_failures_use_their_tries_first_and_can_be_listed(scene):
    assert scene.value("show") == [6, 3, 6, 3]
    error = division_error()
    assert scene.value("failures") == [
        {"index": x, "input": {"x": x}, "error": error} for x in (0, 3)
    ]
    assert [failed["__data__"][0] for failed in scene.value("show__1")] == [0, 3]
    assert [x for x in scene.notes if x < 6] == [0, 1, 2, 3, 4, 5, 0, 3]
    assert "has 3 failed items, and tolerates 2" in scene.error("too_many")


@scenarios.tasks("""
    work = task(lambda x: 1 // (x // 4))
    failures(work.override(task_id="within").stream(x=range(8), shards=2, max_failed_items=4))
    work.override(task_id="beyond").stream(x=range(8), shards=2, max_failed_items=3)
""")
def test_max_failed_items_counts_the_failures_of_all_shards(scene):
    assert [each["state"] for each in scene.instances("within")] == ["success"] * 2
    assert [failed["index"] for failed in scene.value("failures")] == [0, 1, 2, 3]
    assert "failed" in [each["state"] for each in scene.instances("beyond")]


@scenarios.tasks("""
    results = same.stream(x=given([1, 0, 2]).map(lambda x: 2 // x), max_failed_items=1)
    show(results)
    failures(results)
""")
def test_an_error_in_a_map_fails_its_item_alone(scene):
    assert scene.value("show") == [2, 1]
    assert [failed["index"] for failed in scene.value("failures")] == [1]


@scenarios.tasks("""
    @task
    def work(name):
        if not name.isascii():
            raise OSError(f"cannot read {name}")
        return name

    results = work.stream(name=["a", os.fsdecode(b"caf\\xe9"), "b"], max_failed_items=1)
    show(results)

    @task
    def errors(results):
        return [failed.error for failed in results.failed_items]

    errors(results)
""")
def test_an_error_that_is_not_unicode_fails_its_item_alone(scene):
    assert scene.value("show") == ["a", "b"]
    assert scene.value("errors") == ["OSError: cannot read caf\\udce9"]
    assert "cannot read caf?" in Path(scene.task("work")["log_file"]).read_text()


@scenarios.tasks("""
    @task
    def work(url, options):
        raise OSError(f"cannot reach {url}\\0")

    def arguments(_):
        url = f"ftp://me:{Connection.get('db').password}@host"
        return {"url": url, "options": [[[[[[{"api_key": "k3y-k3y", "path": Path(url)}]]]]]]}

    failures(work.stream_kwargs(given([0]).map(arguments), max_failed_items=1))
""")
def test_stored_inputs_and_errors_are_masked(scene):
    [failed] = scene.value("failures")
    assert failed["input"]["url"] == "ftp://me:***@host"
    assert failed["error"].startswith("OSError: cannot reach ftp://me:***@host")
    files = [Path(scene.task("work")["log_file"]), *scene.product.home.glob("*.db*")]
    assert len(files) > 1
    for file in files:
        assert PASSWORD.encode() not in file.read_bytes(), file
    assert "k3y" not in json.dumps(failed)


@scenarios.tasks("""
    class Waits(Echo):
        def execute(self, context):
            self.killed = threading.Event()
            if self.text == "blocks":
                self.killed.wait(600)
            if self.text == "defers":
                self.defer(trigger=After(600), method_name="execute")
            time.sleep(0.2)
            return self.text

        def on_kill(self):
            note(self.text, get_current_context()["ti"].map_index)
            self.killed.set()

    @task(execution_timeout=timedelta(seconds=3))
    async def sleeps(x):
        await asyncio.sleep(x)
        return x

    waits = Waits.partial(task_id="waits", execution_timeout=timedelta(seconds=3))
    texts = ["blocks", "defers", *["quick"] * 20]
    for results in (
        waits.stream(text=texts, concurrency=3, max_failed_items=2).output,
        sleeps.stream(x=[600, 0], max_failed_items=1),
    ):
        show(results)
        failures(results)
""")
def test_execution_timeout_is_for_each_item_which_fails_alone_and_gets_on_kill(scene):
    assert scene.value("show") == ["quick"] * 20
    assert [failed["error"][:18] for failed in scene.value("failures")] == [
        "AirflowTaskTimeout"
    ] * 2
    assert sorted(scene.notes) == [["blocks", 0], ["defers", 1]]
    assert scene.value("show__1") == [0]


@scenarios.tasks("""
    no_retries = ExceptionRetryPolicy([RetryRule(BaseException, action=RetryAction.FAIL)])

    @task(execution_timeout=timedelta(seconds=2), retry_policy=no_retries)
    def work(x):
        x = int(x)
        note(x)
        if x == 1:
            time.sleep(600)
        return os.getpid()

    def unstable(x):
        return x + os.getpid() / 1e9 if x == 1 else x

    show(work.stream(x=given([0, 1, 2, 3]).map(unstable), max_failed_items=1))
""")
def test_a_stuck_thread_moves_the_stream_to_a_new_process_at_no_cost_in_tries(scene):
    before, *after = scene.value("show")
    assert len(after) == 2 and after[0] == after[1] != before
    assert scene.notes == [0, 1, 2, 3]
    assert scene.task("work")["try_number"] == 1


@scenarios.tasks("""
    second_try = (NOTES / "changed").exists()

    @task(retries=1, on_retry_callback=lambda context: notebook("changed")(True))
    def work(x):
        note(x)
        assert x != "last" or try_number() == 2
        return x

    show(work.stream(x=["a", "c", "b", "last"] if second_try else ["a", "b", "c", "last", "gone"]))
""")
def test_an_item_whose_input_has_changed_inherits_no_result(scene):
    assert scene.value("show") == ["a", "c", "b", "last"]
    assert scene.notes == ["a", "b", "c", "last", "gone", "c", "b", "last"]
    assert scene.task("work")["items"]["succeeded"] == 4


@scenarios.tasks("""
    from dataclasses import make_dataclass

    again = (NOTES / "lookalikes").exists()
    Order = make_dataclass("Sell" if again else "Buy", ["amount"])

    def convert(x):
        if x == "map":
            raise ValueError if again else AirflowSkipException
        return {"class": Order(1), "method": f"<{again}>".format, "last": "last"}[x]

    @task(retries=1, on_retry_callback=lambda context: notebook("lookalikes")(True))
    def work(x):
        assert x != "last" or again
        return x() if callable(x) else str(x)

    inputs = given(["class", "method", "map", "last"]).map(convert)
    results = work.stream(x=inputs, max_failed_items=1)
    show(results)
    failures(results)
""")
def test_an_input_that_only_looks_like_the_earlier_one_inherits_no_result(scene):
    assert scene.value("show") == ["Sell(amount=1)", "<True>", "last"]
    assert [failed["index"] for failed in scene.value("failures")] == [2]


@scenarios.tasks("""
    class Options:
        def __init__(self, factor):
            self.factor, self.lock, self.tags = factor, threading.Lock(), {"a", "b", 1}

    def work(x, options, name, task_state_store):
        note(name, x, task_state_store.get("mark"))
        task_state_store.set("mark", "left")
        assert x or try_number() == 2
        return x * options.factor

    changed = 2 + (NOTES / "refactored").exists()
    mark = lambda context: notebook("refactored")(True)
    for name, factor, callback in (("changed", changed, mark), ("same", 2, None)):
        stream = task(work, task_id=name, retries=1, on_retry_callback=callback)
        show(stream.partial(options=Options(factor), name=name).stream(x=[1, 0]))
""")
def test_changed_partial_values_run_all_items_again_with_new_state(scene):
    assert scene.value("show") == [3, 0]
    ran = {name: [n[1:] for n in scene.notes if n[0] == name] for name in ("changed", "same")}
    assert ran["changed"] == [[1, None], [0, None], [1, None], [0, None]]
    assert ran["same"] == [[1, None], [0, None], [0, "left"]]
