"""Adds up the timed stretches of a parse, to say what made one try wait."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from turbofan.protocol.control import Span

NOTABLE_S = 0.05
MAX_NAMED = 5


def since(spans: Iterable[Span], moment: float) -> tuple[Span, ...]:
    """What is left of the DAG file's own time after this moment."""
    return tuple(
        replace(span, began=max(span.began, moment))
        for span in spans
        if span.ended > moment and span.importer != "platform"
    )


def total_s(spans: Iterable[Span]) -> float:
    return sum(span.ended - span.began for span in spans)


def slowest(spans: Sequence[Span]) -> tuple[str, ...]:
    """The causes that took the longest, each with its time."""
    by_cause: defaultdict[str, list[Span]] = defaultdict(list)
    for span in spans:
        if span.cause:
            by_cause[span.cause].append(span)
    worst = sorted(by_cause.values(), key=total_s, reverse=True)[:MAX_NAMED]
    return tuple(_describe(of_cause) for of_cause in worst if total_s(of_cause) >= NOTABLE_S)


def _describe(spans: list[Span]) -> str:
    whole_s = total_s(spans)
    details: Counter[str] = Counter()
    for span in spans:
        details[span.detail] += span.ended - span.began  # type: ignore[assignment]
    detail, seconds = details.most_common(1)[0]
    mostly = f", mostly at {detail}" if detail and seconds > whole_s / 2 else ""
    return f"{spans[0].cause}{mostly}: {int(whole_s * 1000)} ms"
