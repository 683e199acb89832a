"""The triggers of deferred items. They run on the stream's own event loop."""

import asyncio
import time
import traceback
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import structlog
from airflow.sdk.bases.operator import TRIGGER_FAIL_REPR, TriggerFailureReason
from airflow.sdk.exceptions import AirflowException, AirflowSkipException, TaskDeferred

from turbofan.bridge.sdk import import_string
from turbofan.bridge.values.decoding import decode
from turbofan.bridge.values.encoding import encode
from turbofan.stream.item.item import StepCall

HEAD_START_S = 0.25

log = structlog.get_logger(logger_name="task")


@dataclass(frozen=True)
class ItemDeferral:
    trigger: Any
    method: str
    kwargs: dict[str, Any]
    timeout: timedelta | None

    @classmethod
    def of(cls, deferred: TaskDeferred) -> "ItemDeferral":
        """The trigger is built again from what it serialises, which is all that Airflow keeps."""
        classpath, arguments = deferred.trigger.serialize()
        kind = type(deferred.trigger)
        if classpath.rpartition(".")[2] != kind.__name__:
            kind = import_string(classpath)
        trigger = kind(**_as_if_stored(arguments))
        kwargs = _as_if_stored(deferred.kwargs or {})
        return cls(trigger, deferred.method_name, kwargs, deferred.timeout)


@dataclass(frozen=True)
class Resumption:
    method: str
    kwargs: dict[str, Any]


class Triggers:
    def __init__(self) -> None:
        self._warmed_up: asyncio.Event | None = None

    async def wait_for(self, deferral: ItemDeferral, call: StepCall, ti: Any) -> Resumption | None:
        """How the item goes on; `None` if the trigger itself ended it with success.

        The first trigger gets a head start. Hooks cache a client once they have built one, and
        if all started cold, each would build its own and fetch its own token.
        """
        if self._warmed_up is None:
            self._warmed_up = asyncio.Event()
            asyncio.get_running_loop().call_later(HEAD_START_S, self._warmed_up.set)
        elif not self._warmed_up.is_set():
            deadline, call.deadline, began = call.deadline, None, time.monotonic()
            await self._warmed_up.wait()
            call.deadline = deadline and deadline + time.monotonic() - began
        try:
            return await _run(deferral, call, ti)
        finally:
            self._warmed_up.set()


async def _run(deferral: ItemDeferral, call: StepCall, ti: Any) -> Resumption | None:
    trigger = deferral.trigger
    trigger.task_instance = ti
    trigger.trigger_id = ti.map_index
    timeout_s = None if deferral.timeout is None else deferral.timeout.total_seconds()
    try:
        async with asyncio.timeout(timeout_s) as limit:
            event = await _first_event(trigger, call)
    except asyncio.CancelledError:
        try:
            await trigger.on_kill()
        except Exception:
            log.exception("The trigger's on_kill failed")
        raise
    except Exception as error:
        if limit.expired():
            return Resumption(TRIGGER_FAIL_REPR, {"error": TriggerFailureReason.TRIGGER_TIMEOUT})
        call.trigger_errors = (error,)
        reason = f"{TriggerFailureReason.TRIGGER_FAILURE.value}: {error!r}"
        lines = traceback.format_exception(error)
        return Resumption(TRIGGER_FAIL_REPR, {"error": reason, "traceback": lines})
    finally:
        with suppress(Exception):
            await trigger.cleanup()

    state = getattr(event, "task_instance_state", None)
    if state is None:
        payload = _as_if_stored(event.payload)
        return Resumption(deferral.method, {**deferral.kwargs, "event": payload})
    for key, value in (event.xcoms or {}).items():
        ti.xcom_push(key, value)
    if state == "skipped":
        raise AirflowSkipException("The trigger skipped the item.")
    if state == "failed":
        raise AirflowException("The trigger failed the item.")
    return None


async def _first_event(trigger: Any, call: StepCall) -> Any:
    async with aclosing(trigger.run()) as events:
        async for event in events:
            # A trigger that has caught an error yields its message from inside the `except`.
            frame = getattr(events, "ag_frame", None)
            names = frame.f_locals.values() if frame else ()
            call.trigger_errors = tuple(each for each in names if isinstance(each, Exception))
            return event
    raise AirflowException(f"{type(trigger).__name__} ended without an event.")


def _as_if_stored(value: Any) -> Any:
    return decode(encode(value))
