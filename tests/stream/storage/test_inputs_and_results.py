from tests.support.streams import Scenarios

scenarios = Scenarios(dag_arguments="params={'factor': 3}")
outcome, scene = scenarios.fixtures()


@scenarios.tasks("""
    @task
    def pair(x, y):
        return [x, y]

    numbers, letters, table = given([1, 2]), given(["a", "b", "c"]), given({"k": 1, "l": 2})
    inputs = {
        "product": dict(x=numbers, y=["{{ params.factor }}", letters]),
        "dicts": dict(x=table, y={"m": 3}),
        "mapped": dict(x=numbers.map(str).map(len), y=[0]),
        "zipped": dict(x=numbers.zip(letters, fillvalue=None), y=[0]),
        "joined": dict(x=numbers.concat(table), y=[0]),
        "of_expand": dict(x=double.expand(x=numbers), y=[0]),
        "data": dict(x=given(["{{ '{{ not a template }}' }}"]), y=[0]),
    }
    for name, arguments in inputs.items():
        both = [pair.expand(**arguments), pair.stream(**arguments, concurrency=3)]
        task(lambda both: [list(each) for each in both], task_id=name)(both)
""")
def test_a_stream_gives_what_expand_gives_for_each_kind_of_input(scene):
    for name in ("product", "dicts", "mapped", "zipped", "joined", "of_expand", "data"):
        expanded, streamed = scene.value(name)
        assert streamed == expanded and streamed, name
    assert scene.value("product")[1][:2] == [[1, "3"], [1, ["a", "b", "c"]]]
    assert scene.value("data")[1] == [["{{ not a template }}", 0]]


@scenarios.tasks("""
    literal = [{"text": "{{ params.factor }}"}, given({"text": "b", "extra": 2})]
    show(Echo.partial(task_id="literal").stream_kwargs(literal).output)
    show(Echo.partial(task_id="pulled").stream_kwargs(given([{"text": "c"}])).output)
    Echo.partial(task_id="clash", extra=1).stream_kwargs(given([{"extra": 2}]))
    Echo.partial(task_id="no_dict").stream_kwargs(given([5]))
    show(Echo.partial(task_id="loose", extra=1).stream_kwargs([{"extra": 2}], strict=False).output)
""")
def test_stream_kwargs_takes_each_items_arguments_from_a_dict(scene):
    assert scene.value("show") == ["3", ["b", 2]]
    assert scene.value("show__1") == ["c"]
    assert scene.value("show__2") == [[None, 2]]
    assert "cannot take 'extra' for each item" in scene.error("clash")
    assert "needs a dict of argument names" in scene.error("no_dict")


@scenarios.tasks("""
    @task
    def numbers():
        yield from range(5000)

    @task
    async def later():
        for number in range(3):
            await asyncio.sleep(0)
            yield number

    @task
    def probe(results):
        return [len(results), sum(results), results[2048], results[-1], results[2046:2050:2]]

    probe(double.stream(x=double.stream(x=numbers(), concurrency=8)))
    show(same.stream(x=later()))
""")
def test_a_task_that_yields_and_another_stream_are_inputs_of_any_length(scene):
    assert scene.value("probe") == [5000, 4 * sum(range(5000)), 8192, 19996, [8184, 8192]]
    assert scene.task("double")["items"]["succeeded"] == 5000
    assert scene.value("show") == [0, 1, 2]


@scenarios.tasks("""
    def pages(n):
        page = []
        for number in range(n):
            page.append(number)
            yield page

    async def later(n):
        for number in range(n):
            yield number

    show(task(pages).stream(n=[2, 0]))
    show(task(later).stream(n=[1, 2], concurrency=2))
    show(task(lambda x: len(x), task_id="count").stream(x=task(pages).expand(n=[3, 1])))
""")
def test_what_an_item_or_a_mapped_input_yields_is_its_result(scene):
    assert scene.value("show") == [[[0], [0, 1]], []]
    assert scene.value("show__1") == [[0], [0, 1]]
    assert scene.value("show__2") == [3, 1]


