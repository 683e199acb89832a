"""A fault stays with the message, the run or the DAG that it comes from."""

import asyncio
import secrets
from datetime import UTC, datetime

import pytest

from tests.support.core import task
from tests.support.rig import rigged
from turbofan.core.spec import RunSlot, ScheduleSpec
from turbofan.errors import Invalid
from turbofan.protocol.commands import GetPools, TriggerRun
from turbofan.protocol.logs import AppendLog
from turbofan.protocol.work import InstanceKey
from turbofan.scheduler import leadership
from turbofan.scheduler.workers import grants
from turbofan.store.runs import state_writes
from turbofan.store.tables.dags import dag_versions, import_errors


@pytest.fixture(autouse=True)
def recover_at_once(monkeypatch):
    monkeypatch.setattr(leadership, "RECOVERY_DELAYS_S", (0,))


def break_for(monkeypatch, module, name, is_affected):
    original = getattr(module, name)

    def broken(*args, **options):
        if any(map(is_affected, args)):
            raise OverflowError("too much")
        return original(*args, **options)

    monkeypatch.setattr(module, name, broken)


async def others_go_on(rig):
    await rig.serve("sound", task("a"), task("b", "a"))
    await rig.call(TriggerRun("sound"))
    assert (await rig.ended("sound")).state == "success"
    assert (await rig.call(GetPools("default_pool")))[0].occupied_slots == 0


def test_a_run_whose_changes_cannot_be_stored_fails_alone(database, monkeypatch):
    def is_poison(effects):
        changed = getattr(effects, "instances", ())
        return any(i.run.dag_id == "poison" and i.state == "success" for i in changed)

    break_for(monkeypatch, state_writes, "write_effects", is_poison)

    async def scenario():
        async with rigged(database) as rig:
            # Both report in one commit, so the scheduler has to tell them apart.
            together = asyncio.Barrier(2)
            rig.before_finish = lambda _: together.wait()
            for dag_id in ("poison", "bystander"):
                await rig.serve(dag_id, task("a"))
                await rig.call(TriggerRun(dag_id))
            run = await rig.ended("poison")
            assert run.state == "failed" and "too much" in run.cause
            assert (await rig.ended("bystander")).state == "success"
            assert len(rig.ran) == 2
            rig.before_finish = lambda _: asyncio.sleep(0)
            await others_go_on(rig)

    asyncio.run(scenario())


def test_a_run_whose_task_cannot_be_granted_fails_alone(database, monkeypatch):
    break_for(monkeypatch, grants, "_dag_run", lambda run: getattr(run, "dag_id", 0) == "poison")

    async def scenario():
        async with rigged(database) as rig:
            await rig.serve("poison", task("a"))
            await rig.call(TriggerRun("poison"))
            assert "too much" in (await rig.ended("poison")).cause
            await others_go_on(rig)

    asyncio.run(scenario())


def test_a_dag_whose_scheduled_run_cannot_be_stored_is_reported_and_set_aside(
    database, monkeypatch
):
    break_for(
        monkeypatch, state_writes, "insert_run", lambda run: getattr(run, "dag_id", 0) == "poison"
    )

    def problems():
        with database.read() as connection:
            return connection.execute(import_errors.select()).first()

    async def scenario():
        async with rigged(database) as rig:
            rig.slots = (RunSlot(datetime(2024, 1, 1, tzinfo=UTC)),)
            schedule = ScheduleSpec(is_timed=True, catchup=True)
            await rig.serve("poison", task("a"), schedule=schedule)
            found = await rig.until(problems)
            assert (found.file, found.problems[0]["dag_id"]) == ("poison.py", "poison")
            await others_go_on(rig)

    asyncio.run(scenario())


def test_a_damaged_dag_version_does_not_keep_the_scheduler_from_starting(database):
    async def scenario():
        async with rigged(database) as rig:
            await rig.serve("damaged", task("a", pool="missing"))
            await rig.call(TriggerRun("damaged"))
        with database.write() as connection:
            connection.execute(dag_versions.update().values(spec="{"))
        async with rigged(database) as rig:
            assert (await rig.ended("damaged")).state == "failed"
            await others_go_on(rig)

    asyncio.run(scenario())


@pytest.mark.parametrize("store_settings", ["postgresql"], indirect=True)
def test_a_message_that_the_store_rejects_is_refused_and_not_taken_for_an_outage(database):
    async def scenario():
        async with rigged(database) as rig:
            with pytest.raises(Invalid, match="index row"):
                await rig.serve("wordy", task("a"), tags=(secrets.token_hex(4000),))
            await others_go_on(rig)

    asyncio.run(scenario())


def test_a_batched_row_that_the_store_rejects_is_traced_to_its_message(database):
    async def scenario():
        async with rigged(database) as rig:
            await rig.serve("waiting", task("a", pool="missing"))
            key = InstanceKey("waiting", await rig.call(TriggerRun("waiting")), "a")
            with pytest.raises(Invalid, match="could not apply this AppendLog"):
                await rig.call(AppendLog.of(key, 2**63, b"line\n"))
            await others_go_on(rig)

    asyncio.run(scenario())
