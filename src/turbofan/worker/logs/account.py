"""The start-up line of a log: where the time went between a task being ready and starting."""

import time
from typing import Any

from turbofan.core.spec import DagSource
from turbofan.protocol.control import Span
from turbofan.protocol.work import Startup
from turbofan.worker.logs import spans
from turbofan.worker.logs.sink import Event, event

STARTUP_EVENT = "Worker startup parse complete"


class Account:
    """What is neither the queue's, the bundle's nor the parse's is the time to get a process."""

    def __init__(self, source: DagSource, dag_id: str, queued_s: float) -> None:
        self._source = source
        self._dag_id = dag_id
        self._queued_s = queued_s
        self.opened_at = time.monotonic()
        self.bundle_s = 0.0
        self._parses: tuple[Span, ...] = ()
        self.cold_reason: str | None = None
        self.failed_phase: str | None = None

    def add_parse(self, waited_for: tuple[Span, ...]) -> None:
        self._parses += waited_for

    def add_earlier_parse(self, whole: tuple[Span, ...]) -> None:
        """`turbofan run` parses before the run exists, and its first task has waited for that."""
        self.opened_at -= spans.total_s(whole)
        self.add_parse(whole)

    def close(self, at: float) -> Startup:
        parse_s = spans.total_s(self._parses)
        spawn_s = max(at - self.opened_at - self.bundle_s - parse_s, 0)
        return Startup(
            queued_ms=_ms(self._queued_s),
            bundle_prepare_ms=_ms(self.bundle_s),
            dag_file_parse_ms=_ms(parse_s),
            spawn_ms=_ms(spawn_s),
            warm=self.cold_reason is None,
            cold_reason=self.cold_reason,
            slowest=spans.slowest(self._parses),
            failed_phase=self.failed_phase,
        )

    def line(self, startup: Startup, **more: Any) -> Event:
        optional = {
            "cold_reason": startup.cold_reason,
            "slowest": startup.slowest,
            "failed_phase": startup.failed_phase,
        }
        return event(
            STARTUP_EVENT,
            "error" if startup.failed_phase else "info",
            bundle_name=self._source.bundle_name,
            bundle_version=self._source.bundle_version,
            dag_file=self._source.file,
            dag_id=self._dag_id,
            # Whole numbers, as scripts that were written for Airflow's line expect.
            bundle_prepare_ms=round(startup.bundle_prepare_ms),
            dag_file_parse_ms=round(startup.dag_file_parse_ms),
            queued_ms=startup.queued_ms,
            spawn_ms=startup.spawn_ms,
            warm=startup.warm,
            **{name: value for name, value in optional.items() if value},
            **more,
            logger="task",
        )


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 2)
