"""An item as an operator: built, rendered, executed and resumed as a mapped task's would be."""

from __future__ import annotations

import asyncio
import copy
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import structlog
from airflow.sdk import BaseOperator
from airflow.sdk.bases.decorator import DecoratedOperator
from airflow.sdk.bases.operator import BaseAsyncOperator, ExecutorSafeguard
from airflow.sdk.definitions.param import process_params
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
from turbofan.stream.arguments import Resolver
from turbofan.stream.copies import fresh
from turbofan.stream.inputs.sources import Inputs
from turbofan.stream.item.children import own_socket
from turbofan.stream.item.context import item_context
from turbofan.stream.item.item import Item, Steps
from turbofan.stream.item.templates import Templates
from turbofan.stream.item.triggers import ItemDeferral, Resumption, Triggers
from turbofan.stream.storage.digests import describe, digest
from turbofan.stream.storage.generators import listing_yields

if TYPE_CHECKING:
    from turbofan.stream.declare.operator import StreamOperator

log = structlog.get_logger(logger_name="task")


class Operators:
    def __init__(
        self, task: StreamOperator, context: Any, inputs: Inputs, digest_version: int
    ) -> None:
        self.task = task
        self.context = context
        self.inputs = inputs
        self._recipe = recipe = task.recipe
        self.templates = Templates(task, recipe.operator_class)
        self._triggers = Triggers()

        resolve, fields = Resolver(context), recipe.operator_class.template_fields
        self.fixed = {
            name: resolve(value) if name in fields else value
            for name, value in recipe.arguments.items()
        }
        outputs = (task.do_xcom_push, recipe.multiple_outputs)
        # Airflow merges defaults into the arguments in no fixed order.
        named = dict(sorted(self.fixed.items())) if digest_version > 1 else self.fixed
        self.fixed_digest = digest(describe([named, context["params"], outputs], digest_version))
        if function := recipe.function or self.fixed.get("python_callable"):
            self.fixed["python_callable"] = listing_yields(function)
        self._settings = recipe.settings | {
            "task_id": task.task_id,
            "dag": task.dag,
            "task_group": task.task_group,
            "params": task.params,
            "execution_timeout": task.item_timeout,
            sdk.FROM_MAPPED_ARGUMENT: True,
        }

    def run(self, item: Item) -> Steps:
        """Gives the item's result."""
        resumption: Resumption | None = None
        first_poke_at, pokes = datetime.now(UTC), 0
        while True:
            operator, context = self._prepare(item)
            if pokes:
                context["task_reschedule_count"] = pokes
                context["ti"].first_poke_at = first_poke_at
            try:
                return (yield from self._execute(operator, context, resumption))
            except TaskDeferred as deferred:
                deferral = ItemDeferral.of(deferred)
            except AirflowRescheduleException as reschedule:
                item.release()
                item.deadline = item.xcoms = resumption = None
                pokes += 1
                yield asyncio.sleep(reschedule.reschedule_date.timestamp() - time.time())
                continue
            except TaskAwaitingInput:
                raise AirflowFailException(
                    "An item of a stream cannot wait for a person's answer. Use expand()."
                ) from None
            resumption = yield self._triggers.wait_for(deferral, item, context["ti"])
            if resumption is None:
                return None

    def build(self, item: Item) -> tuple[BaseOperator, set[int]]:
        """The item's operator, and the ids of the values that must not be rendered."""
        own = fresh(item.arguments)
        verbatim = {
            id(value)
            for name, value in own.items()
            if name in self.inputs.verbatim or not self.templates.may_change(value)
        }
        arguments = self._settings | fresh(self.fixed)
        if self._recipe.decorator:
            arguments["op_kwargs"] |= own
        else:
            if "params" in own:
                own["params"], extra = copy.deepcopy(self.task.params), own["params"]
                own["params"].update(extra)
            arguments |= own
        operator = self._recipe.operator_class(**arguments)
        operator.upstream_task_ids = self.task.upstream_task_ids
        operator.downstream_task_ids = self.task.downstream_task_ids
        vars(operator)["_verbatim_values"] = own  # a freed value's id could become a template's
        return operator, verbatim

    def _prepare(self, item: Item) -> tuple[BaseOperator, Any]:
        """Like Airflow, build the operator anew each time the item goes on after a wait."""
        item.release()
        context: Any = item_context(self.context, item, self.fixed_digest)
        item.contexts = [context]
        operator, verbatim = self.build(item)
        context["task"] = operator
        if "params" in item.arguments:
            conf = context["dag_run"].conf
            context["params"] = process_params(
                self.task.dag, operator, conf, suppress_exception=False
            )
        self.templates.render(operator, context, verbatim)
        item.operator = operator
        if item.given_up_at is not None:
            raise AirflowTaskTimeout("The item was ended before its operator ran.")
        if item.deadline is None and operator.execution_timeout:
            item.deadline = time.monotonic() + operator.execution_timeout.total_seconds()
        return operator, context

    def _execute(self, operator: Any, context: Any, resumption: Resumption | None) -> Steps:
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
