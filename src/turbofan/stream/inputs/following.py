"""`eager=True`: reads the results of a generator or a stream while that still runs.

The reader asks the scheduler how far the producer's results are stored, and waits for more. It
follows one process of the producer. When that is gone without a success, the stream gives up its
own process and everything that it holds, so it never stands in the way of the producer's retry.
The scheduler starts it again once the producer runs. It then reads from the first item, and runs
those whose arguments differ from the ones that it has finished. Items may run long after the last
was read, so the stream goes on checking the producer until its own end.
"""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import structlog
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSkipException,
)

from turbofan.core.states import FINISHED, TaskState
from turbofan.protocol.streams import Producer
from turbofan.stream.storage import heads
from turbofan.stream.storage.blocks import BLOCK_ITEMS
from turbofan.stream.storage.chunks import reading
from turbofan.stream.storage.heads import Head
from turbofan.stream.storage.results import ResultsAsInput, ResultsPage

POLL_INTERVAL_S = 0.05

log = structlog.get_logger(logger_name="task")


class EndOfInput(IndexError):
    def __init__(self, length: int) -> None:
        super().__init__(f"There are only {length:,} items.")
        self.length = length


class Interrupted(BaseException):
    """The input cannot be read any further, and the stream must end its process with `ending`."""

    def __init__(self, ending: BaseException) -> None:
        self.ending = ending


class Follower:
    """A sequence that is read in order until the producer has ended, and freely from then on."""

    def __init__(self, task_id: str, open_whole: Callable[[], Sequence[Any]]) -> None:
        self.whole: Sequence[Any] | None = None
        self._task_id = task_id
        self._open_whole = open_whole
        self.attempts: tuple[tuple[int, int], ...] = ()
        """The processes that it follows, one for each instance of the producer."""
        self._heads: list[Head] = []
        self._paged: list[Head] = []
        """Those that the page was read with."""
        self._block = 0
        self._page: ResultsPage | None = None
        self._before = 0
        """The number of values in the blocks before this one."""
        self._known = 0
        """The number of values in this one that are settled."""
        self._is_full = False
        self._look()

    def __len__(self) -> int:
        assert self.whole is not None
        return len(self.whole)

    def __getitem__(self, index: int) -> Any:
        while self.whole is None and index >= self._before + self._known:
            # An error here is no item's. Each further index would fail with it, for ever.
            with reading(f"the results of task {self._task_id!r}"):
                self._advance()
        if self.whole is None:
            assert self._page and index >= self._before
            return self._page.result(index - self._before)
        if index >= len(self.whole):
            raise EndOfInput(len(self.whole))
        return self.whole[index]

    def _advance(self) -> None:
        if self._is_full:
            self._block, self._before = self._block + 1, self._before + self._known
            self._known, self._is_full = 0, False
        else:
            self._look()
            if self.whole is None and self._heads == self._paged:
                time.sleep(POLL_INTERVAL_S)
                return
        if self._heads and self.whole is None:
            shards, self._paged = len(self._heads), self._heads
            settled = min(head.settled * shards + k for k, head in enumerate(self._heads))
            manifests = [head.manifest for head in self._heads]
            self._page = ResultsPage(manifests, self._block, ResultsAsInput.STATES_WITH_AN_INDEX)
            self._known = sum(place[0] < settled for place in self._page.places)
            self._is_full = settled >= (self._block + 1) * BLOCK_ITEMS * shards

    def _look(self) -> None:
        producers = self.check()
        # There are none in a run of the stream alone, as `turbofan tasks test` makes.
        if all(each.state is TaskState.SUCCESS for each in producers):
            try:
                whole = self._open_whole()
            except (AirflowFailException, AirflowSkipException) as error:
                self.check()
                raise Interrupted(error) from None
            self.check()  # or it could have been cleared while its results were fetched
            self.whole = whole
        elif all(each.head for each in producers):
            self._heads = [Head.decode(each.head) for each in producers if each.head]

    def check(self) -> Sequence[Producer]:
        """Raises `Interrupted` if what has been read is not the producer's result any more."""
        with reading(f"the state of task {self._task_id!r}"):
            producers = heads.producers(self._task_id)
        states = {each.state for each in producers}
        attempts = tuple(each.attempt for each in producers)
        self.attempts = self.attempts or attempts
        who = f"Task {self._task_id!r}, which gives the input,"
        if states & {TaskState.FAILED, TaskState.UPSTREAM_FAILED}:
            raise Interrupted(AirflowFailException(f"{who} has failed. Finished items are kept."))
        if states <= FINISHED and TaskState.SKIPPED in states:
            raise Interrupted(AirflowSkipException(f"{who} was skipped."))
        if attempts != self.attempts or states - FINISHED - {TaskState.RUNNING}:
            log.info(f"{who} has stopped or started again. The stream goes on when it runs.")
            raise Interrupted(AirflowRescheduleException(datetime.now(UTC)))
        return producers
