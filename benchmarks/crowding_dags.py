"""The crowds of `crowding.py`, which puts this module beside a DAG file that calls one."""

import asyncio
import functools
import os
from datetime import UTC, datetime

from airflow.sdk import DAG, BaseOperator, BaseSensorOperator, task
from airflow.sdk.exceptions import AirflowRescheduleException
from airflow.triggers.base import BaseTrigger, StartTriggerArgs, TriggerEvent

EVERY_MINUTE = {"schedule": "* * * * *", "start_date": datetime(2020, 1, 1), "catchup": False}


@task
def work():
    pass


class SecondPoke(BaseSensorOperator):
    has_poked = False

    def __init__(self, number, **options):
        super().__init__(poke_interval=0.5, **options)

    def poke(self, context):
        had_poked, self.has_poked = self.has_poked, True
        return had_poked


class AtTheGivenTime(BaseSensorOperator):
    def poke(self, context):
        moment = datetime.fromtimestamp(context["dag_run"].conf["wake_at"], UTC)
        if datetime.now(UTC) < moment:
            raise AirflowRescheduleException(moment)
        return True


@functools.cache
def _appearance(path):
    async def watch():
        while not os.path.exists(path):
            await asyncio.sleep(0.01)

    return asyncio.ensure_future(watch())


class FileAppears(BaseTrigger):
    """All of these share one watch, so they fire at the same moment."""

    def __init__(self, path):
        super().__init__()
        self.path = path

    def serialize(self):
        return "crowding_dags.FileAppears", {"path": self.path}

    async def run(self):
        await asyncio.shield(_appearance(self.path))
        yield TriggerEvent(None)


class Deferring(BaseOperator):
    start_from_trigger = True

    def __init__(self, path, **options):
        super().__init__(**options)
        self.start_trigger_args = StartTriggerArgs(
            "crowding_dags.FileAppears", "resume", {"path": path}
        )

    def resume(self, context, event=None):
        pass


def backfill():
    with DAG("crowd", **EVERY_MINUTE):
        work() >> work()


def poke(size):
    with DAG("crowd", max_active_tasks=size):
        SecondPoke.partial(task_id="wait").expand(number=list(range(size))) >> work()


def reschedule(size, reuses):
    reuse = {"turbofan": {"reuse_process": reuses}}
    with DAG("crowd", max_active_tasks=size):
        [
            AtTheGivenTime(task_id=f"wait{n}", mode="reschedule", executor_config=reuse)
            for n in range(size)
        ] >> work()


def deferrable(path):
    with DAG("crowd", **EVERY_MINUTE):
        Deferring(path=path, task_id="wait") >> work()
