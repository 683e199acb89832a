"""What a test's process asks of its engine. See `bridge.testing`."""

from msgspec import Struct

from turbofan.protocol.commands import TriggerRun
from turbofan.protocol.dags import ParsedFile

DAG_TEST_REQUEST = "DagTest"
"""The type of a request whose `order` is a `DagTest` in JSON. It is answered at the run's end."""


class DagTest(Struct, frozen=True):
    files: tuple[ParsedFile, ...]
    trigger: TriggerRun
    waived: tuple[str, ...]
    """The tasks that succeed without running."""
