"""The scheduler and its store under random cancels, clears, marks, edits, backfills and crashes.

No run may succeed with work undone, and no finished work may repeat unless a preview listed it.
`tests/support/books.py` checks that after every commit. A seed always gives the same story.
"""

import logging
import random
import zlib
from contextlib import closing, suppress
from datetime import timedelta
from functools import partial

import pytest
from msgspec.structs import replace

from tests.support.books import ENDED, Books
from tests.support.core import ERROR, OK, START, task
from tests.support.stepped import SteppedScheduler
from turbofan.core import advance, edits
from turbofan.core.outcomes import Failed, Skipped
from turbofan.core.spec import Output, RunSlot, ScheduleSpec, StreamSpec
from turbofan.core.world import World
from turbofan.errors import Conflict, NotFound, TurbofanError
from turbofan.protocol import work
from turbofan.protocol.commands import (
    ClearTasks,
    ControlBackfill,
    CreateBackfill,
    ImportDag,
    MarkRun,
    MarkTasks,
    Selection,
    SetPaused,
    TriggerRun,
)
from turbofan.scheduler.runs import backfill_listing, backfills
from turbofan.settings import Settings
from turbofan.store.database import Database
from turbofan.store.queries.runs import BACKFILLS
from turbofan.store.runs import state_writes
from turbofan.store.tasks import streams

SLOTS = tuple(RunSlot(*[START + timedelta(hours=hours)] * 4) for hours in range(-4, 3))
CHECKPOINT = f"{work.STREAM_PREFIX}checkpoint"
RULES = ["all_success"] * 3 + ["all_done", "none_failed"]


def output_length(run_id):
    return zlib.crc32(run_id.encode()) % 4


def random_tasks(rng):
    tasks = []
    for number in range(rng.randint(3, 6)):
        upstream = [t.task_id for t in tasks if rng.random() < 0.45]
        sources = [t.task_id for t in tasks if t.length is None and not t.is_teardown]
        roll, shape = rng.random(), {}
        if tasks and tasks[-1].mapped_group and roll < 0.7:
            shape = {"length": tasks[-1].length, "mapped_group": tasks[-1].mapped_group}
        elif roll < 0.35:
            shape = {"length": Output(rng.choice(sources)) if sources and roll < 0.2 else 2}
            shape["mapped_group"] = rng.choice([None, f"group{number}"])
        elif roll < 0.45:
            shape = {"is_teardown": True}
        elif roll < 0.65:
            shape = {"stream": StreamSpec(1)}
        if isinstance(length := shape.get("length"), Output):
            upstream.append(length.task_id)
        options = {"trigger_rule": rng.choice(RULES), "retries": rng.randint(0, 1), **shape}
        tasks.append(task(f"t{number}", *dict.fromkeys(upstream), retry_delay_s=0, **options))
    return tasks


