"""Reads the SDK's reports of how a task ended."""

from datetime import datetime, timedelta

import msgspec

from turbofan.core.outcomes import (
    AwaitsInput,
    Deferred,
    Failed,
    Outcome,
    Rescheduled,
    Skipped,
    Succeeded,
)
from turbofan.core.spec import TriggerSpec
from turbofan.errors import Invalid
from turbofan.protocol import control
from turbofan.protocol.fields import refuse_unknown
from turbofan.worker.process.sdk_server import Body

_COMMON = ("state", "end_date", "rendered_map_index", "cause")
FIELDS = {
    "SucceedTask": (*_COMMON, "task_outlets", "outlet_events", control.RESULT_FIELD),
    "TaskState": _COMMON,
    "RetryTask": (*_COMMON, "retry_delay_seconds", "retry_reason"),
    "RescheduleTask": (*_COMMON, "reschedule_date"),
    "DeferTask": (
        *_COMMON,
        "classpath",
        "trigger_kwargs",
        "trigger_timeout",
        "queue",
        "next_method",
        "next_kwargs",
    ),
    "AwaitInputTask": (*_COMMON, "timeout", "next_method", "next_kwargs"),
}


def outcome_of(body: Body) -> Outcome:
    refuse_unknown(body, FIELDS[body["type"]])
    try:
        return _read(body)
    except (KeyError, msgspec.ValidationError) as error:
        raise Invalid(f"Malformed {body.get('type')}: {error}") from None


def _cause(body: Body) -> str:
    """The exception, from `bridge.patches.causes`, and what a retry policy made of it."""
    return "; ".join(filter(None, (body.get("cause"), body.get("retry_reason")))) or Failed().cause


def _read(body: Body) -> Outcome:
    match body.get("type"):
        case "SucceedTask":
            return Succeeded(body.get("task_outlets") or [], body.get("outlet_events") or [])
        case "TaskState":
            return Skipped() if body["state"] == "skipped" else Failed(cause=_cause(body))
        case "RetryTask":
            delay_s = body.get("retry_delay_seconds")
            return Failed(retry=True, retry_delay_s=delay_s, cause=_cause(body))
        case "RescheduleTask":
            return Rescheduled(msgspec.convert(body["reschedule_date"], datetime))
        case "DeferTask":
            return Deferred(
                TriggerSpec(
                    classpath=body["classpath"],
                    kwargs=body.get("trigger_kwargs") or {},
                    next_method=body["next_method"],
                    next_kwargs=body.get("next_kwargs"),
                    timeout_s=_seconds(body.get("trigger_timeout")),
                )
            )
        case _:
            timeout_s = _seconds(body.get("timeout"))
            return AwaitsInput(body["next_method"], body.get("next_kwargs"), timeout_s)


def _seconds(given: object) -> float | None:
    timeout = msgspec.convert(given, timedelta | None)
    return None if timeout is None else float(timeout.total_seconds())
