"""Progress and failed items for people to watch, and lanes from the pool. Turbofan only."""

import time
from collections import deque
from collections.abc import Sequence

import msgspec
from airflow.sdk.execution_time import task_runner

from turbofan.protocol import streams as protocol
from turbofan.protocol.streams import FailureReport, Progress, ReportStream, StreamReply
from turbofan.stream.blocks import State
from turbofan.stream.lanes import Lanes
from turbofan.stream.ledger import Changes, Ledger

RATE_WINDOW_S = 5
FAILURES_PER_REPORT = 1000


def begin() -> int:
    """Returns the number of shards.

    The list of failed items is made anew, since a process may have died before a report.
    """
    return _send(ReportStream(replace_failures=True)).shards


class Reports:
    def __init__(self, ledger: Ledger, lanes: Lanes, concurrency: int) -> None:
        self._ledger = ledger
        self._lanes = lanes
        self._concurrency = concurrency
        self._borrows_lanes = concurrency > 1
        self._last: Progress | None = None
        self._ended = 0
        self._history = deque([(time.monotonic(), 0)])
        self._rate = 0.0

    def add_failures(self, failures: Sequence[FailureReport]) -> None:
        for start in range(0, len(failures), FAILURES_PER_REPORT):
            _send(ReportStream(failures=tuple(failures[start : start + FAILURES_PER_REPORT])))

    def after_commit(self, ended: int, changes: Changes) -> None:
        self.add_failures(changes.failures[FAILURES_PER_REPORT:])
        if ended:
            self._measure_rate(ended)
        progress = self._progress(len(self._lanes.running()))
        report = ReportStream(
            progress=None if progress == self._last else progress,
            failures=tuple(changes.failures[:FAILURES_PER_REPORT]),
            recovered=tuple(changes.recovered),
            lanes=protocol.Lanes(*self._lanes.demand()) if self._borrows_lanes else None,
        )
        self._last = progress
        if report != ReportStream():
            reply = _send(report)
            if report.lanes:
                self._borrows_lanes = reply.lanes is not None
                self._lanes.allow(reply.lanes or self._concurrency)

    def settle(self) -> Sequence[Progress]:
        """Say that no retry will follow. Returns the progress of all shards that have said so."""
        return _send(ReportStream(progress=self._progress(0), settled=True)).settled

    def _progress(self, running: int) -> Progress:
        ledger = self._ledger
        succeeded, skipped = ledger.counts[State.SUCCEEDED], ledger.counts[State.SKIPPED]
        total = len(ledger.share.indexes)
        return Progress(total, succeeded, ledger.failed, skipped, running, self._rate)

    def _measure_rate(self, ended: int) -> None:
        now, history = time.monotonic(), self._history
        self._ended += ended
        history.append((now, self._ended))
        # Slow items end seldom, so a few commits are kept however old they are.
        while len(history) > 8 and now - history[1][0] > RATE_WINDOW_S:
            history.popleft()
        since, ended_then = history[0]
        self._rate = (self._ended - ended_then) / (now - since)


def _send(report: ReportStream) -> StreamReply:
    reply = task_runner.SUPERVISOR_COMMS.send(msgspec.to_builtins(report))
    return msgspec.convert(reply, StreamReply)
