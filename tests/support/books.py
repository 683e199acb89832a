"""What a simulated user and worker know has been done, and the checks of the store against that.

The books are kept from previews and from the worker's own results. They trust no state, cause or
flag of the scheduler, except that an instance which it has removed has no result.
"""

from collections import defaultdict

from turbofan.core.spec import Output
from turbofan.store.dags.specs import load_spec
from turbofan.store.tables.runs import backfill_runs, runs, task_instances

ENDED = ("success", "failed")


class Books:
    def __init__(self, tasks, output_length):
        self.results = defaultdict(dict)
        """For each run id, what each task and index last came to, by its work or by a mark."""
        self.lengths = defaultdict(set)
        """The fixed lengths that each task has had in any version."""
        self.previews = {}
        """For each backfill, the dates that its preview listed and that it has not started."""
        self.cancelled_backfills = set()
        self.edited = set()
        """The runs that a command has named since the last check."""
        self.runs = {}
        self._output_length = output_length
        self._checkpoints = defaultdict(set)
        self._history = defaultdict(set)
        self._started_by_backfills = set()
        self._ancestors = {}
        for task in tasks:
            above = (self._ancestors[parent] for parent in task.upstream)
            self._ancestors[task.task_id] = set(task.upstream).union(*above)

    def note(self, key, result):
        self.results[key.run_id][key.task_id, key.map_index] = result
        self.note_event(key, result)
        if result == "success":
            self.start_over(key)

    def note_event(self, key, event):
        """Remember what may explain why the tasks after this one never ran."""
        self._history[key.run_id, event].add(key.task_id)

    def forget(self, key):
        return self.results[key.run_id].pop((key.task_id, key.map_index), None)

    def note_start(self, key):
        assert self.forget(key) in (None, "failed"), f"finished work repeats: {key}"

    def note_checkpoint(self, key):
        self._checkpoints[key.run_id].add(key.task_id)

    def start_over(self, key):
        self._checkpoints[key.run_id].discard(key.task_id)

    def check_resumption(self, key, has_checkpoint):
        if key.task_id in self._checkpoints[key.run_id]:
            assert has_checkpoint, f"finished work repeats: the committed items of {key}"
        else:
            assert not has_checkpoint, f"work undone: {key} passes over items that were cleared"

    def check(self, connection):
        rows = {row.id: row for row in connection.execute(runs.select())}
        self._check_backfills(connection, rows)
        for run in rows.values():
            before = self.runs.get(run.run_id)
            if before and before.state in ENDED and run.run_id not in self.edited:
                assert run.state == before.state, f"an ended run changed unasked: {run.run_id}"
            if before is None or before.revision != run.revision:
                self._check_run(connection, run)
            self.runs[run.run_id] = run
        self.edited.clear()

    def _check_backfills(self, connection, rows):
        started = {(row.backfill_id, row.run) for row in connection.execute(backfill_runs.select())}
        assert started >= self._started_by_backfills, "a backfill lost the record of a run"
        for backfill_id, run_pk in started - self._started_by_backfills:
            run = rows[run_pk]
            assert backfill_id not in self.cancelled_backfills, "a cancelled backfill went on"
            existed = self.previews[backfill_id].pop(run.logical_date, None)
            assert existed or (existed is False and run.run_id not in self.runs), (
                f"finished work repeats: no preview listed {run.run_id}"
            )
            self.results[run.run_id].clear()
            self._checkpoints[run.run_id].clear()
            self.edited.add(run.run_id)
        self._started_by_backfills = started

    def _check_run(self, connection, run):
        states = defaultdict(dict)
        for row in connection.execute(task_instances.select().filter_by(run=run.id)):
            if row.state == "removed":
                self.results[run.run_id].pop((row.task_id, row.map_index), None)
                self._checkpoints[run.run_id].discard(row.task_id)
            else:
                states[row.task_id][row.map_index] = row.state
        if run.state != "success":
            return
        for task in load_spec(connection, run.version_id).tasks:
            found = states[task.task_id]
            undone = f"a run succeeded with work undone: {task.task_id} is {found} in {run.run_id}"
            assert -1 in found or any(
                sorted(found) == list(range(length)) for length in self._lengths(run, task)
            ), undone
            assert all(self._explains(run, task, *each) for each in found.items()), undone

    def _lengths(self, run, task):
        if isinstance(task.length, Output):
            return {self._output_length(run.run_id)}
        return self.lengths[task.task_id]

    def _explains(self, run, task, index, state):
        """Whether an instance came to its state by its own work, a mark, or its trigger rule."""

        def happened_above(*events):
            above = self._ancestors[task.task_id]
            return any(above & self._history[run.run_id, event] for event in events)

        if self.results[run.run_id].get((task.task_id, index)) == state:
            return True
        if state == "skipped":
            return happened_above("skipped", "gave nothing to map over")
        return state == "upstream_failed" and happened_above("failed", "marked", "stopped")
