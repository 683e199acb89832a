import asyncio
from datetime import UTC, datetime

import psutil
import pytest

from turbofan.core.spec import RunSlot, ScheduleSpec
from turbofan.protocol.work import NextSlot, Plan
from turbofan.settings import Settings
from turbofan.worker.planner import Planner
from turbofan.worker.process.zygote import Zygote

START = datetime(2024, 1, 1, tzinfo=UTC)

PLUGIN = """
import os, time
from airflow.plugins_manager import AirflowPlugin
from airflow.timetables.base import DagRunInfo, Timetable

class Later(Timetable):
    def next_dagrun_info(self, *, last_automated_data_interval, restriction):
        return DagRunInfo.exact(restriction.earliest.add(days=DAYS))
class Hangs(Timetable):
    def next_dagrun_info(self, **_):
        time.sleep(600)
class Exits(Timetable):
    def next_dagrun_info(self, **_):
        os._exit(1)
class Raises(Timetable):
    def next_dagrun_info(self, **_):
        return {}["holidays"]

class Plugin(AirflowPlugin):
    name = "calendars"
    timetables = [Later, Hangs, Exits, Raises]
"""


def order(kind, last=None):
    schedule = ScheduleSpec({"__type": kind, "__var": {}}, start_date=START, catchup=True)
    return Plan(7, schedule, NextSlot(last))


ONCE = order("airflow.timetables.simple.OnceTimetable")


@pytest.fixture(scope="module")
def plugin(shared_product):
    plugin = shared_product.folder / "airflow/plugins/calendars.py"
    plugin.parent.mkdir(parents=True)
    plugin.write_text(PLUGIN + "DAYS = 1")
    return plugin


@pytest.fixture(scope="module")
def planning(shared_product, plugin):
    """Runs a scenario with a new planner, on one zygote."""
    zygote = Zygote(Settings.load(shared_product.env))
    with asyncio.Runner() as runner:

        def run(scenario, **options):
            planner = Planner(zygote, **options)
            try:
                return runner.run(scenario(planner))
            finally:
                runner.run(planner.close())

        yield run
        runner.run(zygote.close())


@pytest.mark.parametrize(
    ("question", "words"),
    [
        (order("calendars.Raises"), "calendars.py:17: KeyError: 'holidays'"),
        (order("calendars.Exits"), "calendars.Exits died"),
        (order("calendars.Gone"), "No plugin registers the timetable calendars.Gone"),
        (order("calendars.Later", RunSlot(START.replace(day=9))), "does not advance"),
    ],
)
def test_a_timetables_failure_is_the_answer(planning, question, words):
    async def scenario(planner):
        return await planner.plan(question)

    answer = planning(scenario)
    assert answer.plan == 7 and not answer.slots and words in answer.error


def test_a_timetable_that_hangs_delays_no_other(planning):
    async def scenario(planner):
        hanging = asyncio.create_task(planner.plan(order("calendars.Hangs")))
        await asyncio.sleep(0)
        assert (await planner.plan(ONCE)).slots[0].run_after == START
        assert (await planner.plan(order("calendars.Later"))).slots
        assert hanging.cancel()
        await asyncio.wait([hanging])

    planning(scenario, timeout_s=600)


def test_a_timetable_that_hangs_times_out(planning):
    async def scenario(planner):
        return await planner.plan(order("calendars.Hangs"))

    assert "did not answer within 0.5 s" in planning(scenario, timeout_s=0.5).error


def test_a_process_that_was_killed_while_idle_is_replaced(planning):
    async def scenario(planner):
        first = await planner.plan(ONCE)
        (idle,) = planner._processes.values()
        psutil.Process(idle.child.pid).kill()
        assert first.slots and await planner.plan(ONCE) == first

    planning(scenario)


def test_an_edited_plugin_is_used_however_often_it_is_asked(planning, plugin):
    async def scenario(planner):
        async def day():
            return (await planner.plan(order("calendars.Later"))).slots[0].run_after.day

        assert await day() == 2
        plugin.write_text(PLUGIN + "DAYS = 1 + 1")
        async with asyncio.timeout(60):
            while await day() != 3:
                await asyncio.sleep(0.05)

    planning(scenario)
