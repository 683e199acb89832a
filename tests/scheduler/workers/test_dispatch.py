"""Which attempt a worker is told is the last to need its parse."""

import pytest

from tests.support.core import task
from tests.support.stepped import SteppedScheduler
from turbofan.protocol.commands import TriggerRun

LINE = [task("a"), task("b", "a")]


@pytest.mark.parametrize(
    ("tasks", "options", "runs", "last"),
    [
        ([task("a")], {}, 1, ["a"]),
        (LINE, {}, 1, ["b"]),
        ([task("a"), task("b")], {}, 1, []),
        (LINE, {"hooked_states": ("success",)}, 1, []),
        (LINE, {}, 2, []),
    ],
)
def test_an_attempt_is_last_if_no_task_callback_or_run_can_follow(
    database, monkeypatch, tasks, options, runs, last
):
    site, starts = SteppedScheduler(database, monkeypatch), []
    site.serve(*tasks, **options)
    for _ in range(runs):
        site.call(TriggerRun("dag"))
    site.settle()
    while site.attempts:
        starts += site.attempts.values()
        site.finish_attempts()

    assert len(starts) == len(tasks) * runs
    assert [start.key.task_id for start in starts if start.is_last] == last
