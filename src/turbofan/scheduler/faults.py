"""Finding the run or the DAG that makes the scheduler fail, so that the others can go on.

A scheduler that recovers from a failure would do the same work again, and fail again. So work that
is done for one run or DAG is wrapped in `Blame`, which adds its name to any error. When the same
one is blamed twice, the next recovery fails that run or stops serving that DAG.
"""

import time
from math import inf
from types import TracebackType
from typing import NamedTuple

from turbofan.store.database import cause_of, is_outage

MEMORY_S = 300
"""Faults that are further apart than this are taken to be unrelated."""


class FaultSource(NamedTuple):
    dag_id: str
    run_id: str | None


class Fault(Exception):
    """The scheduler's own work failed, so the message that is being handled is not to blame."""

    def __init__(self, cause: str, suspect: FaultSource | None) -> None:
        super().__init__(cause)
        self.suspect = suspect


class Blame:
    """A block of work for a run, for a DAG, or with no arguments for several."""

    def __init__(self, dag_id: str | None = None, run_id: str | None = None) -> None:
        self._dag_id, self._run_id = dag_id, run_id

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if isinstance(error, Exception) and not isinstance(error, Fault) and not is_outage(error):
            suspect = FaultSource(self._dag_id, self._run_id) if self._dag_id else None
            raise Fault(f"a fault in Turbofan: {cause_of(error)}", suspect) from error


class Faults:
    """What one scheduler hands on to the next in the same process."""

    def __init__(self) -> None:
        self.culprits: dict[FaultSource, str] = {}
        """To be set aside by the next recovery, each with its cause."""
        self._suspects: set[FaultSource] = set()
        self._last_at = -inf

    @property
    def are_recent(self) -> bool:
        return time.monotonic() - self._last_at < MEMORY_S

    def note(self, fault: Fault) -> None:
        if not self.are_recent:
            self._suspects.clear()
        self._last_at = time.monotonic()
        if fault.suspect in self._suspects:
            self.culprits[fault.suspect] = str(fault)
        elif fault.suspect:
            self._suspects.add(fault.suspect)