class Simulation(SteppedScheduler):
    def __init__(self, database, monkeypatch, seed):
        self.rng = rng = random.Random(seed)
        self.tasks = random_tasks(rng)
        self.books = Books(self.tasks, output_length)
        self.stages = {}
        """How far the worker has got with each attempt."""
        self.reported = []
        self.is_calm = False
        self.has_just_crashed = False
        # So that these small maps and ranges are caught half grown and half listed.
        monkeypatch.setattr(advance, "GROWTH_STEP", rng.choice([1, 100]))
        monkeypatch.setattr(backfill_listing, "PAGE_SLOTS", rng.choice([2, 100]))
        super().__init__(database, monkeypatch)
        self.slots = SLOTS
        self.call(ImportDag("dag", False, last_scheduled=SLOTS[3]))
        self.edit()

    def play(self, moves):
        commands = [self.cancel, self.clear, self.clear, self.mark, self.mark_run, self.edit]
        commands += [self.trigger, self.backfill, self.control_backfill, self.pause, self.pass_time]
        for _ in range(moves):
            if self.rng.random() < 0.3:
                self.catch_up()
                with suppress(Conflict, NotFound):
                    self.rng.choice(commands)()
            else:
                self.work()
        self.is_calm = True
        self.catch_up()
        self.call(SetPaused(("dag",), False))
        for backfill in self.fetch(BACKFILLS.where(is_paused=True)):
            self.call(ControlBackfill(backfill.id, "unpause"))
        self.work_to_the_end()
        self.apply(ClearTasks(Selection("dag", tuple(self.books.runs)), only_failed=True))
        self.work_to_the_end()
        for backfill in self.fetch(BACKFILLS):
            left = len(self.books.previews[backfill.id])
            assert backfill.cancelled_at or (backfill.completed_at and backfill.waiting_runs == 0)
            assert backfill.cancelled_at or left >= backfill.skipped_runs

    def step(self, *, crash=False):
        super().step(crash=crash)
        self.has_just_crashed = crash
        reported, self.reported = self.reported, []
        for attempt, key, result in reported:
            if attempt not in self.killed:
                self.books.note(key, result)
                if result == "skipped":
                    self.books.start_over(key)
        # After a crash, the worker has yet to hear which of its results were committed.
        if not crash:
            with self.database.read() as connection:
                self.books.check(connection)

    def catch_up(self):
        """Have everything answered, so that what a user previews is what the command finds."""
        while self._unanswered:
            self.step()

    # The worker

    def work(self):
        ready = [attempt for attempt in self.attempts if self.stages.get(attempt) != "waiting"]
        for attempt in ready:
            if self.is_calm or self.rng.random() < 0.6:
                self.go_on(attempt)
        roll = 1 if self.is_calm or self.has_just_crashed else self.rng.random()
        if roll < 0.04:
            self.restart()
        self.step(crash=0.04 <= roll < 0.08)

    def go_on(self, attempt):
        stage, key = self.stages.get(attempt), self.attempts[attempt].key
        self.stages[attempt] = "waiting"
        if stage is None:
            self.post(work.Claim(attempt), partial(self.on_claim, attempt, key))
        elif stage == "resuming":
            request = work.Request(attempt, {"type": "GetTaskStateStore", "key": CHECKPOINT})
            self.post(request, partial(self.on_checkpoint_read, attempt, key))
        elif stage == "streaming":
            report = {"type": "ReportStream", "checkpoints": {CHECKPOINT: "some items"}}
            self.post(work.Request(attempt, report), partial(self.on_checkpoint, attempt, key))
        elif stage == "running":
            outcome = (
                OK if self.is_calm else self.rng.choice([OK] * 9 + [ERROR, Failed(), Skipped()])
            )
            result = None
            if outcome == OK:
                result = {"type": "SetXCom", "key": "return_value", "value": 1}
                result |= {name: getattr(key, name) for name in key.__struct_fields__}
                result["mapped_length"] = output_length(key.run_id)
            message = work.Finish(attempt, outcome, result=result)
            self.post(message, partial(self.on_finish, attempt, key, outcome))
        else:
            self.post(work.Gone(attempt), lambda _: self.attempts.pop(attempt))

    def on_claim(self, attempt, key, reply):
        self.stages[attempt] = "over" if isinstance(reply, TurbofanError) else "running"
        if self.stages[attempt] == "running":
            self.books.note_start(key)
            if any(each.stream and each.task_id == key.task_id for each in self.tasks):
                self.stages[attempt] = "resuming"

    def on_checkpoint_read(self, attempt, key, reply):
        self.stages[attempt] = "over" if isinstance(reply, TurbofanError) else "streaming"
        if self.stages[attempt] == "streaming":
            self.books.check_resumption(key, has_checkpoint="value" in reply)

    def on_checkpoint(self, attempt, key, reply):
        self.stages[attempt] = "over" if isinstance(reply, TurbofanError) else "running"
        if self.stages[attempt] == "running":
            self.books.note_checkpoint(key)

    def on_finish(self, attempt, key, outcome, reply):
        self.stages[attempt] = "over"
        if reply is None:
            result = "success" if outcome == OK else "skipped" if outcome == Skipped() else "failed"
            self.reported.append((attempt, key, result))
            if not output_length(key.run_id):
                self.books.note_event(key, "gave nothing to map over")

    def work_to_the_end(self):
        for _ in range(500):
            self.work()
            is_over = all(run.state in ENDED for run in self.books.runs.values())
            if is_over and not (self.attempts or self._unanswered or self.scheduler.idle_s() <= 0):
                return
        raise AssertionError("the runs do not end")

    # The user

    def apply(self, command, result=None):
        """Preview a command and send it. What it lists is entered in the books."""
        preview = self.call(replace(command, dry_run=True))
        # A map that grows, or a backfill that starts a run, may outdate the preview.
        is_at_rest = not self._unanswered and self.scheduler.idle_s() > 0

        def on_reply(reply):
            assert reply == preview or not is_at_rest, f"previewed {preview}, and then did {reply}"
            if isinstance(reply, TurbofanError):
                return
            is_of_run = isinstance(command, MarkRun)
            self.books.edited.update([command.run_id] if is_of_run else command.selection.run_ids)
            for each in reply:
                self.books.forget(each.ref)
                is_marked = result and not each.is_side_effect
                self.books.note_event(each.ref, "marked" if is_marked else "stopped")
                if is_marked:
                    self.books.note(each.ref, result)
                if isinstance(command, ClearTasks) and not command.only_failed:
                    self.books.start_over(each.ref)

        self.post(command, on_reply)
        self.catch_up()

    def some_run(self):
        if not self.books.runs:
            self.trigger()
        return self.rng.choice(list(self.books.runs))

    def some_tasks(self):
        rng = self.rng
        named = ((rng.choice(self.tasks).task_id, rng.choice([None, None, 0, 1])),)
        relatives = {"upstream": rng.random() < 0.2, "downstream": rng.random() < 0.5}
        return Selection("dag", (self.some_run(),), named, **relatives)

    def cancel(self):
        going = [run_id for run_id, run in self.books.runs.items() if run.state not in ENDED]
        if going:
            self.apply(MarkRun("dag", self.rng.choice(going), "failed", only_unfinished=True))

    def clear(self):
        selection = self.some_tasks()
        if self.rng.random() < 0.3:
            selection = replace(selection, tasks=None)
        latest = self.rng.choice([None, None, True, False])
        self.apply(ClearTasks(selection, self.rng.random() < 0.5, latest_version=latest))

    def mark(self):
        state = self.rng.choice(["success", "failed", "skipped"])
        self.apply(MarkTasks(self.some_tasks(), state), result=state)

    def mark_run(self):
        state = self.rng.choice(["success", "failed", "queued"])
        self.apply(
            MarkRun("dag", self.some_run(), state), "success" if state == "success" else None
        )

    def edit(self):
        """Serve a version with some of the tasks, and with other lengths for the plain maps."""
        rng = self.rng
        sources = {t.length.task_id for t in self.tasks if isinstance(t.length, Output)}
        kept = {"t0", *sources, *(t.task_id for t in self.tasks if rng.random() < 0.8)}
        tasks = []
        for each in self.tasks:
            if isinstance(each.length, int):
                each = each if each.mapped_group else replace(each, length=rng.randint(1, 3))
                self.books.lengths[each.task_id].add(each.length)
            if each.task_id in kept:
                tasks.append(replace(each, upstream=tuple(u for u in each.upstream if u in kept)))
        schedule = ScheduleSpec(is_timed=True, catchup=True)
        self.serve(*tasks, schedule=schedule, max_active_runs=2, max_active_tasks=rng.randint(1, 4))

    def trigger(self):
        date = self.rng.choice([None, self.rng.choice(SLOTS[:4]).logical_date])
        self.call(TriggerRun("dag", f"manual{len(self.books.runs)}", date))

    def backfill(self):
        rng = self.rng
        first, last = sorted(rng.choice(SLOTS[:5]).run_after for _ in range(2))
        again = rng.choice(["none", "failed", "completed"])
        command = CreateBackfill("dag", first, last, again, rng.randint(1, 2), rng.random() < 0.3)
        dates, after = [], None
        while True:
            plan = self.call(replace(command, dry_run=True, after=after))
            dates += [slot.logical_date for slot in plan.slots]
            if not (after := plan.goes_on_after):
                break
        existing = {run.logical_date for run in self.books.runs.values()}
        next_id = len(self.fetch(BACKFILLS)) + 1
        self.books.previews[next_id] = {date: date in existing for date in dates}
        self.call(command)

    def control_backfill(self):
        action = self.rng.choice(["pause", "unpause", "cancel"])
        backfill_id = len(self.fetch(BACKFILLS))
        if action == "cancel":
            self.books.edited.update(
                run_id for run_id, run in self.books.runs.items() if run.state == "queued"
            )
        self.call(ControlBackfill(backfill_id, action))
        if action == "cancel":
            self.books.cancelled_backfills.add(backfill_id)

    def pause(self):
        self.call(SetPaused(("dag",), self.rng.random() < 0.3))

    def pass_time(self):
        self.now += timedelta(minutes=40)
        self.step()


