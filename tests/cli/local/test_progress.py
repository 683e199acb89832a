from turbofan.cli.local.progress import TaskRow
from turbofan.core.states import TaskState


def test_a_map_shows_its_first_failure_at_once_and_goes_on_counting():
    row = TaskRow("load")
    for index, state in enumerate([TaskState.FAILED, TaskState.RUNNING, TaskState.SUCCESS]):
        row.put(index, state)

    assert (row.state, row.is_running, row.is_finished) == (TaskState.FAILED, True, False)
    assert row.details() == "2 of 3 instances, 1 failed, 1 running"
