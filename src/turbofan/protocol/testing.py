"""What a test's process asks of its engine. See `bridge.testing`."""

from typing import Literal

from msgspec import Struct

from turbofan.protocol.commands import TriggerRun
from turbofan.protocol.dags import ParsedFile
from turbofan.protocol.messages import Repeatable

DAG_TEST_REQUEST = "DagTest"
"""The type of a request whose `order` is a `DagTest` in JSON. It is answered at the run's end."""


class TaskTest(Struct, frozen=True):
    task_id: str
    map_index: int | None
    mark: Literal["success", "failed", "skipped"] | None = None
    """A state that it gets without running."""


class DagTest(Struct, frozen=True):
    files: tuple[ParsedFile, ...]
    trigger: TriggerRun
    waived: tuple[str, ...] = ()
    """The tasks that succeed without running."""
    task: TaskTest | None = None
    """With this, the run that `trigger` names exists already, and only this task is changed."""


class AdoptRun(Repeatable[None]):
    """Moves a finished run to the sender, and to the version of its DAG that the sender offered."""

    dag_id: str
    run_id: str
