"""What would happen if these DAG files were served: the work behind `turbofan check`."""

import asyncio
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime

from msgspec import Struct

from turbofan import clock
from turbofan.core.spec import DEFAULT_POOL, DagSource, DagSpec, RunSlot, ScheduleSpec
from turbofan.errors import Invalid
from turbofan.processor import unsupported
from turbofan.processor.parses import parse_width
from turbofan.processor.unsupported import Unsupported
from turbofan.protocol.dags import Problem
from turbofan.protocol.link import Link
from turbofan.protocol.work import NextSlot, Plan
from turbofan.settings import Settings
from turbofan.worker.parses.hosts import Parse
from turbofan.worker.planner import Planner
from turbofan.worker.process.zygote import Zygote
from turbofan.worker.worker import Worker


class StoredFacts(Struct, frozen=True):
    """What the home's store holds already."""

    pool_sizes: Mapping[str, int]
    last_slots: Mapping[str, RunSlot]
    schedule_in_force: Callable[[DagSpec], ScheduleSpec]


class DagReport(Struct, frozen=True):
    dag_id: str
    file: str
    dialect: int
    tasks: int
    schedule: str | None
    catchup: bool
    runs_due: int
    """How many runs start once it is unpaused, up to `MAX_DUE_SLOTS`."""
    next_run_after: datetime | None


class PoolReport(Struct, frozen=True):
    name: str
    slots: int | None
    """`None` if it does not exist."""
    needed_slots: int
    """What its widest task takes."""
    dag_ids: tuple[str, ...]
    remedy: str | None


class FileReport(Struct, frozen=True):
    file: str
    parse_ms: float
    slowest: tuple[str, ...]
    unshared: str | None
    """Why each of its tasks needs a parse of its own."""


class CheckReport(Struct, frozen=True):
    ok: bool
    """Every DAG can run, and none has a warning. Unsupported settings and e-mail do not count."""
    dags: list[DagReport]
    problems: list[Problem]
    warnings: list[Problem]
    """What lets a DAG be served, but would fail or mean something else when it runs."""
    pools: list[PoolReport]
    unsupported: list[Unsupported]
    lost_email: list[Unsupported]
    """Why it would not arrive from this machine, which may not be the one that serves the DAGs."""
    files: list[FileReport]
    """Slowest first."""


async def check(
    sources: Sequence[DagSource],
    store: StoredFacts,
    settings: Settings,
    worker: Worker,
    zygote: Zygote,
    link: Link,
) -> CheckReport:
    room = asyncio.Semaphore(parse_width(settings))

    async def parse(source: DagSource) -> Parse:
        async with room:
            return await worker.parse(source)

    parses = await asyncio.gather(*map(parse, sources))
    problems = [_placed(p, parse.file.source) for parse in parses for p in parse.file.problems]
    found = _first_of_each(parses, problems)
    dags = await _with_due_runs(found, store, Planner(zygote), problems)
    pools = list(_pools([dag for _, dag in found], store.pool_sizes))
    files = sorted(map(_profile, parses), key=lambda file: -file.parse_ms)
    missed = [
        *unsupported.in_settings(settings),
        *await unsupported.in_plugins(zygote, link),
        *unsupported.in_dags(dag for _, dag in found),
    ]
    lost_email = await unsupported.in_email((dag for _, dag in found), zygote, link)
    warnings = list(_warnings(found))
    ok = not problems and not warnings and not any(pool.remedy for pool in pools)
    return CheckReport(ok, dags, problems, warnings, pools, missed, lost_email, files)


def _warnings(found: list[tuple[str, DagSpec]]) -> Iterator[Problem]:
    has_old_files = any(dag.dialect == 2 for _, dag in found)
    for file, dag in found:
        for message in dag.warnings_in(has_old_files):
            yield Problem(message, file, dag_id=dag.dag_id)


def _profile(parse: Parse) -> FileReport:
    file = parse.file
    unshared = parse.unshared if file.dags else None
    return FileReport(file.source.file, round(file.parse_ms, 1), parse.slowest, unshared)


def _placed(problem: Problem, source: DagSource) -> Problem:
    """With the path from the bundle's folder, and the DAG file too if the fault is elsewhere."""
    file = (problem.file or source.file).removeprefix(f"{source.root}/")
    is_own = file == source.file or file.startswith(f"{source.file}/")
    message = problem.message if is_own else f"{problem.message} (loading {source.file})"
    return Problem(message, file, problem.line, problem.dag_id, problem.traceback)


def _first_of_each(parses: Sequence[Parse], problems: list[Problem]) -> list[tuple[str, DagSpec]]:
    found: dict[str, tuple[str, DagSpec]] = {}
    for parse in parses:
        file = parse.file.source.file
        for dag in parse.file.dags:
            first, _ = found.setdefault(dag.dag_id, (file, dag))
            if first != file:
                message = f"DAG {dag.dag_id!r} is also defined in {first}. Rename one of them."
                problems.append(Problem(message, file, dag_id=dag.dag_id))
    return [found[dag_id] for dag_id in sorted(found)]


async def _with_due_runs(
    found: list[tuple[str, DagSpec]], store: StoredFacts, planner: Planner, problems: list[Problem]
) -> list[DagReport]:
    reports = []
    try:
        for file, dag in found:
            schedule = store.schedule_in_force(dag)
            try:
                due, first = await _due_runs(schedule, store.last_slots.get(dag.dag_id), planner)
            except Invalid as error:
                problems.append(Problem(str(error), file, dag_id=dag.dag_id))
                continue
            reports.append(
                DagReport(
                    dag.dag_id,
                    file,
                    dag.dialect,
                    len(dag.tasks),
                    schedule.summary,
                    dag.schedule.catchup,
                    due,
                    first,
                )
            )
    finally:
        await planner.close()
    return reports


async def _due_runs(
    schedule: ScheduleSpec, last: RunSlot | None, planner: Planner
) -> tuple[int, datetime | None]:
    if not schedule.is_timed:
        return 0, None
    now = clock.now()
    following = await planner.plan(Plan(0, schedule, NextSlot(last, due_by=now)))
    if following.error:
        raise Invalid(following.error)
    times = [slot.run_after for slot in following.slots]
    return sum(time <= now for time in times), min(times, default=None)


def _pools(dags: Sequence[DagSpec], sizes: Mapping[str, int]) -> Iterator[PoolReport]:
    widest: dict[str, dict[str, int]] = {}
    for dag in dags:
        for name, width in (need for task in dag.tasks for need in task.all_needs()):
            users = widest.setdefault(name, {})
            users[dag.dag_id] = max(users.get(dag.dag_id, 0), width)
    for name, users in sorted(widest.items()):
        slots, needed = sizes.get(name), max(users.values())
        fits = slots is not None and (slots == -1 or slots >= needed)
        if not fits or name != DEFAULT_POOL:
            remedy = None if fits else f'turbofan pools set {shlex.quote(name)} {needed} ""'
            yield PoolReport(name, slots, needed, tuple(users), remedy)
