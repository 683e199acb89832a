from datetime import timedelta
from unittest import mock

import pytest
from msgspec.structs import asdict

from tests.support.core import START, task
from tests.support.turns import Bench
from turbofan.core.spec import Output
from turbofan.core.states import TaskState
from turbofan.errors import Invalid, NotFound
from turbofan.protocol import control, values
from turbofan.protocol.work import STREAM_PREFIX
from turbofan.scheduler.sdk import xcom_cache
from turbofan.scheduler.sdk.registry import ANSWERS
from turbofan.store.queries.taskdata import XCOMS
from turbofan.store.tables.taskdata import xcom_parts
from turbofan.store.tasks import taskdata


@pytest.fixture
def bench(database):
    with database.write() as connection:
        yield Bench(database, connection)


@pytest.fixture
def only(bench):
    bench.serve(task("t"))
    return bench.run().nodes["t"].instances[-1]


def xcom(bench, instance, kind, **fields):
    names = {"dag_id": "dag", "run_id": instance.run.run_id, "task_id": "t", "key": "k"}
    return bench.ask(instance, kind, **names | fields)


def test_every_request_of_the_sdk_is_answered_or_kept_by_the_worker():
    from airflow.sdk.execution_time.comms import ToSupervisor

    of_sdk = {request.__name__ for request in ToSupervisor.__origin__.__args__}
    of_worker = {*control.ENDINGS, "MaskSecret", "ResendLoggingFD"}
    assert of_sdk - of_worker - ANSWERS.keys() == set()


def test_a_sequence_is_scanned_once_for_all_its_items_and_follows_changes(bench):
    bench.serve(task("t", length=60))
    instances = bench.run().nodes["t"].instances
    reader = instances[0]
    for index in range(0, 60, 2):
        xcom(bench, instances[index], "SetXCom", map_index=index, value=index)

    with mock.patch.object(xcom_cache, "xcom_indexes", wraps=xcom_cache.xcom_indexes) as scan:
        read = [xcom(bench, reader, "GetXComSequenceItem", offset=n)["root"] for n in range(30)]
    assert (read, scan.call_count) == (list(range(0, 60, 2)), 1)

    xcom(bench, reader, "DeleteXCom", map_index=0)
    assert xcom(bench, reader, "GetXComCount")["len"] == 29
    xcom(bench, reader, "SetXCom", map_index=1, value=None)
    assert xcom(bench, reader, "GetXComSequenceSlice", start=2, step=-1)["root"] == [4, 2, None]
    assert xcom(bench, reader, "GetXComSequenceItem", offset=30)["error"] == "XCOM_NOT_FOUND"


def test_a_batch_of_large_values_is_cut_short(bench):
    bench.serve(task("t", length=4))
    instances = bench.run().nodes["t"].instances
    for index, instance in instances.items():
        xcom(bench, instance, "SetXCom", map_index=index, value=str(index) * 600_000)
    batch = xcom(bench, instances[0], "GetXComBatch", offset=1, limit=100)["values"]
    assert [value[0] for value in batch] == ["1", "2"]


def test_a_task_in_a_mapped_group_is_told_the_whole_width_while_the_map_still_grows(bench):
    bench.serve(task("s"), task("t", "s", length=Output("s"), mapped_group="group"))
    run = bench.run()
    source = run.nodes["s"].instances[-1]
    xcom(bench, source, "SetXCom", task_id="s", key="return_value", value=[], mapped_length=250)
    bench.engine.mark(run, [source], TaskState.SUCCESS, "marked")
    bench.tx.flush()
    instances = run.nodes["t"].instances
    question = {"dag_id": "dag", "task_ids": ["t"], "run_ids": [run.run_id]}
    assert len(instances) < 250
    assert bench.ask(instances[7], "GetTICount", **question)["count"] == 250


def test_prior_dates_give_the_latest_value_that_is_not_from_a_later_run(bench):
    bench.serve(task("t"))
    days = [bench.run(logical_date=START + timedelta(n)).nodes["t"].instances[-1] for n in range(4)]
    for number in (1, 0, 3):
        xcom(bench, days[number], "SetXCom", value=number)
    assert xcom(bench, days[2], "GetXCom")["value"] is None
    assert xcom(bench, days[2], "GetXCom", include_prior_dates=True)["value"] == 1
    assert xcom(bench, days[2], "GetXComSequenceSlice", include_prior_dates=True)["root"] == [0, 1]
    assert xcom(bench, days[2], "GetXComsOfTask", include_prior_dates=True)["values"] == [1]


