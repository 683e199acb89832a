"""The two jobs that a deadline has for a process: finding its time, and calling back."""

import asyncio
import pkgutil
from datetime import timedelta
from typing import Any, NoReturn

import msgspec
from airflow.sdk import DAG, Variable, timezone
from airflow.sdk.definitions.callback import AsyncCallback

from turbofan.bridge import sdk
from turbofan.bridge.parse.describe import deadlines, remedies
from turbofan.bridge.patches.callback_failures import report
from turbofan.bridge.process.comms import COMMS
from turbofan.bridge.task import run_model
from turbofan.bridge.task.instance import log
from turbofan.errors import Invalid, NotFound
from turbofan.protocol import control
from turbofan.protocol.callbacks import DEADLINE_MISSED, DeadlineFacts
from turbofan.protocol.secrets import SECRETS_FIELD


def do(dag: DAG, job: control.Job) -> None:
    assert job.hooks
    COMMS.mask(job.grant.context.get(SECRETS_FIELD, ()))
    facts = msgspec.convert(job.hooks.facts["deadline"], DeadlineFacts)
    is_missed = job.hooks.state == DEADLINE_MISSED
    name = f"{'callback' if is_missed else 'time'} of deadline {facts.name or facts.position + 1}"
    try:
        alert = _find(dag, facts)
        if is_missed:
            log.warning(f"The run has missed a deadline:\n{job.hooks.cause}")
            deadline = {"id": facts.id, "deadline_time": facts.deadline_time, "name": facts.name}
            context = {
                "dag_run": run_model.document(dag, job),
                "deadline": deadline | {"why": job.hooks.cause},
            }
            _call(alert.callback, context)
        else:
            COMMS.send({"type": "SetDeadline", "id": facts.id, **_evaluate(alert, job)})
    except Exception as error:
        log.exception(f"The {name} failed")
        report("callback", name, error)


def _find(dag: DAG, facts: DeadlineFacts) -> Any:
    """The file may have changed since the run was made, so a name counts for more than a place."""
    alerts = deadlines.alerts_of(dag)
    at_place = alerts[facts.position : facts.position + 1]
    candidates = [alert for alert in (*at_place, *alerts) if alert.name == facts.name] or at_place
    if not candidates:
        raise NotFound(f"DAG {dag.dag_id!r} no longer has this deadline alert.")
    return candidates[0]


def _call(callback: Any, context: dict[str, Any]) -> None:
    """The callback may be a notifier's class, whose instance is then called or awaited."""
    function = pkgutil.resolve_name(callback.path)
    given = {"context": context} if sdk.accepts_context(function) else {}
    result = function(**callback.kwargs, **given)
    if isinstance(callback, AsyncCallback):
        asyncio.run(_await(result))
    elif callable(result):
        result(context)


async def _await(result: Any) -> None:
    await result


class _NoSession:
    def __getattr__(self, name: str) -> NoReturn:
        raise Invalid(f"The deadline's reference uses session.{name}. {remedies.DATABASE}")


def _evaluate(alert: Any, job: control.Job) -> dict[str, Any]:
    answer: dict[str, Any] = {}
    if not isinstance(alert.interval, timedelta):
        value = Variable.get(alert.interval.key)
        try:
            answer["interval_s"] = timedelta(seconds=int(value)).total_seconds()
        except (TypeError, ValueError, OverflowError):
            raise Invalid(
                f"The Variable {alert.interval.key!r} must hold a whole number of seconds."
            ) from None
    if deadlines.is_custom(reference := alert.reference):
        known = {"dag_id": job.key.dag_id, "run_id": job.key.run_id}
        wanted = {name: known[name] for name in getattr(reference, "required_kwargs", ())}
        start = sdk.evaluate_reference(reference, session=_NoSession(), **wanted)
        if start is None:
            return {"is_void": True}
        answer["starts_at"] = timezone.convert_to_utc(start).isoformat()
    return answer
