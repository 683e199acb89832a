"""What follows each commit: its checkpoints go out, and each step hears what it may start.

On Turbofan that is one request, which also carries the progress and the failed items. Stock
Airflow has nobody to ask, so there the process keeps the paces of its steps itself.
"""

import time
from collections import Counter, deque
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec
import structlog
from airflow.sdk.execution_time import task_runner

from turbofan.core.demands import Allowance, Demand, pace_step, resume_back_off
from turbofan.core.pace import Pace, rate_text
from turbofan.protocol.streams import (
    FailureReport,
    Progress,
    ReportStream,
    StepProgress,
    StreamReply,
)
from turbofan.stream.run.dispatcher import ItemDispatcher
from turbofan.stream.run.queues import StepQueue
from turbofan.stream.storage.blocks import UNKNOWN_TOTAL, State, StepState
from turbofan.stream.storage.ledger import Ledger, LedgerChanges

RATE_WINDOW_S = 5
FAILURES_PER_REPORT = 1000
CHECKPOINTS_PER_REPORT = 16
IDLE_REPORT_S = 0.5
"""How often a stream in which nothing changes asks what its pools allow."""

log = structlog.get_logger(logger_name="task")


def count_shards() -> int:
    return _send(ReportStream()).shards


class LocalReports:
    def __init__(self, ledger: Ledger, dispatcher: ItemDispatcher) -> None:
        self._ledger = ledger
        self._dispatcher = dispatcher
        self._paces: dict[str, Pace] = {}
        self._logged: dict[str, float] = {}

    def add_failures(self, failures: Sequence[FailureReport]) -> None:
        """Stock Airflow has no list of them."""

    def send(self, ended: int, changes: LedgerChanges, is_last: bool) -> None:
        self._ledger.checkpoints.write(changes.checkpoints)
        allowances = []
        for demand in self._demands():
            if demand.step not in self._paces:
                resume_back_off(self._paces.setdefault(demand.step, Pace()), demand)
            allowances.append(pace_step([self._paces[demand.step]], "", demand, None, time.time()))
        self._allow(allowances)

    def _demands(self) -> list[Demand]:
        return self._dispatcher.demands(has_input=self._ledger.share.total != UNKNOWN_TOTAL)

    def _allow(self, allowances: Sequence[Allowance]) -> None:
        self._dispatcher.allow(allowances)
        for queue, allowance in zip(self._dispatcher.queues, allowances, strict=True):
            back_off, logged = allowance.back_off, self._logged.get(queue.name, 0)
            if back_off and allowance.paused_for_s and time.time() > logged:
                self._logged[queue.name] = back_off.until
                log.warning(
                    f"A server has refused calls. Pausing for {allowance.paused_for_s:.1f} s, and "
                    f"going on at {rate_text(back_off.rate)}",
                    **({"step": queue.name} if queue.name else {}),
                )


