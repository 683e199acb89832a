"""One request for each commit: checkpoints, progress, failed items and lanes. Turbofan only."""

import time
from collections import deque
from collections.abc import Sequence

import msgspec
from airflow.sdk.execution_time import task_runner

from turbofan.protocol import streams as protocol
from turbofan.protocol.streams import FailureReport, Progress, ReportStream, StreamReply
from turbofan.stream.run.lanes import Lanes
from turbofan.stream.storage.blocks import State
from turbofan.stream.storage.ledger import Changes, Ledger

RATE_WINDOW_S = 5
FAILURES_PER_REPORT = 1000
CHECKPOINTS_PER_REPORT = 16
IDLE_REPORT_S = 0.5
"""How often a stream in which nothing changes asks for lanes."""


def count_shards() -> int:
    return _send(ReportStream()).shards


class Reports:
    def __init__(self, ledger: Ledger, lanes: Lanes, concurrency: int) -> None:
        self._ledger = ledger
        self._lanes = lanes
        self._concurrency = concurrency
        self._borrows_lanes = concurrency > 1
        self._is_first = True
        self._sent, self._sent_at = ReportStream(), 0.0
        self._last: Progress | None = None
        self._ended = 0
        self._history = deque([(time.monotonic(), 0)])
        self._rate = 0.0

    def add_failures(self, failures: Sequence[FailureReport]) -> None:
        for start in range(0, len(failures), FAILURES_PER_REPORT):
            self._send(ReportStream(failures=tuple(failures[start : start + FAILURES_PER_REPORT])))

    def send(self, ended: int, changes: Changes, is_last: bool) -> None:
        records = list(changes.checkpoints.items())
        while len(records) > CHECKPOINTS_PER_REPORT:
            self._send(ReportStream(dict(records[:CHECKPOINTS_PER_REPORT])))
            del records[:CHECKPOINTS_PER_REPORT]
        self.add_failures(changes.failures[FAILURES_PER_REPORT:])
        if ended:
            self._measure_rate(ended)
        progress = self._progress(0 if is_last else len(self._lanes.running()))
        report = ReportStream(
            checkpoints=dict(records),
            progress=None if progress == self._last else progress,
            failures=tuple(changes.failures[:FAILURES_PER_REPORT]),
            recovered=tuple(changes.recovered),
            lanes=protocol.Lanes(*self._lanes.demand()) if self._borrows_lanes else None,
        )
        self._last = progress
        is_due = report != self._sent or time.monotonic() - self._sent_at >= IDLE_REPORT_S
        if report != ReportStream() and is_due:
            self._sent, self._sent_at = ReportStream(lanes=report.lanes), time.monotonic()
            reply = self._send(report)
            if report.lanes:
                self._borrows_lanes = reply.lanes is not None
                self._lanes.allow(reply.lanes or self._concurrency)

    def announce_input(self, digest: str) -> bool:
        """Make the shards that read another input run again. False if they cannot agree."""
        report = ReportStream(progress=self._progress(0), input_digest=digest)
        return not self._send(report).input_is_unstable

    def settle(self) -> Sequence[Progress]:
        """Say that no retry will follow. Returns the progress of all shards that have said so."""
        return self._send(ReportStream(progress=self._progress(0), settled=True)).settled

    def _send(self, report: ReportStream) -> StreamReply:
        # The list of failed items is made anew, since the input may have changed.
        is_first, self._is_first = self._is_first, False
        return _send(msgspec.structs.replace(report, replace_failures=is_first))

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
