"""One process's part of a stream: starts the threads, and waits for them."""

import threading
import time
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from airflow.sdk.exceptions import AirflowException, AirflowFailException

from turbofan.bridge.patches import stream as patches
from turbofan.bridge.patches.timeouts import set_limit
from turbofan.stream.inputs import producers
from turbofan.stream.inputs.following import Interrupted
from turbofan.stream.inputs.sources import Reader, digest_of_input, wait_for_tasks
from turbofan.stream.item.item import StepCall, current_contexts
from turbofan.stream.item.output import lines_by_item
from turbofan.stream.plan.pipeline import Pipeline
from turbofan.stream.plan.plan import StreamPlan
from turbofan.stream.run import feeder, reports
from turbofan.stream.run.dispatcher import ItemDispatcher
from turbofan.stream.run.reports import LocalReports, Reports
from turbofan.stream.run.steps import Steps, steps_in_dag
from turbofan.stream.run.timeouts import Watch
from turbofan.stream.run.verdict import conclude
from turbofan.stream.storage.blocks import UNKNOWN_TOTAL, Share
from turbofan.stream.storage.chunks import Unreadable
from turbofan.stream.storage.ledger import Ledger, LedgerChanges, after_a_move, header_to_resume

COMMIT_INTERVAL_S = 0.09
CANCEL_WAIT_S = 30
WAKE_S = 0.5
CHECK_PRODUCER_S = 0.5


