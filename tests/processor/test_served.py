"""When a file needs another parse, and how many run at once."""

import asyncio
from types import SimpleNamespace

import pytest

from turbofan.core.spec import DagSource
from turbofan.processor import parses
from turbofan.processor.served import HOUR_S, ServedFile
from turbofan.protocol.dags import ParsedFile, Problem
from turbofan.protocol.reads import PathRead
from turbofan.worker.parses.hosts import Parse
from turbofan.worker.parses.inputs import ParseInputs

SOURCE = DagSource("b", "dag.py")
INTERVAL_S = 30


def waits(*parses):
    file = ServedFile(SOURCE, None)
    result = []
    for parse in parses:
        file.record(parse, INTERVAL_S)
        result.append(file.due_at and round(file.due_at - file.parsed_at))
    return result


def test_what_cannot_be_watched_is_parsed_on_a_timer():
    plain = ParsedFile(SOURCE, code="from airflow import DAG")
    assert waits(*[Parse(plain, ParseInputs(unchecked="the network"))] * 3) == [30, 30, 30]
    assert waits(Parse(ParsedFile(SOURCE, problems=(Problem("broken"),)))) == [30]


@pytest.mark.parametrize(("zone_offset_s", "wait_s"), [(0, 3001), (19_800, 1201)])
def test_every_file_is_parsed_again_on_the_hour(monkeypatch, zone_offset_s, wait_s):
    monkeypatch.setattr("time.time", lambda: 5 * HOUR_S + 600)
    monkeypatch.setattr("time.localtime", lambda _: SimpleNamespace(tm_gmtoff=zone_offset_s))
    assert waits(Parse(ParsedFile(SOURCE, code="from airflow import DAG"))) == [wait_s]


def test_a_file_that_changes_its_own_input_is_not_parsed_in_a_loop(tmp_path):
    file, generated, rests = ServedFile(SOURCE, None), tmp_path / "generated.py", []
    for number in range(1, 10):
        inputs = ParseInputs((PathRead.take(str(generated)),))
        generated.write_text("#" * number)
        file.record(Parse(ParsedFile(SOURCE, code=str(number)), inputs), INTERVAL_S)
        rests.append(max(0, round(file.rests_until(str(generated), INTERVAL_S) - file.parsed_at)))
    assert rests == [0, 0, 1, 2, 4, 8, 16, 30, 30]


@pytest.mark.parametrize(("idle_cores", "started"), [(0, 4), (1, 10)])
def test_slow_parses_make_room_only_while_a_core_is_idle(monkeypatch, idle_cores, started):
    looks = []

    def cpu_times():
        looks.append(None)
        return SimpleNamespace(idle=len(looks) * idle_cores)

    monkeypatch.setattr(parses, "SLOW_S", 0.001)
    monkeypatch.setattr("psutil.cpu_times", cpu_times)

    async def scenario():
        running = []

        async def hang(file):
            running.append(file)
            await asyncio.Future()

        queue = parses.ParseQueue(2, hang)
        for _ in range(10):
            queue.add(ServedFile(SOURCE, None))
        while len(running) < 10 and len(looks) < 200:
            await asyncio.sleep(0.001)
        assert len(running) == started
        queue.add(edit := ServedFile(SOURCE, None), edited=True)
        await asyncio.sleep(0)
        assert running[-1] is edit
        queue.close()

    asyncio.run(scenario())
