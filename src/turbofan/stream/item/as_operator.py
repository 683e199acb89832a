"""A call as an operator: built, rendered, executed and resumed as a mapped task's would be."""

from __future__ import annotations

import asyncio
import time
from datetime import UTC, datetime
from typing import Any

import structlog
from airflow.sdk import BaseOperator
from airflow.sdk.bases.decorator import DecoratedOperator
from airflow.sdk.bases.operator import BaseAsyncOperator, ExecutorSafeguard
from airflow.sdk.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSkipException,
    AirflowTaskTimeout,
    DagRunTriggerException,
    TaskAwaitingInput,
    TaskDeferred,
)
from airflow.sdk.execution_time.callback_runner import create_executable_runner
from airflow.sdk.execution_time.comms import DeferTask

from turbofan.bridge import sdk
from turbofan.bridge.patches.runner import own_post_execute
from turbofan.bridge.sdk import import_string
from turbofan.bridge.values.decoding import decode
from turbofan.stream.item.children import own_socket
from turbofan.stream.item.context import call_context
from turbofan.stream.item.item import Routine, StepCall
from turbofan.stream.item.makers import Maker, params_of
from turbofan.stream.item.triggers import ItemDeferral, Resumption, Triggers

log = structlog.get_logger(logger_name="task")


class Operators:
    def __init__(self, maker: Maker) -> None:
        self._maker = maker
        self._triggers = Triggers()

    def run(self, call: StepCall) -> Routine:
        """Gives the call's result."""
        resumption: Resumption | None = None
        first_poke_at, pokes = datetime.now(UTC), 0
        while True:
            operator, context = self._prepare(call)
            if pokes:
                context["task_reschedule_count"] = pokes
                context["ti"].first_poke_at = first_poke_at
            try:
                return (yield from self._execute(operator, context, resumption))
            except TaskDeferred as deferred:
                deferral = ItemDeferral.of(deferred)
            except AirflowRescheduleException as reschedule:
                call.release()
                call.deadline = call.xcoms = resumption = None
                pokes += 1
                yield asyncio.sleep(reschedule.reschedule_date.timestamp() - time.time())
                continue
            except TaskAwaitingInput:
                raise AirflowFailException(
                    "An item of a stream cannot wait for a person's answer. Use expand()."
                ) from None
            resumption = yield self._triggers.wait_for(deferral, call, context["ti"])
            if resumption is None:
                return None

    def _prepare(self, call: StepCall) -> tuple[BaseOperator, Any]:
        """Like Airflow, build the operator anew each time the call goes on after a wait."""
        call.release()
        context = call_context(self._maker.scope, call)
        call.contexts = [context]
        operator, verbatim = self._maker.build(call)
        context["task"] = operator
        if "params" in call.item.arguments and not call.item.track:
            context["params"] = params_of(operator, context)
        self._maker.templates.render(operator, context, verbatim)
        call.operator = operator
        if call.given_up_at is not None:
            raise AirflowTaskTimeout("The item was ended before its operator ran.")
        if call.deadline is None and operator.execution_timeout:
            call.deadline = time.monotonic() + operator.execution_timeout.total_seconds()
        return operator, context

    def _execute(self, operator: Any, context: Any, resumption: Resumption | None) -> Routine:
        ExecutorSafeguard.tracker.set(operator)
        before, after = sdk.execute_hooks(operator)
        _run_hook(before, context)
        if type(operator).pre_execute is not BaseOperator.pre_execute:
            _run_hook(operator.pre_execute, context)

        try:
            if resumption:
                result = operator.resume_execution(resumption.method, resumption.kwargs, context)
            elif _is_async(operator):
                result = yield operator.aexecute(context)
            elif type(operator).execute is BaseOperator.execute and operator.start_trigger_args:
                raise _start_trigger(operator, context)
            else:
                with own_socket(operator):
                    result = operator.execute(context=context)
        except DagRunTriggerException as request:
            return _trigger_run(request, context)

        _run_hook(after, context, result)
        _run_hook(own_post_execute(operator, result), context)
        return result if operator.do_xcom_push else None


def _run_hook(hook: Any, context: Any, *args: Any) -> None:
    if hook is not None:
        create_executable_runner(hook, context["outlet_events"], logger=log).run(context, *args)


def _is_async(operator: BaseOperator) -> bool:
    """Whether `execute` would do nothing but run `aexecute` on an event loop of its own."""
    if not operator.is_async:
        return False
    from airflow.providers.standard.operators.python import PythonOperator

    plain = (BaseAsyncOperator, DecoratedOperator, PythonOperator, BaseOperator)
    return all(kind in plain for kind in type(operator).__mro__ if "execute" in vars(kind))


def _start_trigger(operator: Any, context: Any) -> TaskDeferred:
    """For an operator that has only `start_from_trigger`, and no `execute`."""
    start = operator.start_trigger_args
    arguments = {
        name: operator.render_template(value, context)
        if name in operator.template_fields
        else value
        for name, value in (start.trigger_kwargs or {}).items()
    }
    return TaskDeferred(
        trigger=import_string(start.trigger_cls)(**arguments),
        method_name=start.next_method,
        kwargs=start.next_kwargs,
        timeout=start.timeout,
    )


def _trigger_run(request: DagRunTriggerException, context: Any) -> None:
    """`TriggerDagRunOperator` leaves its work to the task runner."""
    message, state = sdk.handle_trigger_dag_run(request, context, context["ti"], log)
    if isinstance(message, DeferTask):
        stored: Any = message.trigger_kwargs
        arguments: Any = decode(stored)
        trigger = import_string(message.classpath)(**arguments)
        raise TaskDeferred(trigger=trigger, method_name=message.next_method)
    problem = f"Run {request.dag_run_id!r} of DAG {request.trigger_dag_id!r}"
    if state == "skipped":
        raise AirflowSkipException(f"{problem} exists already.")
    if state != "success":
        error = AirflowException if state == "up_for_retry" else AirflowFailException
        raise error(f"{problem} has failed, or existed already.")
