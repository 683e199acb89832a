"""The progress of a stream, added up over its shards."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from turbofan.store.queries.taskdata import Progress


@dataclass(frozen=True)
class Stream:
    total: int | None
    succeeded: int
    failed: int
    skipped: int
    running: int
    rate: float

    @classmethod
    def of(cls, parts: Sequence[Progress]) -> "Stream":
        known = all(part.total is not None for part in parts)
        return cls(
            total=sum(part.total or 0 for part in parts) if known else None,
            succeeded=sum(part.succeeded for part in parts),
            failed=sum(part.failed for part in parts),
            skipped=sum(part.skipped for part in parts),
            running=sum(part.running for part in parts),
            rate=sum(part.rate for part in parts if not _is_done(part)),
        )

    @classmethod
    def by_task(cls, progress: Iterable[Progress]) -> dict[str, "Stream"]:
        parts = defaultdict(list)
        for part in progress:
            parts[part.task_id].append(part)
        return {task_id: cls.of(each) for task_id, each in parts.items()}

    @property
    def done(self) -> int:
        return self.succeeded + self.failed + self.skipped

    @property
    def left_s(self) -> float | None:
        return (self.total - self.done) / self.rate if self.total and self.rate else None

    @property
    def parts(self) -> list[tuple[str, int]]:
        counts = {"success": self.succeeded, "failed": self.failed, "skipped": self.skipped}
        return [(state, count) for state, count in counts.items() if count]


def _is_done(part: Progress) -> bool:
    return part.succeeded + part.failed + part.skipped == part.total
