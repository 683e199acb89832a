"""A clear runs exactly what its preview lists, in every DAG that it reaches."""

import asyncio
from collections import Counter
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from tests.support.core import Core, task
from tests.support.rig import rigged
from turbofan.core.spec import DagSource, DagSpec, ExternalTask, RunSlot, StreamSpec
from turbofan.core.states import RunType, TaskState
from turbofan.errors import Conflict, Invalid
from turbofan.protocol.commands import (
    AwaitRun,
    ClearTasks,
    ImportDag,
    MarkRun,
    MarkTasks,
    PastRun,
    Selection,
    TriggerRun,
)
from turbofan.protocol.dags import ParsedFile, SyncFile
from turbofan.scheduler.runs.clear import _fed_by
from turbofan.store.queries.runs import RUNS

DAY, NEXT_DAY = (datetime(2024, 1, day, tzinfo=UTC) for day in (1, 2))


@pytest.fixture
def play(database):
    async def scene(scenario):
        async with rigged(database) as rig:
            await scenario(rig)

    return lambda scenario: asyncio.run(scene(scenario))


async def run(rig, dag_id="dag", run_id="r", date=DAY):
    await rig.call(AwaitRun(dag_id, await rig.call(TriggerRun(dag_id, run_id, date))))


def clearing(*task_ids, downstream=False, **options):
    tasks = tuple((task_id, None) for task_id in task_ids) or None
    return ClearTasks(Selection("dag", ("r",), tasks, downstream=downstream), **options)


async def clear(rig, command):
    """What ran, once that is shown to be what both kinds of preview and the reply listed."""
    counts = Counter()
    for touched in await rig.call(replace(command, dry_run="counts")):
        counts[touched.ref.dag_id, touched.ref.run_id, touched.ref.task_id] += touched.count
    preview = await rig.call(replace(command, dry_run=True))
    rig.ran.clear()
    assert await rig.call(command) == preview
    await rig.until(lambda: not rig.fetch(RUNS.where(state=["queued", "running"])))
    ran = [(key.dag_id, key.run_id, key.task_id) for key in rig.ran]
    listed = [(each.ref.dag_id, each.ref.run_id, each.ref.task_id) for each in preview]
    if isinstance(command, MarkTasks):
        ran += [key for key, each in zip(listed, preview, strict=True) if not each.is_side_effect]
    assert Counter(ran) == Counter(listed) == counts
    return sorted("/".join(key).removeprefix("dag/r/") for key in ran)


@pytest.mark.parametrize(
    ("commit", "default", "asked", "moves"),
    [
        (None, False, None, True),
        (None, True, False, False),
        ("c", False, None, False),
        ("c", True, None, True),
        ("c", False, True, True),
        ("c", True, False, False),
    ],
)
def test_the_tasks_of_a_newer_version_run_only_if_listed(play, commit, default, asked, moves):
    async def scenario(rig):
        async def serve(number, *tasks):
            details = {"rerun_with_latest_version": default}
            spec = DagSpec("dag", tasks, is_paused_upon_creation=False, details=details)
            source = DagSource("bundle", "dag.py", commit and f"{commit}{number}")
            await rig.call(SyncFile(ParsedFile(source, (spec,))))

        await serve(1, task("a"), task("b"), task("was_mapped", length=2))
        await run(rig)
        added = task("map", length=2), task("mail"), task("later", start_date=NEXT_DAY)
        await serve(2, task("a"), task("b"), task("was_mapped"), *added)
        new = ["mail", "map", "map", "was_mapped"] if moves else []
        assert await clear(rig, clearing("a", latest_version=asked)) == ["a", *new]

    play(scenario)


def test_a_clear_that_cannot_do_as_it_was_asked_changes_nothing(play):
    async def scenario(rig):
        await rig.serve("dag", task("a"), task("b"))
        await run(rig)
        await rig.serve("dag", task("new"), task("a", "new"))
        for command, cause in [
            (clearing("a", latest_version=False), "cannot stay on its version"),
            (clearing("b", latest_version=False), "cannot stay on its version"),
            (clearing("a", previewed_new_tasks=frozenset()), "new task 'new'"),
        ]:
            with pytest.raises(Conflict, match=cause):
                await rig.call(command)
        assert rig.fetch(RUNS)[0].state == "success"

        release = asyncio.Event()
        rig.before_finish = lambda _: release.wait()
        rig.ran.clear()
        await rig.call(clearing("a", previewed_new_tasks=frozenset({"new"})))
        await rig.until(lambda: rig.ran)
        await rig.serve("dag", task("new"), task("a", "new"), task("newer"))
        with pytest.raises(Conflict, match="prevent_running_task"):
            await rig.call(clearing(refuse_if_running=True))
        with pytest.raises(Conflict, match="cannot move to the latest version"):
            await rig.call(clearing(latest_version=True))
        release.set()
        await rig.call(AwaitRun("dag", "r"))
        assert [key.task_id for key in rig.ran] == ["new", "a"]

    play(scenario)


