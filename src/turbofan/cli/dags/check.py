"""`turbofan check`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from turbofan.cli.options import Format, Output
from turbofan.cli.output import duration, plural, say, show, show_json
from turbofan.errors import NotFound
from turbofan.settings import Settings, use_dags_at

if TYPE_CHECKING:
    from turbofan.core.spec import DagSpec, ScheduleSpec
    from turbofan.processor.check import CheckReport
    from turbofan.protocol.dags import Problem

SLOW_MS = 200
MAX_SLOW_FILES = 20


def check(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A DAG file or a folder of them.")],
    output: Output = Format.TABLE,
) -> None:
    """Load DAG files and report what would run, what would not, and why. No task runs.

    It also lists the pools that they need, the runs that are due at once, slow parses and the
    Airflow settings that have no effect. The exit status is 1 if any DAG cannot run, or
    would go wrong when it does.
    """
    report = _survey(path, Settings.load())
    if output in (Format.JSON, Format.YAML):
        import msgspec
        import yaml

        document = json.loads(msgspec.json.encode(report))
        if output is Format.JSON:
            show_json(document)
        else:
            print(yaml.safe_dump(document, sort_keys=False), end="")
    else:
        _print(report, output)
    raise typer.Exit(0 if report.ok else 1)


def _survey(path: Path, settings: Settings) -> "CheckReport":
    from turbofan.cli.local.launch import INTERRUPTED, launch

    if not path.exists():
        raise NotFound(f"There is no file or folder {path}. Give a DAG file or a folder of them.")
    use_dags_at(path)
    with launch(settings) as launched:
        from turbofan.cli.local.dagfiles import AtPath
        from turbofan.cli.local.session import Session
        from turbofan.processor import check as checking
        from turbofan.store.dags.catalog import schedule_in_force
        from turbofan.store.queries.admin import POOLS
        from turbofan.store.queries.schedules import last_slots

        session = Session(launched)
        reports = []

        def in_force(dag: "DagSpec") -> "ScheduleSpec":
            with session.database.read() as connection:
                return schedule_in_force(connection, dag)

        async def work() -> None:
            link = session.link
            _, sources = await AtPath(path).locate(session)
            await link.connected.wait()  # A scheduler's start creates the default pool.
            with session.database.read() as connection:
                sizes = {pool.name: pool.slots for pool in POOLS.fetch(connection)}
                store = checking.StoredFacts(sizes, last_slots(connection), in_force)
            reports.append(
                await checking.check(
                    sources, store, settings, session.worker, launched.zygote, link
                )
            )

        session.run(work)
    if not reports:
        raise typer.Exit(INTERRUPTED)
    if not reports[0].dags and not reports[0].problems:
        raise NotFound(
            f"{path} holds no DAG. In a folder, only .py and .zip files that mention both "
            "'airflow' and 'dag' are loaded, unless .airflowignore excludes them."
        )
    return reports[0]


def _print(report: "CheckReport", output: Format) -> None:
    from turbofan.protocol.work import MAX_DUE_SLOTS

    if report.dags:
        rows = [
            {
                "dag_id": dag.dag_id,
                "file": dag.file,
                "dialect": dag.dialect,
                "tasks": dag.tasks,
                "schedule": dag.schedule,
                "runs due": f"{dag.runs_due:,}{'+' if dag.runs_due == MAX_DUE_SLOTS else ''}",
            }
            for dag in report.dags
        ]
        show(rows, output)
        say()
    _section("Cannot run", _problems(report.problems))
    _section("Would go wrong when it runs", _problems(report.warnings))
    _section("Would not be delivered", [f"{u.name}: {u.message}" for u in report.lost_email])
    _section("Pools", _pools(report))
    _section("Catch-up", _catch_up(report))
    _section("No effect here", [f"{u.name}: {u.message}" for u in report.unsupported])
    _section("Slow to start", _slow_files(report))
    counts = [f"{plural(len(report.dags), 'DAG')} loaded from {plural(len(report.files), 'file')}"]
    if report.problems:
        counts.append(plural(len(report.problems), "problem"))
    if report.warnings:
        counts.append(plural(len(report.warnings), "warning"))
    if lacking := sum(pool.remedy is not None for pool in report.pools):
        counts.append(f"{plural(lacking, 'pool')} to create or enlarge")
    if report.lost_email:
        counts.append("e-mail cannot be delivered")
    say(f"{', '.join(counts)}.")


def _section(title: str, entries: list[str]) -> None:
    if entries:
        say(f"{title}:")
        for entry in entries:
            say("  " + entry.replace("\n", "\n    "))
        say()


def _problems(problems: list["Problem"]) -> list[str]:
    lines = []
    for problem in problems:
        line = f":{problem.line}" if problem.line else ""
        dag = f" ({problem.dag_id})" if problem.dag_id else ""
        lines.append(f"{problem.file}{line}{dag}\n{problem.message}")
    return lines


def _pools(report: "CheckReport") -> list[str]:
    lines = []
    for pool in report.pools:
        if pool.slots is None:
            size = "does not exist"
        else:
            size = "is unlimited" if pool.slots == -1 else f"has {plural(pool.slots, 'slot')}"
        users = ", ".join(pool.dag_ids[:5]) + (" and others" if len(pool.dag_ids) > 5 else "")
        line = f"{pool.name} {size}; a task takes up to {pool.needed_slots} ({users})"
        lines.append(f"{line}\nAt the least: {pool.remedy}" if pool.remedy else line)
    return lines


def _catch_up(report: "CheckReport") -> list[str]:
    behind = [dag for dag in report.dags if dag.runs_due > 1 and dag.next_run_after]
    lines = [
        f"{dag.dag_id} would start every run due since {dag.next_run_after:%F}" for dag in behind
    ]
    if lines:
        lines.append(
            "If Airflow has run those, copy its history first: turbofan import-airflow URL"
        )
    return lines


def _slow_files(report: "CheckReport") -> list[str]:
    lines = []
    for file in report.files:
        if file.parse_ms >= SLOW_MS or file.unshared:
            why = [f"Parsed again for every task: {file.unshared}"] if file.unshared else []
            took = duration(file.parse_ms / 1000)
            lines.append("\n".join([f"{file.file} takes {took} to parse", *file.slowest, *why]))
    more = len(lines) - MAX_SLOW_FILES
    return [*lines[:MAX_SLOW_FILES], f"and {more:,} more; see -o json"] if more > 0 else lines
