"""What would happen if these DAG files were served: the work behind `turbofan check`."""

import asyncio
import shlex
from collections.abc import Iterator, Mapping, Sequence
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
from turbofan.protocol.work import NextSlot, Plan, SlotsBetween
from turbofan.settings import Settings
from turbofan.worker.parses.hosts import Parse
from turbofan.worker.planner import Planner
from turbofan.worker.process.zygote import Zygote
from turbofan.worker.worker import Worker

MAX_COUNTED_RUNS = 10_000


class StoredFacts(Struct, frozen=True):
    """What the home's store holds already."""

    pool_sizes: Mapping[str, int]
    last_slots: Mapping[str, RunSlot]


class DagReport(Struct, frozen=True):
    dag_id: str
    file: str
    tasks: int
    schedule: str | None
    catchup: bool
    runs_due: int
    """How many runs start once it is unpaused, up to `MAX_COUNTED_RUNS`."""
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
    """Every DAG can run. Unsupported settings do not count."""
    dags: list[DagReport]
    problems: list[Problem]
    pools: list[PoolReport]
    unsupported: list[Unsupported]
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
    ok = not problems and not any(pool.remedy for pool in pools)
    return CheckReport(ok, dags, problems, pools, missed, files)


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
            schedule = dag.schedule
            try:
                due, first = await _due_runs(schedule, store.last_slots.get(dag.dag_id), planner)
            except Invalid as error:
                problems.append(Problem(str(error), file, dag_id=dag.dag_id))
                continue
            reports.append(
                DagReport(
                    dag.dag_id, file, len(dag.tasks), schedule.summary, schedule.catchup, due, first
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
    following = await planner.plan(Plan(0, schedule, NextSlot(last)))
    if following.error:
        raise Invalid(following.error)
    if not following.slots:
        return 0, None
    first, now = following.slots[0], clock.now()
    if first.run_after > now or not schedule.catchup:
        return int(first.run_after <= now), first.run_after
    end = min(now, schedule.end_date or now)
    question = SlotsBetween(first.logical_date or first.run_after, end, MAX_COUNTED_RUNS)
    # A schedule that does not repeat has no such list, and its one run is due.
    slots = (await planner.plan(Plan(0, schedule, question))).slots
    return max(1, sum(slot.run_after <= now for slot in slots)), first.run_after


def _pools(dags: Sequence[DagSpec], sizes: Mapping[str, int]) -> Iterator[PoolReport]:
    widest: dict[str, dict[str, int]] = {}
    for dag in dags:
        for task in dag.tasks:
            users = widest.setdefault(task.pool, {})
            users[dag.dag_id] = max(users.get(dag.dag_id, 0), task.pool_slots)
    for name, users in sorted(widest.items()):
        slots, needed = sizes.get(name), max(users.values())
        fits = slots is not None and (slots == -1 or slots >= needed)
        if not fits or name != DEFAULT_POOL:
            remedy = None if fits else f'turbofan pools set {shlex.quote(name)} {needed} ""'
            yield PoolReport(name, slots, needed, tuple(users), remedy)
