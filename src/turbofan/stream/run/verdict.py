"""How a try ends once its items have, and what it publishes."""

from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

import structlog
from airflow.sdk.definitions.retry_policy import RetryDecision, RetryPolicy
from airflow.sdk.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSkipException,
)
from msgspec.structs import replace

from turbofan.bridge import sdk
from turbofan.protocol.streams import Progress
from turbofan.stream.item.item import RETURN_KEY
from turbofan.stream.plan.pipeline import Pipeline
from turbofan.stream.plan.plan import StreamPlan
from turbofan.stream.run.reports import Reports
from turbofan.stream.storage.blocks import State
from turbofan.stream.storage.ledger import MAX_XCOM_KEYS, Ledger
from turbofan.stream.storage.results import StreamResults, StreamXComs

FAILED_ITEMS_KEY = "failed_items"
FAILURES_NAMED = 3

log = structlog.get_logger(logger_name="task")


class ItemsFailed(AirflowException):
    """Some items failed, and the next try runs them again."""

    retry_delay: timedelta | None = None


class RetryAsItemsAsk(RetryPolicy):
    """The task's retry policy has judged each item's error, so it is not asked about their sum."""

    def __init__(self, policy: RetryPolicy | None) -> None:
        self._policy = policy

    def evaluate(
        self, exception: BaseException, try_number: int, max_tries: int, context: Any = None
    ) -> RetryDecision:
        if isinstance(exception, ItemsFailed):
            return RetryDecision.retry(exception.retry_delay)
        if self._policy is None:
            return RetryDecision.default()
        return self._policy.evaluate(exception, try_number, max_tries, context)


def conclude(
    plan: StreamPlan,
    ti: Any,
    ledger: Ledger,
    reports: Reports | None,
    retry_delay: timedelta | None,
    input_digest: str | None,
) -> StreamResults | None:
    """Return the task's value, or raise what ends the try otherwise."""
    if not ledger.is_complete:
        raise AirflowRescheduleException(datetime.now(UTC))  # to be rid of a stuck thread
    task = plan.task
    manifest = replace(
        ledger.manifest(), multiple_outputs=plan.body.multiple_outputs, input_digest=input_digest
    )
    results = StreamResults([manifest])
    own = Progress(ledger.total, ledger.counts[State.SUCCEEDED], ledger.failed)

    if ledger.counts[State.FAILED] and sdk.run_context(ti).should_retry:
        retry = ItemsFailed(_name_failures(results, own))
        retry.retry_delay = retry_delay
        raise retry

    # Each shard judges the whole stream by those that have settled. The last one sees them all.
    shards = reports.settle() if reports and ledger.share.shards > 1 else [own]
    failed = sum(shard.failed for shard in shards)
    tolerated = plan.options.max_failed_items
    is_whole = len(shards) == ledger.share.shards
    is_empty = not ledger.share.total or (ledger.share.shards == 1 and not ledger.total)
    if is_empty or (is_whole and not failed and not any(s.succeeded for s in shards)):
        if not reports:
            ledger.forget()
        raise AirflowSkipException("No items." if is_empty else "Every item was skipped.")

    _publish_xcoms(plan, ti, ledger, results)
    if own.failed and failed > tolerated:
        if task.do_xcom_push:
            ti.xcom_push(RETURN_KEY, results)  # for a task that runs whatever became of this one
        message = _name_failures(results, own)
        if tolerated:
            message += f"\nThe stream has {failed:,} failed items, and tolerates {tolerated:,}."
        raise (ItemsFailed if ledger.counts[State.FAILED] else AirflowFailException)(message)
    if own.failed:
        log.warning(f"Within max_failed_items={tolerated}, {_name_failures(results, own)}")
    if not reports:
        # Turbofan does this together with the success. Stock Airflow keeps task state across
        # a clear, after which the stream would find nothing to do.
        ledger.forget()
    return results if task.do_xcom_push else None


def _publish_xcoms(plan: StreamPlan, ti: Any, ledger: Ledger, results: StreamResults) -> None:
    declared = plan.body.outputs if isinstance(plan.body, Pipeline) else {}
    keys = [key for key in {**declared, **ledger.xcom_keys} if key != RETURN_KEY]
    if len(keys) > MAX_XCOM_KEYS:
        log.warning(
            f"Of the XCom keys of the items, other tasks can read the first {MAX_XCOM_KEYS}"
        )
    for key in keys[:MAX_XCOM_KEYS]:
        ti.xcom_push(key, StreamXComs(results.manifests, key))
    if plan.options.max_failed_items and FAILED_ITEMS_KEY not in keys:
        ti.xcom_push(FAILED_ITEMS_KEY, results.failed_items)


def _name_failures(results: StreamResults, own: Progress) -> str:
    lines = [f"{own.failed:,} of {own.total or 0:,} items failed:"]
    for item in islice(results.failed_items, FAILURES_NAMED):
        lines.append(f"  item {item.index} {item.input!s:.100}: {item.error:.300}")
    if own.failed > FAILURES_NAMED:
        lines.append(f"  and {own.failed - FAILURES_NAMED:,} more")
    return "\n".join(lines)
