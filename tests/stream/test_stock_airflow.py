"""The same DAG file on Apache Airflow itself, with Turbofan installed beside it."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from tests.support import replay
from tests.support.stock_airflow import TUNED, StockAirflow
from tests.support.streams import PRELUDE, notes_of

DAG = """
from airflow.providers.standard.sensors.time_delta import WaitSensor

note = notebook("items")

with DAG("portable", default_args={"retry_delay": 0}):
    @task
    def numbers():
        Variable.set("colour", "red")
        yield from range(3000)

    @task(pool="api", pool_slots=2, retries=2)
    def work(x):
        note(x)
        if try_number() == 1 and x == 2500:
            until(lambda: is_committed(0))
            os.kill(os.getpid(), signal.SIGKILL)
        assert x != 2600 or try_number() > 2
        if x == 2700:
            raise AirflowFailException("bad item " + chr(0xDCE9))
        return x

    def is_committed(block):
        store = get_current_context()["task_state_store"]._store
        header = json.loads(store.get("turbofan_stream.checkpoint"))
        record = store.get(f"turbofan_stream.{header['generation']}.{block}")
        return record and json.loads(record)["index_chunk"] >= 0

    @task
    def total(results):
        return [len(results), sum(results), [item.index for item in results.failed_items]]

    @task
    async def mixed(x, ti):
        threaded = asyncio.to_thread(Variable.get, "colour")
        asked = await asyncio.gather(ti.axcom_pull("total"), threaded)
        return [x, asked[0][0], asked[1], Variable.get("colour")]

    @task.external_python(python=sys.executable)
    def outside(x):
        from airflow.sdk import Variable
        return [x, *{Variable.get("colour") for _ in range(10)}]

    summed = total(work.stream(x=numbers(), concurrency=4, max_failed_items=1, shards=2))
    mixing = mixed.stream(x=range(12), concurrency=6)
    outsiders = outside.stream(x=[1, 2], concurrency=2)
    summed >> [mixing, outsiders]
    show.override(task_id="show_mixed")(mixing)
    show.override(task_id="show_outside")(outsiders)

    def as_text(value):
        return repr(value)

    waits = WaitSensor.partial(task_id="waits", deferrable=True)
    waits = waits.stream(time_to_wait=[timedelta(seconds=0.1)] * 2, concurrency=2)

    @task(retries=1)
    def flaky(rows, ti):
        assert rows[0] or ti.try_number == 2
        return sum(rows)

    @task_group
    def each(rows):
        return flaky(same(rows))

    show.override(task_id="show_piped")(each.stream(rows=numbers().batch(1000), eager=True))
    show.override(task_id="show_expanded")(same.expand(x=waits.output.map(as_text)))
"""


def test_installing_turbofan_adds_stream_to_stock_airflow_and_nothing_else(product):
    script = """
import json, sys
import airflow
from airflow.sdk import DAG, TaskGroup, task

def refuses(make):
    try:
        make()
    except (TypeError, ImportError):
        return True

with DAG("d"):
    facts = {
        "loaded": [name for name in sys.modules if name.startswith("turbofan.stream.")],
        "group_pool": refuses(lambda: TaskGroup("g", pool="p")),
        "schedule_interval": refuses(lambda: DAG("e", schedule_interval=None)),
    }
    for pool in ("api", "default_pool"):
        stream = task(lambda x: x, task_id=pool, pool=pool, pool_slots=2)
        operator = stream.stream(x=[1], concurrency=4, shards=3).operator
        facts[pool] = [operator.pool_slots, operator.is_mapped]
print(json.dumps(facts))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], env=product.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == {
        "loaded": ["turbofan.stream.entry"],
        "group_pool": True,
        "schedule_interval": True,
        "api": [8, False],
        "default_pool": [2, False],
    }


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_a_stream_resumes_on_stock_airflows_scheduler_as_one_ordinary_task(tmp_path, postgres):
    airflow = StockAirflow(tmp_path, postgres.new_database(), TUNED, extended=True, triggerer=False)
    airflow.write("portable.py", PRELUDE + DAG)
    with airflow:
        api = airflow.api
        replay.call(api, "POST", "/pools", {"name": "api", "slots": 8})
        replay.wait_for_dags(api, ["portable"])
        run = replay.trigger(api, "portable", dag_run_id="once")
        outcome = replay.outcome(api, run, timeout=900)
        tasks = {task["task_id"]: task for task in outcome["tasks"]}

        assert outcome["state"] == "success", outcome
        assert (tasks["work"]["map_index"], tasks["work"]["try_number"]) == (-1, 3)
        assert replay.call(api, "GET", f"{run}/taskInstances/work")["pool_slots"] == 8
        assert tasks["total"]["return_value"] == [2999, sum(range(3000)) - 2700, [2700]]
        assert tasks["show_mixed"]["return_value"] == [[x, 2999, "red", "red"] for x in range(12)]
        assert tasks["show_outside"]["return_value"] == [[1, "red"], [2, "red"]]
        assert tasks["show_expanded"]["return_value"] == ["None", "None"]
        assert tasks["show_piped"]["return_value"] == [499_500, 1_499_500, 2_499_500]
        before = Counter(notes_of(airflow, "items"))
        assert {before[x] for x in range(2048)} == {1}
        assert before[2500] == 2 and before[2600] >= 2

        body = {"dag_run_id": "once", "task_ids": ["work"], "only_failed": False, "dry_run": False}
        replay.call(api, "POST", "/dags/portable/clearTaskInstances", body)
        assert replay.outcome(api, run, timeout=900)["state"] == "success"
        assert Counter(notes_of(airflow, "items")) - before == Counter(range(3000))
