from collections import Counter

from tests.support.streams import Scenarios

scenarios = Scenarios(
    shared="""
    def has_noted(name, text):
        return (NOTES / name).exists() and text in (NOTES / name).read_text().splitlines()

    def wait_for_note(text):
        name = get_current_context()["ti"].task_id.partition(".")[0]
        until(lambda: has_noted(name, text))
    """,
    dag_arguments="default_args={'retry_delay': 0}",
    run_arguments=("--pool", "one=1", "--pool", "single=1"),
)
outcome, scene = scenarios.fixtures()


@scenarios.tasks("""
    @task
    def pages():
        yield from range(2100)
        wait_for_note("4198")
        yield 2100

    @task
    def load(x):
        x < 4198 or note(x)
        return x

    doubled = double.stream(x=pages(), eager=True, shards=2)
    show(load.stream(x=doubled, eager=True))
""")
def test_items_pass_through_a_chain_of_eager_streams_while_the_generator_runs(scene):
    assert scene.value("show") == list(range(0, 4202, 2))
    assert scene.task("load")["items"]["total"] == 2101


@scenarios.tasks("""
    @task(retries=1)
    def pages():
        if try_number() == 1:
            yield from ["a", "stale", "c", "gone", "broken"]
            wait_for_note('"broken"')
            raise OSError("down")
        yield from ["a", "b", "c"]

    @task
    def load(x):
        note(x)
        assert x != "broken"
        return x

    show(load.stream(x=pages(), eager=True))
""")
def test_after_its_producer_is_retried_it_has_only_that_trys_items_and_repeats_none(scene):
    assert scene.value("show") == ["a", "b", "c"]
    assert scene.notes == ["a", "stale", "c", "gone", "broken", "b"]
    assert scene.task("load")["try_number"] == 1
    assert scene.task("load")["items"] == {"total": 3, "succeeded": 3, "failed": 0, "skipped": 0}


@scenarios.tasks("""
    @task(retries=1)
    def pages():
        yield from ["broken" if try_number() == 1 else "mended", "bad", "c"]
        wait_for_note('"c"')
        assert try_number() == 2

    @task
    def load(x):
        note(x)
        assert x not in ("broken", "bad")
        return x

    show(load.stream(x=pages(), eager=True, max_failed_items=2))
""")
def test_a_failed_item_runs_again_if_the_producers_retry_gives_it_another_value(scene):
    assert scene.value("show") == ["mended", "c"]
    assert scene.notes == ["broken", "bad", "c", "mended"]


@scenarios.tasks("""
    @task
    def pages():
        yield "a"
        wait_for_note('"a2"')
        yield "b"

    @task
    def load(page, n):
        note(f"{page}{n}")
        return f"{page}{n}"

    show(load.stream(page=pages(), n=[1, 2], eager=True))
""")
def test_a_cross_product_starts_while_its_first_argument_is_being_made(scene):
    assert scene.value("show") == ["a1", "a2", "b1", "b2"]


@scenarios.tasks("""
    def pages(name):
        yield name
        wait_for_note(json.dumps(name))
        raise OSError if name == "fails" else AirflowSkipException

    for name in ("fails", "skips"):
        load = task(lambda x: note(x), task_id=f"load_{name}", retries=3)
        load.stream(x=task(pages, task_id=name)(name), eager=True)

    @task
    def nothing():
        yield from ()

    same.stream(x=nothing(), eager=True)
""")
def test_it_fails_if_its_input_fails_and_is_skipped_if_that_is_skipped_or_empty(scene):
    assert "which gives the input, has failed" in scene.error("load_fails")
    assert scene.task("load_skips")["state"] == scene.task("same")["state"] == "skipped"


@scenarios.tasks("""
    @task(pool="one", retries=1)
    def pages():
        yield from range(3)
        assert try_number() == 2

    show(double.override(pool="one").stream(x=pages(), eager=True))

    @task_group(default_args={"pool": "single"})
    def each(x):
        return same(same(x))

    piped = each.stream(x=range(20))
    show(double.override(task_id="after", pool="single").stream(x=piped, eager=True))
""")
def test_it_does_not_deadlock_with_its_producer_in_a_pool_of_one_slot(scene):
    assert scene.value("show") == [0, 2, 4]
    assert scene.value("show__1") == list(range(0, 40, 2))


@scenarios.tasks("""
    @task(retries=1)
    def fetch(x):
        if x == 9 and try_number() == 1:
            wait_for_note("[5, 6]")
        if x == 4:
            raise AirflowSkipException
        assert x != 1 or try_number() == 2
        return x

    @task
    def insert(rows):
        note(rows)
        return rows

    fetched = fetch.stream(x=range(10))
    show(insert.stream(rows=fetched.batch(2), eager=True))
    show(same.stream(x=fetched, eager=True))
""")
def test_an_item_that_its_producer_retries_comes_late_and_no_other_is_repeated(scene):
    assert scene.value("show") == [[0], [2, 3], [5, 6], [7, 8], [9], [1]]
    assert set(Counter(x for rows in scene.notes for x in rows).values()) == {1}
    assert scene.value("show__1") == [0, 1, 2, 3, 5, 6, 7, 8, 9]


@scenarios.tasks("""
    @task
    def numbers():
        yield from range(5)

    def odd(x):
        if x % 2 == 0:
            raise AirflowSkipException
        return x

    listed, pair = given([1, 2, 3]), task(lambda a, b: [a, b], task_id="pair")
    for batches in (
        listed.batch(2),
        numbers().batch(2).map(sum),
        given({"a": 1, "b": 2}).batch(5).map(lambda pairs: [key for key, _ in pairs]),
        double.expand(x=[1, 2, 3]).batch(2),
        listed.map(odd).batch(2),
        listed.concat(listed).batch(4),
    ):
        show(same.stream(x=batches))
    show(pair.stream(a=numbers().batch(3), b=["x", "y"], eager=True))
    show(listed.batch(2))
""")
def test_batch_makes_lists_of_any_input(scene):
    assert [scene.value("show" + f"__{n}" * bool(n)) for n in range(8)] == [
        [[1, 2], [3]],
        [1, 5, 4],
        [["a", "b"]],
        [[2, 4], [6]],
        [[1], [3]],
        [[1, 2, 3, 1], [2, 3]],
        [[[0, 1, 2], "x"], [[0, 1, 2], "y"], [[3, 4], "x"], [[3, 4], "y"]],
        [[1, 2], [3]],
    ]