def test_prior_dates_give_a_map_from_one_run_and_count_from_the_callers_date_in_another_dag(bench):
    bench.serve(task("t", length=2))
    days = [bench.run(logical_date=START + timedelta(n)).nodes["t"].instances for n in (0, 1, 5)]
    for day, index in ((0, 0), (0, 1), (1, 0), (2, 0)):
        xcom(bench, days[day][index], "SetXCom", map_index=index, value=[day, index])
    bench.serve(task("t"), dag_id="reader")
    reader = bench.run("reader", logical_date=START + timedelta(3)).nodes["t"].instances[-1]
    latest = xcom(bench, reader, "GetXComsOfTask", include_prior_dates=True)
    assert (latest["values"], latest["is_mapped"]) == ([[1, 0]], True)
    assert xcom(bench, reader, "GetXCom", map_index=1, include_prior_dates=True)["value"] == [0, 1]
    assert xcom(bench, reader, "GetXComsOfTask")["values"] == []


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"value": "x" * 200}, Invalid, "has 202 bytes, and the limit is 100"),
        ({"value": [float("nan")]}, Invalid, "NaN or infinity"),
        ({"key": "k" * 513}, Invalid, "1 to 512 characters"),
        ({"key": "a\0b"}, Invalid, "no NUL"),
        ({"mapped_length": 1025}, Invalid, "max_map_length is 1,024"),
        ({"task_id": "other"}, NotFound, "with a task 'other'"),
    ],
)
def test_a_refused_xcom_leaves_the_old_value(bench, only, monkeypatch, fields, error, message):
    monkeypatch.setattr(values, "MAX_VALUE_BYTES", 100)
    xcom(bench, only, "SetXCom", value="old")
    with pytest.raises(error, match=message):
        xcom(bench, only, "SetXCom", **{"value": "new", **fields})
    assert xcom(bench, only, "GetXCom")["value"] == "old"


def test_a_key_that_cannot_be_stored_is_simply_not_there(bench, only):
    assert xcom(bench, only, "GetXCom", key="a\0b")["value"] is None


def test_a_new_try_keeps_a_streams_results_only_while_it_has_checkpoints(bench, only):
    chunk, checkpoint = f"{STREAM_PREFIX}chunk", f"{STREAM_PREFIX}done"
    for key in ("k", chunk):
        xcom(bench, only, "SetXCom", key=key, value=1)
    bench.ask(only, "SetTaskStateStore", key="the user's", value=1)
    assert sorted(taskdata.xcom_keys_to_clear(bench.connection, *only.key)) == ["k", chunk]
    bench.ask(only, "SetTaskStateStore", key=checkpoint, value=1)
    assert taskdata.xcom_keys_to_clear(bench.connection, *only.key) == ["k"]


def test_cleaning_removes_only_expired_task_state(bench, only):
    for key, days in {"old": -1, "young": 1, "lasting": None}.items():
        expires_at = days and START + timedelta(days)
        bench.ask(only, "SetTaskStateStore", key=key, value=1, expires_at=expires_at)
    assert taskdata.delete_expired_task_state(bench.connection, START) == 1
    assert bench.ask(only, "GetTaskStateStore", key="old")["error"] == "TASK_STORE_NOT_FOUND"


def test_a_parse_may_read_xcoms_but_not_act_as_a_task(bench, only):
    xcom(bench, only, "SetXCom", value=3)
    names = {"dag_id": "dag", "run_id": only.run.run_id, "task_id": "t", "key": "k"}
    assert bench.ask(None, "GetXCom", **names)["value"] == 3
    with pytest.raises(Invalid, match="SetXCom cannot be used while a DAG file is parsed"):
        bench.ask(None, "SetXCom", **names)


def test_an_unknown_or_malformed_request_is_refused_by_name(bench, only):
    with pytest.raises(Invalid, match="does not support the request 'Teleport'"):
        bench.ask(only, "Teleport")
    with pytest.raises(Invalid, match=r"Malformed GetVariable: .*key"):
        bench.ask(only, "GetVariable")


def upload(bench, instance, name, *texts):
    for number, text in reversed(list(enumerate(texts))):
        xcom(bench, instance, "SetXComPart", upload=name, number=number, text=text)
    return {"upload": name, "parts": len(texts)}


def test_an_upload_shows_only_when_it_is_whole_and_is_gone_once_replaced(bench, only):
    xcom(bench, only, "SetXCom", value="old")
    first = upload(bench, only, "first", "[1,", "2,", "3]")
    with pytest.raises(Invalid, match="deleted while it was being stored"):
        xcom(bench, only, "SetXCom", **first | {"parts": 4})
    assert xcom(bench, only, "GetXCom")["value"] == "old"
    for _ in range(2):  # A worker sends again what was not acknowledged.
        xcom(bench, only, "SetXCom", **first)
    second = upload(bench, only, "second", "[4,", "5]")
    assert xcom(bench, only, "GetXCom")["value"] == [1, 2, 3]
    assert [each.value for each in XCOMS.fetch(bench.connection)] == [[1, 2, 3]]
    earlier = xcom(bench, only, "GetXComSequenceSlice", include_prior_dates=True, in_parts=True)
    assert earlier["root"] == [[1, 2, 3]]

    extension = xcom(bench, only, "GetXCom", in_parts=True)["value"]
    large = asdict(values.LargeXCom.from_extension(extension.data))
    assert bench.ask(only, "GetXComPart", xcom=large, number=large["parts"] - 1)["text"] == "3]"
    xcom(bench, only, "SetXCom", **second)
    assert bench.ask(only, "GetXComPart", xcom=large, number=0)["text"] is None
    assert xcom(bench, only, "GetXCom")["value"] == [4, 5]
    xcom(bench, only, "DeleteXCom")
    assert bench.connection.execute(xcom_parts.select()).all() == []


@pytest.mark.parametrize(("number", "size"), [(values.MAX_PARTS, 1), (0, values.PART_CHARS + 1)])
def test_parts_cannot_add_up_to_more_than_the_limit(bench, only, number, size):
    with pytest.raises(Invalid, match="at most"):
        xcom(bench, only, "SetXComPart", upload="u", number=number, text="x" * size)