def simulate(database, monkeypatch, caplog, seed):
    Simulation(database, monkeypatch, seed).play(moves=120)
    assert not [record.exc_text for record in caplog.records if record.levelno >= logging.ERROR]


@pytest.mark.parametrize("store_settings", ["sqlite"], indirect=True)
@pytest.mark.parametrize("seed", range(10))
def test_no_run_succeeds_with_work_undone_and_no_work_repeats_unlisted(
    database, monkeypatch, caplog, seed
):
    simulate(database, monkeypatch, caplog, seed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("store_settings", "seed"),
    [(("sqlite", "postgresql", "pgbouncer")[seed % 3], seed) for seed in range(10, 300)],
    indirect=["store_settings"],
)
def test_the_same_for_many_more_seeds_on_each_store_in_turn(database, monkeypatch, caplog, seed):
    simulate(database, monkeypatch, caplog, seed)


def forget_that_a_stop_left_work_undone(monkeypatch):
    move = World.move
    monkeypatch.setattr(World, "move", lambda *args, **_: move(*args[:4]))


def lose_that_in_the_store(monkeypatch):
    row = state_writes._instance_row
    monkeypatch.setattr(state_writes, "_instance_row", lambda *a: row(*a) | {"halted": False})


def clear_more_than_the_preview_lists(monkeypatch):
    def clear(world, run, instances, cause, clear=edits.clear):
        clear(world, run, instances and edits.clearable(run.instances()), cause)

    monkeypatch.setattr(edits, "clear", clear)


