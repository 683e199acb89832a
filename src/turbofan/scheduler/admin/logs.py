"""Takes in the logs that are kept in the store."""

from turbofan.protocol.logs import AppendLog
from turbofan.scheduler.turn import Turn, handles
from turbofan.store.tasks import logs


@handles(AppendLog, read_only=True)
def append_log(turn: Turn, chunk: AppendLog) -> None:
    """Also from a try that has been given up: its last lines say what it did meanwhile."""
    logs.append(turn.connection, chunk)