class Reports(LocalReports):
    def __init__(self, ledger: Ledger, dispatcher: ItemDispatcher) -> None:
        super().__init__(ledger, dispatcher)
        self._is_first = True
        self._asked: list[Demand] = []
        self._asked_at = self._changed_at = 0.0
        self._last: Progress | None = None
        self._head: str | None = None
        self._ended = 0
        self._history = deque([(time.monotonic(), 0)])
        self._rate = 0.0

    def add_failures(self, failures: Sequence[FailureReport]) -> None:
        for start in range(0, len(failures), FAILURES_PER_REPORT):
            self._send(ReportStream(failures=tuple(failures[start : start + FAILURES_PER_REPORT])))

    def send(self, ended: int, changes: LedgerChanges, is_last: bool) -> None:
        records = list(changes.checkpoints.items())
        while len(records) > CHECKPOINTS_PER_REPORT:
            self._send(ReportStream(dict(records[:CHECKPOINTS_PER_REPORT])))
            del records[:CHECKPOINTS_PER_REPORT]
        self.add_failures(changes.failures[FAILURES_PER_REPORT:])
        if ended:
            self._measure_rate(ended)
        progress, head = self._progress(is_last), self._ledger.head()
        encoded = head.encode() if head else None
        report = ReportStream(
            checkpoints=dict(records),
            progress=None if progress == self._last else progress,
            failures=tuple(changes.failures[:FAILURES_PER_REPORT]),
            recovered=tuple(changes.recovered),
            head=None if encoded == self._head else encoded,
        )
        self._last, self._head = progress, encoded
        demands = self._demands()
        if self._is_due(demands) or report != ReportStream():
            self._asked_at = time.monotonic()
            reply = self._send(msgspec.structs.replace(report, demands=tuple(demands)))
            self._allow(reply.allowances)

    def announce_input(self, digest: str) -> bool:
        """Make the shards that read another input run again. False if they cannot agree."""
        report = ReportStream(progress=self._progress(True), input_digest=digest)
        return not self._send(report).input_is_unstable

    def settle(self) -> Sequence[Progress]:
        """Say that no retry will follow. Returns the progress of all shards that have said so."""
        return self._send(ReportStream(progress=self._progress(True), settled=True)).settled

    def _is_due(self, demands: list[Demand]) -> bool:
        now, queues = time.monotonic(), self._dispatcher.queues
        if demands != self._asked:
            self._asked, self._changed_at = demands, now
            return True
        if any(d.accepted or d.refusal or (d.turns_wanted and not d.turns_held) for d in demands):
            return True
        # Slots that one step gives up are another's only after the reply to that report.
        if now - self._changed_at < IDLE_REPORT_S and any(queue.is_starved for queue in queues):
            return True
        is_limited = any(queue.is_counted or queue.turns.are_needed for queue in queues)
        return is_limited and now - self._asked_at >= IDLE_REPORT_S

    def _send(self, report: ReportStream) -> StreamReply:
        # The list of failed items is made anew, since the input may have changed.
        is_first, self._is_first = self._is_first, False
        return _send(msgspec.structs.replace(report, replace_failures=is_first))

    def _progress(self, is_idle: bool) -> Progress:
        ledger, share, queues = self._ledger, self._ledger.share, self._dispatcher.queues
        counts = ledger.step_counts or [Counter()]
        steps = tuple(_of_step(*step, is_idle) for step in zip(queues, counts, strict=True))
        return Progress(
            ledger.total,
            ledger.counts[State.SUCCEEDED],
            ledger.failed,
            ledger.skipped,
            sum(step.running for step in steps),
            self._rate,
            steps,
            share.shards,
            None if share.total == UNKNOWN_TOTAL else share.total,
        )

    def _measure_rate(self, ended: int) -> None:
        now, history = time.monotonic(), self._history
        self._ended += ended
        history.append((now, self._ended))
        # Slow items end seldom, so a few commits are kept however old they are.
        while len(history) > 8 and now - history[1][0] > RATE_WINDOW_S:
            history.popleft()
        since, ended_then = history[0]
        self._rate = (self._ended - ended_then) / (now - since)


def _of_step(queue: StepQueue, counts: Counter[int], is_idle: bool) -> StepProgress:
    back_off = queue.turns.back_off
    is_paused = back_off is not None and queue.turns.paused_until > time.monotonic()
    return StepProgress(
        queue.name,
        succeeded=counts[StepState.SUCCEEDED],
        failed=counts[StepState.FAILED] + counts[StepState.UP_FOR_RETRY],
        skipped=counts[StepState.SKIPPED],
        upstream_failed=counts[StepState.UPSTREAM_FAILED],
        running=0 if is_idle else queue.running,
        queued=0 if is_idle else len(queue.ready),
        slowed_to=back_off.rate if back_off else None,
        paused_until=datetime.fromtimestamp(back_off.until, UTC)
        if back_off and is_paused
        else None,
    )


def _send(report: ReportStream) -> StreamReply:
    reply = task_runner.SUPERVISOR_COMMS.send(msgspec.to_builtins(report))
    return msgspec.convert(reply, StreamReply)
