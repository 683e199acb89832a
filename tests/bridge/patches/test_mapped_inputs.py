"""`bridge.patches.items` and `params`, which must change nothing but the cost."""

import inspect

from airflow.sdk.definitions._internal import expandinput

from tests.support.core import task
from tests.support.turns import Bench

MAPS = """
from datetime import date

from airflow.sdk import DAG, Param, task, task_group
from airflow.sdk.bases.xcom import BaseXCom

read = []
deserialize = BaseXCom.deserialize_value
BaseXCom.deserialize_value = staticmethod(lambda r: read.append(r.value) or deserialize(r))

@task
def given(value):
    return value

@task
def show(a, b=None, params=None):
    return repr((a, b, params)) if b == "params" else [repr((a, b)), len(repr(read))]

with DAG("maps", params={"plain": 1, "typed": Param(2, type="integer")}):
    long = given.override(task_id="long")([date(2024, 1, 2), None, ["x" * 5000]])
    short = given.override(task_id="short")([0, False])
    named = lambda name: show.override(task_id=name)
    named("plain").expand(a=long)
    named("product").expand(a=short, b=long.map(type))
    named("zipped").expand(a=short.zip(long.map(bool), fillvalue="-"))
    named("joined").expand(a=short.concat(long))
    named("keywords").expand_kwargs(given.override(task_id="dicts")([{"a": 1}, {"a": 2, "b": 3}]))
    named("pairs").expand(a=given.override(task_id="dict")({"k": 1}))
    named("whole").partial(b=short).expand(a=short)
    named("params")(0, "params")
    task_group(group_id="lane")(lambda a: named("step")(a)).expand(a=long)
"""


def test_a_mapped_task_reads_only_its_own_item_of_a_list(product):
    result = product.run(MAPS, "--conf", '{"extra": null}')

    def seen(task_id):
        return [t["return_value"][0] for t in result.tasks if t["task_id"] == task_id]

    assert result.state == "success"
    long = ["datetime.date(2024, 1, 2)", "None", repr(["x" * 5000])]
    kinds = ["<class 'datetime.date'>", "<class 'NoneType'>", "<class 'list'>"]
    assert seen("plain") == seen("lane.step") == [f"({a}, None)" for a in long]
    assert seen("product") == [f"({a}, {b})" for a in (0, False) for b in kinds]
    assert seen("zipped") == [f"({a}, None)" for a in ((0, True), (False, False), ("-", True))]
    assert seen("joined") == [f"({a}, None)" for a in (0, False, *long)]
    assert seen("keywords") == ["(1, None)", "(2, 3)"]
    assert seen("pairs") == ["(('k', 1), None)"]
    assert seen("whole") == ["(0, [0, False])", "(False, [0, False])"]
    assert result.value("params") == "(0, 'params', {'plain': 1, 'typed': 2, 'extra': None})"
    assert [result.value(name, 0)[1] < 5000 for name in ("plain", "lane.step")] == [True, True]


def test_an_element_comes_from_the_latest_list(database):
    with database.write() as connection:
        bench = Bench(database, connection)
        bench.serve(task("t"))
        source = bench.run().nodes["t"].instances[-1]
        names = {"dag_id": "dag", "run_id": source.run.run_id, "task_id": "t", "key": "k"}

        def fourth_of(value):
            bench.ask(source, "SetXCom", value=value, **names)
            reply = bench.ask(source, "GetXComElement", index=3, **names)
            return reply["length"], reply["value"]

        assert fourth_of([0, 1, 2, {"a": "é"}]) == (4, {"a": "é"})
        assert fourth_of([5, 6]) == (2, 6)
        assert [fourth_of(other)[0] for other in ("[1]", {"a": 1}, [], None)] == [0, 0, 0, 0]


def test_the_expand_inputs_resolve_from_a_context():
    for kind in (expandinput.DictOfListsExpandInput, expandinput.ListOfDictsExpandInput):
        assert list(inspect.signature(kind.resolve).parameters) == ["self", "context"]