@scenarios.tasks("""
    @task
    def part(x):
        until(lambda: x == 0 or (NOTES / "eager").exists())
        return x

    def started(context):
        if context["task_reschedule_count"]:
            notebook("eager")(True)

    eager = same.override(trigger_rule="one_success", on_execute_callback=started)
    show(eager.stream(x=part.expand(x=[0, 1])))
""")
def test_an_eager_trigger_rule_still_waits_for_the_whole_input(scene):
    assert scene.value("show") == [0, 1]
    assert scene.task("same")["try_number"] == 1


@scenarios.tasks("""
    from pydantic import BaseModel

    class Answer(BaseModel):
        text: str

    class Asks(Echo):
        deserialization_allowed_class_fields = ("extra",)

        def execute(self, context):
            return self.extra(text=self.text)

    Answer.__qualname__, globals()["Answer"] = "Answer", Answer
    answers = Asks.partial(task_id="asks", extra=Answer).stream(text=["a"]).output
    task(lambda answers: answers[0].text, task_id="read")(answers)
""")
def test_the_output_models_that_an_operator_declares_can_be_read_downstream(scene):
    assert scene.value("read") == "a"


@scenarios.tasks("""
    @task
    def pages():
        for letter in "abcde":
            yield letter * 400_000

    @task
    def lengths(results):
        return [[page[0], len(page)] for page in reversed(results)]

    lengths(double.stream(x=pages(), concurrency=2))
""")
def test_large_values_are_split_over_several_chunks(scene):
    assert scene.value("lengths") == [[letter, 800_000] for letter in "edcba"]


@scenarios.tasks("""
    moment = datetime(2024, 1, 2, tzinfo=timezone.utc)
    values = [0, False, "", [], None, (1, 2), moment, "a\\u2028b"]
    results = same.stream(x=values, concurrency=4)

    @task
    def compare(results, ti):
        pulled = ti.xcom_pull(task_ids=ti.task_id.replace("compare", "same"))
        return results == values and pulled == results and results[1] is False

    compare(results)
    show(task(lambda x: repr(x), task_id="expanded").expand(x=results))
    show(same.stream(x=results.map(bool)))
""")
def test_empty_results_keep_their_places_for_a_task_a_map_and_an_expand(scene):
    assert scene.value("compare") is True
    assert scene.value("show")[:6] == ["0", "False", "''", "[]", "None", "(1, 2)"]
    assert scene.value("show__1") == [False] * 5 + [True] * 3


@scenarios.tasks("""
    @task
    def slow_first(x):
        if x == 0:
            until(lambda: len(ended) == 9)
        ended.append(x)
        return x

    ended = []
    show(slow_first.stream(x=range(10), concurrency=3))
""")
def test_results_are_in_input_order_whichever_item_ends_first(scene):
    assert scene.value("show") == list(range(10))


@scenarios.tasks("""
    @task
    def odd(x):
        if x % 2 == 0:
            raise AirflowSkipException
        return x

    def not_five(x):
        if x == 5:
            raise AirflowSkipException
        return x

    results = odd.stream(x=given(list(range(6))).map(not_five))
    task(lambda r: list(r.items()), task_id="items")(results)
    same.override(task_id="zip_stream").stream(x=results.map(str).zip(given([1, 2])))
    show.override(task_id="zip_task")(given([1, 2]).zip(results))
    show(same.stream(x=double.stream(x=[1, 2]).zip(given(["a", "b"])).map(list)))
""")
def test_skipped_items_leave_gaps_that_cannot_be_zipped(scene):
    assert scene.task("odd")["items"] == {"total": 6, "succeeded": 2, "failed": 0, "skipped": 4}
    assert [pair["__data__"] for pair in scene.value("items")] == [[1, 1], [3, 3]]
    assert "only 2 of its 6 items have one" in scene.error("zip_stream")
    assert "Cannot zip" in scene.error("zip_task")
    assert scene.value("show") == [[2, "a"], [4, "b"]]


@scenarios.tasks("""
    @task
    def skip(x=None):
        raise AirflowSkipException

    @task
    def nothing():
        yield from ()

    given(skip.override(task_id="all_skipped").stream(x=[1, 2]))
    same.override(task_id="literal").stream(x=[])
    same.override(task_id="yielded").stream(x=nothing())
    same.override(task_id="no_input", trigger_rule="none_failed").stream(x=skip())
""")
def test_a_stream_with_no_items_or_only_skipped_ones_is_skipped(scene):
    for task_id in ("all_skipped", "given", "literal", "yielded", "no_input"):
        assert scene.task(task_id)["state"] == "skipped", task_id