def test_the_tasks_that_an_imported_run_never_ran_are_listed(play):
    async def scenario(rig):
        await rig.serve("dag", task("a"), task("pending"), task("absent"), task("done"))
        tasks = (
            ("a", -1, TaskState.FAILED),
            ("pending", -1, TaskState.NONE),
            ("done", -1, TaskState.SUCCESS),
        )
        past = PastRun("r", RunType.MANUAL, "failed", RunSlot(DAY, DAY), tasks=tasks)
        await rig.call(ImportDag("dag", False, (past,)))
        assert await clear(rig, clearing("a")) == ["a", "absent", "pending"]

    play(scenario)


def test_only_failed_runs_what_a_cancel_left_undone(play):
    async def scenario(rig):
        await rig.serve("dag", task("a"), task("map", "a", length=3), is_paused_upon_creation=True)
        await rig.call(TriggerRun("dag", "r"))
        await rig.call(MarkRun("dag", "r", "failed"))
        await rig.call(ImportDag("dag", is_paused=False))
        assert await clear(rig, clearing(only_failed=True)) == ["a", "map", "map", "map"]

    play(scenario)


@pytest.mark.parametrize(("upstream", "new"), [(["a"], []), (["a", "check"], ["check"])])
def test_a_mark_lists_what_it_lets_run_and_runs_no_new_code_on_an_old_graph(play, upstream, new):
    async def scenario(rig):
        tasks = task("a"), task("map", "b", length=2)
        await rig.serve("dag", *tasks, task("b", "a"), is_paused_upon_creation=True)
        await rig.call(TriggerRun("dag", "r"))
        await rig.call(MarkRun("dag", "r", "failed"))
        await rig.call(ImportDag("dag", is_paused=False))
        await rig.serve("dag", *tasks, task("check"), task("b", *upstream))
        mark = MarkTasks(Selection("dag", ("r",), (("a", None),)), "success")
        assert await clear(rig, mark) == ["a", "b", *new, "map", "map"]
        assert "a" not in [key.task_id for key in rig.ran]

    play(scenario)


async def serve_chain(rig, depth):
    """From dag to second, on to the next day of third, and back to the start."""

    def marker(*target, **options):
        return task("mark", "first", clears=ExternalTask(*target, **options))

    targets = {
        "dag": marker("second", "first", recursion_depth=depth),
        "second": marker("third", "first", "2024-01-02T01:00:00+01:00"),
        "third": marker("dag", "first", "2024-01-01"),
    }
    lost = task("lost", "first", clears=ExternalTask("nowhere", "first"))
    for dag_id, mark in targets.items():
        await rig.serve(dag_id, task("before"), task("first", "before"), mark, lost)
        await run(rig, dag_id)
        await run(rig, dag_id, "next", NEXT_DAY)


def test_a_clear_follows_markers_through_other_dags_and_round_a_circle(play):
    async def scenario(rig):
        await serve_chain(rig, depth=2)
        places = ("", "second/r/", "third/next/")
        expected = [place + name for place in places for name in ("first", "lost", "mark")]
        assert await clear(rig, clearing("first", downstream=True)) == expected
        assert await clear(rig, clearing("first")) == ["first"]
        assert await clear(rig, clearing(only_failed=True)) == []

    play(scenario)


def test_a_chain_of_markers_past_its_recursion_depth_is_refused_whole(play):
    async def scenario(rig):
        await serve_chain(rig, depth=1)
        with pytest.raises(Invalid, match=r"DAG 'second'.* recursion_depth"):
            await rig.call(clearing())
        assert {each.state for each in rig.fetch(RUNS)} == {"success"}

    play(scenario)


def test_a_marker_whose_date_is_no_date_refuses_the_clear_until_it_is_corrected(play):
    async def scenario(rig):
        await rig.serve("second", task("first"))
        await rig.serve("dag", task("mark", clears=ExternalTask("second", "first", "01.01.2024")))
        await run(rig)
        await run(rig, "second")
        with pytest.raises(Invalid, match=r"mark in run 'r' .* '01.01.2024', which is no date"):
            await rig.call(clearing())
        await rig.serve("dag", task("mark", clears=ExternalTask("second", "first", "2024-01-01")))
        assert await clear(rig, clearing()) == ["mark", "second/r/first"]

    play(scenario)


def test_a_stream_starts_over_behind_a_task_that_may_undo_its_work():
    fed = StreamSpec(inputs=("fetch",))
    run = Core().run(
        task("fetch", stream=StreamSpec()),
        task("truncate", "fetch"),
        task("append", "fetch", stream=fed),
        task("refill", "fetch", "truncate", stream=fed),
    )
    assert _fed_by(run, {"fetch"}) == {"fetch", "append"}
