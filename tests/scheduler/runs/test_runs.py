"""Imported runs and callbacks, where the store and the core must agree."""

import asyncio
import gc
from datetime import UTC, datetime

import pytest

from tests.support.core import task
from tests.support.rig import rigged
from turbofan.core.model import Instance
from turbofan.core.spec import RunSlot, ScheduleSpec
from turbofan.core.states import RunType, TaskState
from turbofan.errors import NotFound
from turbofan.protocol import work
from turbofan.protocol.commands import (
    AwaitRun,
    CreateBackfill,
    DeleteRuns,
    GetStats,
    ImportDag,
    MarkRun,
    PastRun,
    TriggerRun,
)
from turbofan.scheduler.workers.callbacks import MAX_AT_ONCE
from turbofan.store.queries.dags import DAGS

DAYS = tuple(RunSlot(*[datetime(2024, 1, day, tzinfo=UTC)] * 4) for day in (1, 2, 3))


async def serve_with_history(rig, *tasks, **options):
    """A timed DAG whose own schedule is over."""
    await rig.call(ImportDag("dag", options.pop("is_paused", False), last_scheduled=DAYS[-1]))
    await rig.serve("dag", *tasks, schedule=ScheduleSpec(is_timed=True), **options)
    rig.slots = DAYS


async def backfill(rig, **options):
    command = CreateBackfill("dag", DAYS[0].run_after, DAYS[-1].run_after, **options)
    return (await rig.call(command)).backfill_id


def test_deleting_a_queued_run_tells_those_who_wait_for_it(database):
    async def scenario():
        async with rigged(database) as rig:
            await serve_with_history(rig, task("a"), is_paused=True)
            run_id = await rig.call(TriggerRun("dag"))
            waiting = asyncio.create_task(rig.call(AwaitRun("dag", run_id)))
            await rig.call(GetStats())
            await rig.call(DeleteRuns("dag", (run_id,)))
            with pytest.raises(NotFound):
                await waiting

    asyncio.run(scenario())


def test_cancelling_pauses_no_dag_and_calls_back_for_no_run_that_never_started(database):
    async def scenario():
        async with rigged(database) as rig:
            options = {"max_consecutive_failed_runs": 1, "hooked_states": ("failed",)}
            await serve_with_history(rig, task("a", pool="missing"), max_active_runs=1, **options)
            running, queued = [await rig.call(TriggerRun("dag")) for _ in range(2)]
            for run_id in (queued, running):
                await rig.call(MarkRun("dag", run_id, "failed"))
            assert [(order.key.run_id, order.cause) for order in rig.callbacks] == [
                (running, "marked as failed")
            ]
            assert not rig.fetch(DAGS)[0].is_paused

    asyncio.run(scenario())


def test_an_imported_run_runs_again_whole_whatever_state_it_came_in(database):
    async def scenario():
        async with rigged(database) as rig:
            under_way = ("running", "deferred", "scheduled")
            await serve_with_history(rig, *map(task, under_way), task("new", *under_way))
            tasks = tuple((name, -1, TaskState(name)) for name in under_way)
            past = PastRun("old", RunType.SCHEDULED, "failed", DAYS[0], tasks=tasks)
            await rig.call(ImportDag("dag", False, (past,)))
            await backfill(rig, reprocess_behavior="failed")
            assert (await rig.ended("dag", run_id="old")).state == "success"
            assert {key.task_id for key in rig.ran if key.run_id == "old"} == {*under_way, "new"}

    asyncio.run(scenario())


def test_callbacks_that_fall_due_together_take_turns(database):
    async def scenario():
        async with rigged(database) as rig:
            await rig.serve("dag", task("a", is_empty=True), hooked_states=("success",))
            for _ in range(MAX_AT_ONCE + 2):
                await rig.call(TriggerRun("dag"))
            await rig.call(GetStats())
            assert len(rig.callbacks) == MAX_AT_ONCE
            await rig.call(work.Claim(rig.callbacks[0].callback))
            await rig.call(work.Gone(rig.callbacks[0].callback))
            await rig.call(GetStats())
            assert len(rig.callbacks) == MAX_AT_ONCE + 1

    asyncio.run(scenario())


def test_an_ended_run_leaves_memory_without_a_collection(database):
    def instances():
        return sum(type(each) is Instance for each in gc.get_objects())

    async def scenario():
        async with rigged(database) as rig:
            await rig.serve("dag", task("a", length=50))
            await rig.call(AwaitRun("dag", await rig.call(TriggerRun("dag"))))
            await rig.call(GetStats())
            assert len(rig.ran) == 50
            assert instances() <= before

    gc.disable()
    try:
        before = instances()
        asyncio.run(scenario())
    finally:
        gc.enable()
