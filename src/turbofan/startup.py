"""Whose time a try's start-up was: the queue's, the platform's or the DAG file's."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from turbofan.protocol.work import Startup

Owner = Literal["queue", "platform", "DAG file"]


class Phase(NamedTuple):
    field: str
    label: str
    owner: Owner

    def of(self, startup: Startup) -> float:
        return float(getattr(startup, self.field))


PHASES = (
    Phase("queued_ms", "queued", "queue"),
    Phase("bundle_prepare_ms", "bundle", "platform"),
    Phase("dag_file_parse_ms", "parse", "DAG file"),
    Phase("spawn_ms", "spawn", "platform"),
    Phase("import_ms", "imports", "DAG file"),
)
_ACTIVITIES = {
    "queued": "waiting for a slot or a worker",
    "bundle": "fetching the bundle",
    "parse": "parsing it",
    "spawn": "getting a process",
    "imports": "the imports inside its tasks",
}


def total_ms(startup: Startup) -> float:
    return sum(phase.of(startup) for phase in PHASES)


def percentile(values: Sequence[float], percent: int) -> float:
    """The smallest value that at least this share of the values do not exceed."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def owner(startups: Sequence[Startup]) -> Owner:
    """Who took the most time in these tries together."""
    return max((phase.owner for phase in PHASES), key=lambda name: _share_ms(startups, name))


def verdict(startups: Sequence[Startup]) -> str:
    """One line about one try or many."""
    whole_ms = sum(map(total_ms, startups))
    if not whole_ms:
        return "No time went into starting."
    whose = owner(startups)
    phase = max((p for p in PHASES if p.owner == whose), key=lambda p: sum(map(p.of, startups)))
    share = _share_ms(startups, whose) / whole_ms
    line = f"Mostly the {whose}'s time ({share:.0%}): {_ACTIVITIES[phase.label]}"
    if whose == "DAG file":
        worst = max(startups, key=phase.of)
        if worst.slowest:
            return f"{line}, above all {worst.slowest[0]}."
    return f"{line}."


def _share_ms(startups: Sequence[Startup], whose: Owner) -> float:
    return sum(p.of(startup) for p in PHASES if p.owner == whose for startup in startups)
