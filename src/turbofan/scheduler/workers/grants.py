"""Describing a task instance and its run in the Task SDK's terms."""

import uuid
from datetime import datetime
from typing import Any

from turbofan.core.model import UNMAPPED, Deferral, Instance, Run
from turbofan.core.outcomes import Crashed, Fired
from turbofan.core.states import RunType
from turbofan.protocol.work import Grant, InstanceKey
from turbofan.scheduler.runs.assets import consumed_events
from turbofan.scheduler.runs.depends_on_past import PastRuns
from turbofan.scheduler.sdk import questions
from turbofan.scheduler.sdk.xcom_cache import XComCache
from turbofan.scheduler.sdk.xcoms import prefetch
from turbofan.scheduler.transaction import Transaction
from turbofan.store.tasks import taskdata


def key_of(instance: Instance) -> InstanceKey:
    run = instance.run
    return InstanceKey(run.dag_id, run.run_id, instance.task_id, instance.map_index)


def fresh_after(tx: Transaction, run: Run, instance: Instance | None) -> datetime:
    times = (run.fresh_after, instance.fresh_after if instance else None)
    # A clock that was set back must not make every parse look too old.
    return min(max(filter(None, times), default=tx.now), tx.now)


def for_attempt(
    tx: Transaction, cache: XComCache, past_runs: PastRuns, attempt_id: str, instance: Instance
) -> Grant:
    grant = for_instance(tx, attempt_id, instance)
    grant.prefetched.extend(prefetch(cache, instance))
    if instance.run.spec.dialect == 2:
        # Its context has these dates as values, where dialect 3 has proxies that ask when used.
        request = {"type": "GetPrevSuccessfulDagRun", "ti_id": attempt_id}
        grant.prefetched.append((request, past_runs.last_success(tx, instance.run)))
    if instance.deferral:
        grant.context.update(
            _resumption(tx, instance, instance.deferral), start_date=instance.start_date
        )
    elif instance.try_number > 1 or instance.reschedules:
        keys = taskdata.xcom_keys_to_clear(tx.connection, *instance.key)
        grant.context["xcom_keys_to_clear"] = list(keys)
    return grant


def for_instance(tx: Transaction, attempt_id: str, instance: Instance) -> Grant:
    ti = _task_instance(attempt_id, instance.run, instance.task_id, instance)
    context = {
        "dag_run": _dag_run(tx, instance.run),
        "max_tries": instance.max_tries,
        "should_retry": instance.try_number <= instance.max_tries,
        "task_reschedule_count": instance.reschedules,
    }
    return Grant(ti, context, instance.start_date or tx.now)


def for_run(tx: Transaction, callback_id: str, run: Run, task_id: str) -> Grant:
    context = {"dag_run": _dag_run(tx, run), "max_tries": 0}
    return Grant(_task_instance(callback_id, run, task_id, None), context, tx.now)


def _task_instance(id: str, run: Run, task_id: str, instance: Instance | None) -> dict[str, Any]:
    return {
        "id": id,
        "dag_id": run.dag_id,
        "run_id": run.run_id,
        "task_id": task_id,
        "map_index": instance.map_index if instance else UNMAPPED,
        "try_number": instance.try_number if instance else 0,
        "dag_version_id": str(uuid.UUID(int=run.version.id)),
        "queue": instance.spec.queue if instance else "default",
    }


def _dag_run(tx: Transaction, run: Run) -> dict[str, Any]:
    by_assets = run.run_type is RunType.ASSET_TRIGGERED
    return {
        "dag_id": run.dag_id,
        "run_id": run.run_id,
        "logical_date": run.slot.logical_date,
        "data_interval_start": run.slot.data_interval_start,
        "data_interval_end": run.slot.data_interval_end,
        "run_after": run.slot.run_after,
        "start_date": run.start_date,
        "end_date": run.end_date,
        "clear_number": run.clear_number,
        "run_type": run.run_type.value,
        "state": run.state.value,
        "conf": run.conf,
        "triggering_user_name": run.user,
        "consumed_asset_events": consumed_events(tx.connection, run.id) if by_assets else [],
        "partition_key": None,
    }


def _resumption(tx: Transaction, instance: Instance, deferral: Deferral) -> dict[str, Any]:
    trigger = deferral.trigger
    match Fired(questions.event_for(tx, instance)) if deferral.awaits_input else deferral.result:
        case Fired(event):
            kwargs = {**(trigger.next_kwargs or {}), "event": event}
            return {"next_method": trigger.next_method, "next_kwargs": kwargs}
        case Crashed(traceback):
            kwargs = {"error": "Trigger failure", "traceback": traceback}
        case None:
            kwargs = {"error": "Trigger timeout"}
    return {"next_method": "__fail__", "next_kwargs": kwargs}
