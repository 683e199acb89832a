"""A call's whole life, and what its result or error means for it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import Context
from datetime import timedelta
from typing import Any

import structlog
from airflow.sdk.definitions.retry_policy import RetryAction, RetryDecision
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTerminated,
)
from structlog.contextvars import bind_contextvars

from turbofan.bridge import sdk
from turbofan.bridge.values.decoding import decode
from turbofan.stream.item.as_operator import Operators
from turbofan.stream.item.context import tries_of
from turbofan.stream.item.functions import function_of
from turbofan.stream.item.item import CURRENT, RETURN_KEY, Ending, Routine, StepCall
from turbofan.stream.item.makers import Maker
from turbofan.stream.item.output import flush_lines
from turbofan.stream.item.refusals import refusal_in
from turbofan.stream.storage.blocks import SUCCEEDED, State
from turbofan.stream.storage.entries import ItemFailure, encode_success

_NEVER_RETRIED = (AirflowFailException, AirflowSensorTimeout, AirflowTaskTerminated)
_LONGEST_DELAY = timedelta(days=1)
_LOGGED_INDEX = Context().run(bind_contextvars, item=None)["item"].var
"""From this, structlog adds `item` to a line. Binding by name would look it up for each call."""

log = structlog.get_logger(logger_name="task")


class StepRunner:
    """Runs the calls of one step."""

    def __init__(
        self,
        name: str,
        maker: Maker,
        check_arguments: Callable[[Mapping[str, Any]], None] | None,
        on_refusal: Callable[[StepCall, float | None], None],
    ) -> None:
        self.name = name
        self.maker = maker
        self.function = function_of(maker)
        self.retry_delay: timedelta | None = None
        """The longest that a retry policy, or a step's own settings, have asked for."""
        self._operators = Operators(maker)
        self._check_arguments = check_arguments
        self._on_refusal = on_refusal
        self._ti = maker.scope.context["ti"]
        self._keeps_result = maker.task.do_xcom_push

    def run(self, call: StepCall) -> Routine:
        """Sets the call's `ending`. It must be driven in the call's own context variables."""
        item, function = call.item, self.function
        CURRENT.set(call)
        _LOGGED_INDEX.set(item.index)
        try:
            if item.error:
                raise item.error
            if self._check_arguments:
                self._check_arguments(item.arguments)
            if function and function.can_run(item):
                result = function.call(call)
                if function.is_async:
                    result = yield result
            else:
                result = yield from self._operators.run(call)
            call.ending = self._succeed(call, result)
        except GeneratorExit:
            raise
        except AirflowSkipException:
            call.ending = State.SKIPPED, None, ()
        except BaseException as error:
            call.ending = None if call.given_up_at else self.fail(call, error)
        finally:
            if call.unfinished_lines:
                flush_lines(call)
            call.release()

    def fail(self, call: StepCall, error: BaseException) -> Ending:
        # First of all, since other items call the server until the stream knows.
        if refused := refusal_in([error, *call.trigger_errors]):
            self._on_refusal(call, refused.pause_s)
        item, step = call.item, {"step": self.name} if self.name else {}
        with suppress(UnicodeEncodeError):  # on stock Airflow; see `patches.log_text`
            log.error("Item failed", item=item.index, **step, exc_info=error)
        try_number, max_tries = tries_of(call, self._ti)
        is_final, delay = isinstance(error, _NEVER_RETRIED), None
        if not is_final and (decision := self._ask_policy(call, error, try_number, max_tries)):
            is_final = decision.action == RetryAction.FAIL
            delay = decision.retry_delay if decision.action == RetryAction.RETRY else None
        if delay and not (refused and refused.pause_s is not None):
            self._on_refusal(call, delay.total_seconds())
        if item.track:
            is_final |= try_number > max_tries or not sdk.run_context(self._ti).should_retry
            delay = self._own_delay(try_number) if delay is None else delay
        if delay is not None and not is_final:
            self.retry_delay = max(self.retry_delay or timedelta(0), delay)
        failure = ItemFailure.of(item.arguments, error, self._ti.try_number, self.name)
        return State.FAILED_FOR_GOOD if is_final else State.FAILED, failure.encode(), ()

    def _succeed(self, call: StepCall, result: Any) -> Ending:
        xcoms = dict(call.xcoms) if call.xcoms else None
        pushed = xcoms.pop(RETURN_KEY, None) if xcoms else None
        keys = tuple(xcoms) if xcoms else ()
        if not self._keeps_result:
            return SUCCEEDED, encode_success(None, xcoms) if xcoms else None, keys
        if result is None and pushed is not None:
            result = decode(pushed)
        if self.maker.multiple_outputs and result is not None:
            if not isinstance(result, Mapping) or not all(isinstance(k, str) for k in result):
                raise TypeError(
                    "With multiple_outputs an item must return a dict with string keys, not "
                    f"this {type(result).__name__}."
                )
            keys += tuple(result)
        return SUCCEEDED, encode_success(result, xcoms), keys

    def _ask_policy(
        self, call: StepCall, error: BaseException, try_number: int, max_tries: int
    ) -> RetryDecision | None:
        if (policy := self.maker.retry_policy) is None:
            return None
        context = call.contexts[0] if call.contexts else self.maker.scope.context
        try:
            decision: RetryDecision = policy.evaluate(
                exception=error, try_number=try_number, max_tries=max_tries, context=context
            )
        except Exception:
            log.exception("The retry policy failed, so the task's own settings apply")
            return None
        return decision

    def _own_delay(self, try_number: int) -> timedelta:
        task: Any = self.maker.task
        delay: timedelta = task.retry_delay
        factor = 2.0 if task.retry_exponential_backoff is True else task.retry_exponential_backoff
        if not factor or factor == 1:
            return delay
        longest: timedelta = task.max_retry_delay or _LONGEST_DELAY
        try:
            return min(delay * float(factor ** (try_number - 1)), longest)
        except OverflowError:
            return longest