@scenarios.tasks("""
    same.override(task_id="text", retries=3).stream(x=given("abc"))
    same.override(task_id="number").stream(x=given(7).map(str))
    same.override(task_id="none").stream(x=given(None))
""")
def test_an_input_that_is_no_collection_fails_the_task_with_its_type(scene):
    assert "needs a list or a dict for x" in scene.error("text")
    assert "returned a value of type str" in scene.error("text")
    assert scene.task("text")["try_number"] == 1
    assert "type int" in scene.error("number")
    assert "returned None" in scene.error("none")


@scenarios.tasks("""
    @task(do_xcom_push=False)
    def quiet(x):
        return object()

    quiet.stream(x=range(3))
""")
def test_do_xcom_push_false_stores_no_results(scene):
    assert scene.value("quiet") is None
    assert scene.task("quiet")["items"]["succeeded"] == 3


@scenarios.tasks("""
    @task
    def split(x, ti) -> dict:
        if x:
            ti.xcom_push("inverse", 1 / x)
        return {"square": x * x}

    results = split.stream(x=[0, 1, 2], concurrency=2)
    show(results["square"])
    show(results["inverse"])
    given(results)
""")
def test_other_xcoms_of_items_are_sequences_too(scene):
    assert scene.value("show") == [0, 1, 4]
    assert scene.value("show__1") == [1, 0.5]
    assert scene.value("given") == [{"square": 0}, {"square": 1}, {"square": 4}]


@scenarios.tasks("""
    @task
    def count_to(n):
        yield from range(n)

    @task
    def scale(x, by, ti):
        return [ti.map_index, x * by]

    @task_group
    def group(n):
        show(scale.partial(by=n).stream(x=count_to(n), concurrency=2))
        show(Echo.partial(task_id="echo").stream(text=[n]).output)

    @task_group
    def single(n):
        inside.append(given([n]))

    inside = []
    group.expand(n=[2, 3])
    single.expand(n=[5])
    show(same.stream(x=inside[0]))
""")
def test_each_index_of_a_mapped_group_has_a_stream_of_its_own(scene):
    assert scene.value("group.show", 0) == [[0, 0], [1, 2]]
    assert scene.value("group.show", 1) == [[0, 0], [1, 3], [2, 6]]
    assert [scene.value("group.show__1", index) for index in (0, 1)] == [[2], [3]]
    assert scene.value("show") == [[5]]


@scenarios.tasks("""
    @task
    def where(x, ti):
        assert ti.map_index == x
        if x == 7:
            raise AirflowSkipException
        ti.xcom_push("pid", os.getpid())
        return x

    @task
    def probe(results, pids, ti):
        pulled = ti.xcom_pull(task_ids=ti.task_id.replace("probe", "where"))
        expected = [x for x in range(7000) if x != 7]
        return [results == expected, pulled == expected, results[6500], len(set(pids))]

    results = where.stream(x=range(7000), shards=3, concurrency=2)
    probe(results, results["pid"])
    show(double.expand(x=same.stream(x=[1, 2, 3], shards=4)))
""")
def test_shards_are_instances_whose_results_are_one_sequence(scene):
    assert [each["items"]["total"] for each in scene.instances("where")] == [2334, 2333, 2333]
    assert scene.value("probe") == [True, True, 6501, 3]
    assert scene.value("show") == [2, 4, 6]


@scenarios.tasks("""
    @task
    def keep(x, wanted):
        if x != wanted:
            raise AirflowSkipException
        return x

    given(keep.override(task_id="one").partial(wanted=1).stream(x=range(4), shards=2))
    given(keep.override(task_id="none").partial(wanted=9).stream(x=range(4), shards=2))
""")
def test_shards_skip_what_follows_only_if_all_items_of_all_are_skipped(scene):
    assert scene.value("given") == [1]
    assert scene.task("given__1")["state"] == "skipped"
