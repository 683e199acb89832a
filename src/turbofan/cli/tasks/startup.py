"""`turbofan tasks startup`."""

import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from turbofan.cli import output, store
from turbofan.cli.options import DagId, Format, Output

if TYPE_CHECKING:
    from turbofan.protocol.work import Startup
    from turbofan.store.queries.instances import Try

RECENT_RUNS = 25
BAR_WIDTH = 40
MARKS = {"queued": ".", "bundle": "=", "parse": "#", "spawn": "+", "imports": "*"}
"""Plain characters, so that a bar survives a pipe and a paste into a ticket."""


def startup(
    dag_id: DagId,
    run_id: Annotated[
        str | None,
        typer.Argument(metavar="[RUN_ID]", help=f"Default: the last {RECENT_RUNS} runs."),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many of the slowest tries to draw.")] = 20,
    format: Output = Format.TABLE,
) -> None:
    """Show where the time went in starting each task, and whose time it was."""
    from turbofan.startup import total_ms, verdict

    measured = _measured(dag_id, run_id)
    startups = [startup for _, startup in measured]
    if format in (Format.JSON, Format.YAML):
        _show_document(measured, format)
    elif not measured:
        output.warn(f"No task of DAG {dag_id!r} has started{' in that run' if run_id else ''}.")
    else:
        slowest = sorted(measured, key=lambda pair: total_ms(pair[1]), reverse=True)[:limit]
        if len(slowest) < len(measured):
            output.say(f"The slowest {limit} of {len(measured):,} tries:")
        _draw(slowest, with_run=run_id is None)
        output.say()
        rows = [
            {"phase": label, "median": _time(figures["median_ms"]), "p95": _time(figures["p95_ms"])}
            for label, figures in _summary(startups).items()
        ]
        output.show(rows, Format.PLAIN)
        output.say()
        reasons = Counter(startup.cold_reason for startup in startups if startup.cold_reason)
        for reason, count in reasons.most_common(3):
            output.say(f"Not warm ({count:,} of {len(startups):,}): {output.one_line(reason)}")
        output.say(output.one_line(verdict(startups)))


def _measured(dag_id: str, run_id: str | None) -> list[tuple["Try", "Startup"]]:
    from turbofan.store.queries.dags import get_dag
    from turbofan.store.queries.instances import EARLIER_TRIES, INSTANCES
    from turbofan.store.queries.runs import RUNS, get_run

    with store.read() as connection:
        get_dag(connection, dag_id)
        if run_id is None:
            runs = RUNS.where(dag_id=dag_id).order_by("-id").fetch(connection, RECENT_RUNS)
        else:
            runs = [get_run(connection, dag_id, run_id)]
        ids = [run.id for run in runs]
        found: list[Try] = [
            *INSTANCES.where(run=ids).fetch(connection),
            *EARLIER_TRIES.where(run=ids).fetch(connection),
        ]
    # A try that waits for its retry is in both lists.
    tries = {(one.ref, one.try_number): one for one in found}
    return [(one, one.startup) for one in tries.values() if one.startup]


def _summary(startups: Sequence["Startup"]) -> dict[str, dict[str, float]]:
    from turbofan.startup import PHASES, percentile, total_ms

    measures: dict[str, Callable[[Startup], float]] = {phase.label: phase.of for phase in PHASES}
    summary = {}
    for label, measure in (measures | {"total": total_ms}).items():
        values = [measure(startup) for startup in startups]
        summary[label] = {"median_ms": statistics.median(values), "p95_ms": percentile(values, 95)}
    return summary


def _draw(measured: Sequence[tuple["Try", "Startup"]], with_run: bool) -> None:
    from turbofan.startup import PHASES, total_ms

    longest_ms = total_ms(measured[0][1]) or 1
    rows = []
    for one, startup in measured:
        bar, elapsed_ms = "", 0.0
        for phase in PHASES:
            elapsed_ms += phase.of(startup)
            bar = bar.ljust(round(elapsed_ms / longest_ms * BAR_WIDTH), MARKS[phase.label])
        row: dict[str, Any] = {"run": one.run_id} if with_run else {}
        row["task"] = one.task_id if one.map_index < 0 else f"{one.task_id}[{one.map_index}]"
        row["try"] = one.try_number
        row["total"] = _time(total_ms(startup))
        row["start"] = "warm" if startup.warm else "cold"
        if startup.failed_phase:
            row["start"] = f"failed in {startup.failed_phase}"
        row["  ".join(f"{mark} {label}" for label, mark in MARKS.items())] = bar
        rows.append(row)
    output.show(rows, Format.PLAIN)


def _show_document(measured: Sequence[tuple["Try", "Startup"]], format: Format) -> None:
    import msgspec

    from turbofan.startup import owner, verdict

    startups = [startup for _, startup in measured]
    names = ("run_id", "task_id", "map_index", "try_number")
    document = {
        "verdict": verdict(startups) if startups else None,
        "mostly": owner(startups) if startups else None,
        "phases": _summary(startups) if startups else {},
        "tries": [
            {name: getattr(one, name) for name in names} | msgspec.to_builtins(startup)
            for one, startup in measured
        ],
    }
    if format is Format.JSON:
        output.show_json(document)
    else:
        print(msgspec.yaml.encode(document).decode(), end="")


def _time(milliseconds: float) -> str:
    return output.duration(milliseconds / 1000)
