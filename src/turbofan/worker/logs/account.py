"""The start-up line of a log: where the time went between a task being ready and starting."""

import time
from typing import Any

from turbofan.core.spec import DagSource
from turbofan.protocol.control import Began, Imported, Importing, Progress, Span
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
        self.began_at: float | None = None
        self._imports: list[Span] = []
        self._importing: list[Importing] = []
        """One for each thread that is importing."""

    @property
    def is_importing(self) -> bool:
        return bool(self._importing)

    def note(self, progress: Progress) -> None:
        match progress:
            case Began(at):
                self.began_at = self.began_at or at
            # What Airflow imports before the task's code begins is part of getting a process.
            case Importing() if self.began_at:
                self._importing.append(progress)
            case Imported(at) if self._importing:
                first = self._importing.pop()
                if not self._importing:
                    self._imports.append(_span(first, at))

    def add_parse(self, waited_for: tuple[Span, ...]) -> None:
        self._parses += waited_for

    def add_earlier_parse(self, whole: tuple[Span, ...]) -> None:
        """`turbofan run` parses before the run exists, and its first task has waited for that."""
        self.opened_at -= spans.total_s(whole)
        self.add_parse(whole)

    def close(self) -> Startup:
        now = time.monotonic()
        parses = [span for span in self._parses if span.importer != "task"]
        # A try that had to wait for a seed has waited for its own imports.
        imports = [span for span in self._parses if span.importer == "task"]
        waited_s = self.bundle_s + spans.total_s(self._parses)
        imports += (*self._imports, *(_span(first, now) for first in self._importing[:1]))
        return Startup(
            queued_ms=_ms(self._queued_s),
            bundle_prepare_ms=_ms(self.bundle_s),
            dag_file_parse_ms=_ms(spans.total_s(parses)),
            spawn_ms=_ms(max((self.began_at or now) - self.opened_at - waited_s, 0)),
            warm=self.cold_reason is None,
            cold_reason=self.cold_reason,
            slowest=spans.slowest((*parses, *imports)),
            failed_phase=self.failed_phase,
            import_ms=_ms(spans.total_s(imports)),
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
            import_ms=startup.import_ms,
            warm=startup.warm,
            **{name: value for name, value in optional.items() if value},
            **more,
            logger="task",
        )


def _span(importing: Importing, ended: float) -> Span:
    return Span(importing.at, ended, f"import {importing.package}", importer="task")


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 2)
