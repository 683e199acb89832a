"""One process's part of a stream: starts the threads, and waits for them."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from airflow.sdk.exceptions import AirflowException, AirflowFailException

from turbofan.bridge.patches import stream as patches
from turbofan.bridge.patches.timeouts import set_limit
from turbofan.stream.inputs.sources import digest_of_input, wait_for_producers
from turbofan.stream.item.as_operator import Operators
from turbofan.stream.item.item import current_contexts
from turbofan.stream.item.output import lines_by_item
from turbofan.stream.item.steps import ItemSteps
from turbofan.stream.run import feeder, reports
from turbofan.stream.run.lanes import Lanes
from turbofan.stream.run.pacing import Pacer
from turbofan.stream.run.reports import Reports
from turbofan.stream.run.timeouts import Watch
from turbofan.stream.run.verdict import conclude
from turbofan.stream.storage.blocks import Share
from turbofan.stream.storage.ledger import Ledger, digest_version, header_to_resume

if TYPE_CHECKING:
    from turbofan.stream.declare.operator import StreamOperator

COMMIT_INTERVAL_S = 0.09
CANCEL_WAIT_S = 30
WAKE_S = 0.5


class StreamRun:
    """The main thread only waits, so a signal handler never finds it holding a lock."""

    def __init__(self, task: StreamOperator, context: Any) -> None:
        self._task = task
        self._context = context
        self._is_cancelled = False
        self._is_over = False
        self._input_digest: str | None = None
        self._fault: BaseException | None = None
        self._conductor: threading.Thread | None = None

    def execute(self) -> Any:
        with patches.comms_for_any_thread():
            self._assemble()
            with patches.contexts_from(current_contexts), lines_by_item():
                self._conductor = self._thread("stream", self._conduct)
                self._run_to_end(self._conductor)
            if self._fault:
                raise self._fault
            if self._is_cancelled:
                raise AirflowException(
                    f"Stream {self._task.task_id!r} was stopped. Its finished items are kept."
                )
            return conclude(
                self._task,
                self._context["ti"],
                self._ledger,
                self._reports,
                self._steps.retry_delay,
                self._input_digest,
            )

    def cancel(self) -> None:
        """Start nothing more, call `on_kill` on what runs, and commit what has ended."""
        self._is_cancelled = True
        if self._conductor:
            self._lanes.is_stopping = self._watch.is_cancelled = True
            if self._conductor.is_alive():
                self._conductor.join(CANCEL_WAIT_S)

    def _run_to_end(self, conductor: threading.Thread) -> None:
        """An item in native code can keep every thread here from running, and from timing it out.

        So the worker holds a time limit for the process, which this thread keeps moving on.
        """
        timeout = self._task.item_timeout if patches.on_turbofan() else None

        def renew_limit() -> None:
            if timeout:
                cause = "an item blocked the whole process for longer than its execution_timeout"
                set_limit(timeout.total_seconds() + WAKE_S, cause)

        renew_limit()
        conductor.start()
        while conductor.is_alive():
            conductor.join(WAKE_S)  # a signal that another thread caught wakes nobody
            renew_limit()
        if timeout:
            set_limit(None)

    def _assemble(self) -> None:
        task, ti = self._task, self._context["ti"]
        options = task.stream_options
        wait_for_producers(task.source, ti)
        self._inputs = task.source.open(self._context)
        total = self._inputs.total
        shards = reports.count_shards() if patches.on_turbofan() and ti.map_index >= 0 else 1
        share = Share(total, ti.map_index, shards) if shards > 1 else Share(total)

        earlier = header_to_resume(ti, share)
        operators = Operators(task, self._context, self._inputs, digest_version(earlier))
        self._steps = ItemSteps(operators)
        self._ledger = Ledger(ti, share, operators.fixed_digest, earlier)
        function = self._steps.function
        self._lanes = Lanes(
            self._steps.run,
            self._fail,
            options.concurrency,
            Pacer(options.interval_s, share) if options.interval_s else None,
            each_needs_thread=bool(function and not function.is_async),
        )
        self._watch = Watch(self._lanes, self._steps.fail)

        self._reports = None
        if patches.on_turbofan():
            self._reports = Reports(self._ledger, self._lanes, options.concurrency)
        else:
            self._lanes.allow(options.concurrency)
        for failures in self._ledger.recall():
            if self._reports:
                self._reports.add_failures(failures)
        if self._reports and shards > 1:
            self._input_digest = digest_of_input(self._inputs, operators.fixed, self._context)
            if not self._reports.announce_input(self._input_digest):
                raise AirflowFailException(
                    f"The shards of stream {task.task_id!r} read a different input each time, so "
                    "their results cannot fit together. Let a task return the input, or remove "
                    "shards."
                )

    def _conduct(self) -> None:
        if self._is_cancelled:
            return
        committer = self._thread("stream-commit", self._keep_committing)
        try:
            self._thread("stream-feed", self._feed).start()
            committer.start()
            self._watch.run()
        finally:
            self._is_over = True
            self._lanes.commit_soon.set()
            self._watch.wait_for_kills()
            self._lanes.close()
        committer.join()

    def _feed(self) -> None:
        try:
            feeder.feed(self._inputs, self._ledger, self._lanes)
        except Exception as error:
            self._fault = self._fault or error
            self._lanes.stop()  # what runs may still end and be kept

    def _keep_committing(self) -> None:
        lanes, is_last = self._lanes, False
        if self._task.stream_options.concurrency == 1:  # or the first report brings the lanes
            lanes.commit_soon.wait(COMMIT_INTERVAL_S)
        while not is_last:
            lanes.commit_soon.clear()
            began, is_last = time.monotonic(), self._is_over
            outcomes = lanes.uncommitted()
            changes = self._ledger.commit(outcomes)
            count = len(outcomes)
            del outcomes
            if self._reports:
                self._reports.send(count, changes, is_last)
            else:
                self._ledger.checkpoints.write(changes.checkpoints)
            lanes.note_committed(count)
            if not is_last:
                lanes.commit_soon.wait(began + COMMIT_INTERVAL_S - time.monotonic())

    def _fail(self, error: BaseException) -> None:
        """The stream itself cannot go on, for example because a commit was refused."""
        self._fault = self._fault or error
        self._lanes.is_stopping = self._watch.is_cancelled = True

    def _thread(self, name: str, target: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                target()
            except BaseException as error:
                self._fail(error)

        return threading.Thread(target=copy_context().run, args=(guarded,), name=name, daemon=True)
