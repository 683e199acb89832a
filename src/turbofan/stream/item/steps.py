"""An item's whole life, and what its result or error means for it."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

import structlog
from airflow.sdk.definitions.retry_policy import RetryAction
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTerminated,
)
from structlog.contextvars import bind_contextvars

from turbofan.bridge.values.decoding import decode
from turbofan.stream.inputs.sources import KwargsList
from turbofan.stream.item.as_operator import Operators
from turbofan.stream.item.context import RETURN_KEY
from turbofan.stream.item.functions import Function
from turbofan.stream.item.item import CURRENT, Ending, Item, Steps
from turbofan.stream.item.output import flush_lines
from turbofan.stream.storage.blocks import State
from turbofan.stream.storage.entries import Failure, encode_success

_NEVER_RETRIED = (AirflowFailException, AirflowSensorTimeout, AirflowTaskTerminated)

log = structlog.get_logger(logger_name="task")


class ItemSteps:
    def __init__(self, operators: Operators) -> None:
        self.function = Function.of(operators)
        self.retry_delay: timedelta | None = None
        """The longest that a retry policy has asked for."""
        self._operators = operators
        self._task = task = operators.task
        self._ti = operators.context["ti"]
        self._is_strict = isinstance(task.source, KwargsList) and task.source.strict

    def run(self, item: Item) -> Steps:
        """Gives the item's `Ending`. It must be driven in the item's own context variables."""
        CURRENT.set(item)
        bind_contextvars(item=item.index)
        function = self.function
        try:
            if item.error:
                raise item.error
            if self._is_strict:
                self._task.recipe.check_not_fixed(item.arguments)
            if function and function.can_run(item):
                result = function.call(item)
                if function.is_async:
                    result = yield result
            else:
                result = yield from self._operators.run(item)
            return self._succeed(item, result)
        except GeneratorExit:
            raise
        except AirflowSkipException:
            return State.SKIPPED, None, ()
        except BaseException as error:
            return None if item.given_up_at else self.fail(item, error)
        finally:
            if item.unfinished_lines:
                flush_lines(item)
            item.release()

    def fail(self, item: Item, error: BaseException) -> Ending:
        with suppress(UnicodeEncodeError):  # on stock Airflow; see `patches.log_text`
            log.error("Item failed", item=item.index, exc_info=error)
        is_final = isinstance(error, _NEVER_RETRIED) or self._policy_forbids_retry(item, error)
        entry = Failure.of(item.arguments, error, self._ti.try_number).encode()
        return State.FAILED_FOR_GOOD if is_final else State.FAILED, entry, ()

    def _succeed(self, item: Item, result: Any) -> Ending:
        xcoms = dict(item.xcoms) if item.xcoms else None
        pushed = xcoms.pop(RETURN_KEY, None) if xcoms else None
        keys = tuple(xcoms) if xcoms else ()
        if not self._task.do_xcom_push:
            return State.SUCCEEDED, encode_success(None, xcoms) if xcoms else None, keys
        if result is None and pushed is not None:
            result = decode(pushed)
        if self._task.recipe.multiple_outputs and result is not None:
            if not isinstance(result, Mapping) or not all(isinstance(k, str) for k in result):
                raise TypeError(
                    "With multiple_outputs an item must return a dict with string keys, not "
                    f"this {type(result).__name__}."
                )
            keys += tuple(result)
        return State.SUCCEEDED, encode_success(result, xcoms), keys

    def _policy_forbids_retry(self, item: Item, error: BaseException) -> bool:
        policy = self._task.item_retry_policy
        if policy is None:
            return False
        context = item.contexts[0] if item.contexts else self._operators.context
        try:
            decision = policy.evaluate(
                exception=error,
                try_number=self._ti.try_number,
                max_tries=self._ti.max_tries,
                context=context,
            )
        except Exception:
            log.exception("The retry policy failed, so the task's own settings apply")
            return False
        if decision.action == RetryAction.RETRY and decision.retry_delay is not None:
            self.retry_delay = max(self.retry_delay or timedelta(0), decision.retry_delay)
        return bool(decision.action == RetryAction.FAIL)