def keep_the_checkpoints_of_a_cleared_stream(monkeypatch):
    monkeypatch.setattr(streams, "start_over", lambda *_: None)


def let_a_backfill_repeat_whatever_has_ended(monkeypatch):
    def start_run(self, tx, backfill, entry, start=backfills.Backfills._start_run):
        backfill.command = replace(backfill.command, reprocess_behavior="completed")
        return start(self, tx, backfill, replace(entry, exists=True))

    monkeypatch.setattr(backfills.Backfills, "_start_run", start_run)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (forget_that_a_stop_left_work_undone, "work undone"),
        (lose_that_in_the_store, "work undone"),
        (clear_more_than_the_preview_lists, "finished work repeats"),
        (keep_the_checkpoints_of_a_cleared_stream, "passes over items"),
        (let_a_backfill_repeat_whatever_has_ended, "no preview listed"),
    ],
)
def test_the_simulation_finds_a_planted_fault(tmp_path, monkeypatch, caplog, fault, complaint):
    fault(monkeypatch)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(50):
            environ = {"TURBOFAN_HOME": str(tmp_path / str(seed)), "AIRFLOW_HOME": str(tmp_path)}
            with closing(Database(Settings.load(environ))) as database:
                simulate(database, monkeypatch, caplog, seed)