class StreamRun:
    """The main thread only waits, so a signal handler never finds it holding a lock."""

    def __init__(self, plan: StreamPlan, context: Any) -> None:
        self._plan = plan
        self._context = context
        self._is_cancelled = False
        self._is_over = False
        self._input_digest: str | None = None
        self._fault: BaseException | None = None
        self._conductor: threading.Thread | None = None
        self._reader: Reader | None = None

    def execute(self) -> Any:
        with patches.comms_for_any_thread():
            try:
                self._run_items()
            except Interrupted as interruption:
                raise interruption.ending from None
            return conclude(
                self._plan,
                self._context["ti"],
                self._ledger,
                self._reports if isinstance(self._reports, Reports) else None,
                self._steps.retry_delay,
                self._input_digest,
            )

    def cancel(self) -> None:
        """Start nothing more, call `on_kill` on what runs, and commit what has ended."""
        self._is_cancelled = True
        if self._conductor:
            self._dispatcher.is_stopping = self._watch.is_cancelled = True
            if self._conductor.is_alive():
                self._conductor.join(CANCEL_WAIT_S)

    def _run_items(self) -> None:
        try:
            self._assemble()
            with patches.contexts_from(current_contexts), lines_by_item(), steps_in_dag(self._plan):
                self._conductor = self._thread("stream", self._conduct)
                self._run_to_end(self._conductor)
            if self._fault:
                raise self._fault
        except Unreadable:
            self._check_producer()  # a new try of it deletes what the last one stored
            raise
        if self._is_cancelled:
            raise AirflowException(
                f"Stream {self._plan.task.task_id!r} was stopped. Its finished items are kept."
            )
        self._check_producer()
        if self._ledger.is_complete:
            self._agree_on_input()

    def _check_producer(self) -> None:
        if self._reader and self._reader.follower is not None:
            self._reader.follower.check()

    def _run_to_end(self, conductor: threading.Thread) -> None:
        """An item in native code can keep every thread here from running, and from timing it out.

        So the worker holds a time limit for the process, which this thread keeps moving on.
        """
        timeout = self._steps.longest_timeout if patches.on_turbofan() else None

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
        plan, context, ti = self._plan, self._context, self._context["ti"]
        on_turbofan = patches.on_turbofan()
        later = plan.body.parents_to_await if isinstance(plan.body, Pipeline) else ()
        wait_for_tasks([*producers.of(plan.source), *map(ti.task.dag.get_task, later)], ti)
        shards = reports.count_shards() if on_turbofan and ti.map_index >= 0 else 1
        header = header_to_resume(ti, shards)
        is_eager = plan.options.eager and on_turbofan
        self._reader = reader = Reader(
            context,
            header.keeps_indexes,
            header.late if shards == 1 else None,
            producers.followed(plan.source).task_id if is_eager else None,
        )
        self._inputs = plan.source.open(reader)
        total = self._inputs.total
        share = Share(total, ti.map_index, shards) if shards > 1 else Share(total)
        if producers.may_move(plan.source):
            header = after_a_move(header, ti, total)

        self._steps = steps = Steps(plan, context, self._inputs, header, self._note_refusal)
        count = len(plan.body.steps) if isinstance(plan.body, Pipeline) else 0
        followed = () if reader.follower is None else reader.follower.attempts
        self._ledger = Ledger(ti, share, steps.fixed_digest, header, count, followed)
        self._dispatcher = ItemDispatcher(steps.queues(share), steps.flow, self._fail)
        self._watch = Watch(self._dispatcher, steps.fail)
        self._reports = (Reports if on_turbofan else LocalReports)(self._ledger, self._dispatcher)
        for failures in self._ledger.recall():
            self._reports.add_failures(failures)
        self._agree_on_input()

    def _agree_on_input(self) -> None:
        """A shard does this as soon as it has its whole input."""
        share, reports = self._ledger.share, self._reports
        if self._input_digest or share.shards == 1 or share.total == UNKNOWN_TOTAL:
            return
        assert isinstance(reports, Reports)
        self._input_digest = digest_of_input(self._inputs, self._steps.fixed, self._context)
        if not reports.announce_input(self._input_digest):
            raise AirflowFailException(
                f"The shards of stream {self._plan.task.task_id!r} read a different input each "
                "time, so their results cannot fit together. Let a task return the input, or "
                "remove shards."
            )

    def _note_refusal(self, call: StepCall, pause_s: float | None) -> None:
        self._dispatcher.note_refusal(call, pause_s)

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
            self._dispatcher.commit_soon.set()
            self._watch.wait_for_kills()
            self._dispatcher.close()
        committer.join()

    def _feed(self) -> None:
        try:
            feeder.feed(self._inputs, self._ledger, self._dispatcher)
        except (Exception, Interrupted) as error:
            self._lose_input(error)

    def _lose_input(self, error: BaseException) -> None:
        self._fault = self._fault or error
        self._dispatcher.stop()  # what runs may still end and be kept

    def _keep_committing(self) -> None:
        dispatcher, is_last, checked_at = self._dispatcher, False, time.monotonic()
        while not is_last:
            dispatcher.commit_soon.clear()
            began, is_last = time.monotonic(), self._is_over
            ended, under_way = dispatcher.uncommitted()
            changes = self._ledger.commit(ended + under_way)
            count = len(ended)
            del ended, under_way
            changes.checkpoints = self._header_records() | changes.checkpoints
            self._reports.send(count, changes, is_last)
            dispatcher.note_committed(count)
            if began - checked_at >= CHECK_PRODUCER_S and not dispatcher.is_stopping:
                checked_at = began
                try:
                    self._check_producer()
                except Interrupted as interruption:
                    self._lose_input(interruption)
            if not is_last:
                dispatcher.commit_soon.wait(began + COMMIT_INTERVAL_S - time.monotonic())
        if records := self._header_records():  # the last reply may have brought a back-off
            self._reports.send(0, LedgerChanges(records), True)

    def _header_records(self) -> dict[str, str]:
        assert self._reader
        queues = self._dispatcher.queues
        back_offs = {queue.name: queue.turns.back_off for queue in queues if queue.turns.back_off}
        return self._ledger.header_records(late=self._reader.late_items(), back_offs=back_offs)

    def _fail(self, error: BaseException) -> None:
        """The stream itself cannot go on, for example because a commit was refused."""
        self._fault = self._fault or error
        self._dispatcher.is_stopping = self._watch.is_cancelled = True

    def _thread(self, name: str, target: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                target()
            except BaseException as error:
                self._fail(error)

        return threading.Thread(target=copy_context().run, args=(guarded,), name=name, daemon=True)
