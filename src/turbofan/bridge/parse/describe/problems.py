"""An exception from a DAG file, as a message with the user's file and line and a remedy."""

import traceback

from airflow.exceptions import AirflowClusterPolicyViolation
from airflow.sdk import DAG

from turbofan.bridge.parse.describe import remedies
from turbofan.bridge.parse.origins import Origin, is_users
from turbofan.bridge.patches.dags import origin_of
from turbofan.bridge.sdk import redact
from turbofan.errors import TurbofanError
from turbofan.protocol.dags import Problem

MAX_MESSAGE_CHARS = 2000
MAX_FRAMES = 10


class Refused(TurbofanError):
    """A DAG, or one of its tasks, cannot run as it is written."""

    def __init__(self, message: str, task_id: str | None = None) -> None:
        super().__init__(message)
        self.task_id = task_id


def explain(error: BaseException, file: str, dag: DAG | None = None) -> Problem:
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename == file or is_users(frame.filename)
    ][-MAX_FRAMES:]
    if isinstance(error, SyntaxError) and error.filename and is_users(error.filename):
        origin = Origin(error.filename, error.lineno)
    elif dag is not None and (not frames or isinstance(error, Refused)):
        origin = origin_of(dag, error.task_id if isinstance(error, Refused) else None)
    elif frames:
        origin = Origin(frames[-1].filename, frames[-1].lineno)
    else:
        origin = Origin(file)
    return Problem(
        _masked(_message(error))[:MAX_MESSAGE_CHARS],
        *origin,
        dag_id=None if dag is None else dag.dag_id,
        traceback=_masked("".join(traceback.format_list(frames))),
    )


def _message(error: BaseException) -> str:
    if isinstance(error, TurbofanError):
        return str(error)
    if isinstance(error, AirflowClusterPolicyViolation):
        return f"A cluster policy refuses this DAG: {error}"
    if isinstance(error, SystemExit):
        return (
            f"The file exits, with {error.code!r}, while it is loaded. "
            'Move that code into a task, or under `if __name__ == "__main__":`.'
        )
    detail = error.msg if isinstance(error, SyntaxError) else str(error)
    cause = f"{type(error).__name__}: {detail}".removesuffix(": ")
    remedy = remedies.for_error(error)
    return f"{cause.rstrip('. ')}. {remedy}" if remedy else cause


def _masked(text: str) -> str:
    return str(redact(text)).encode(errors="backslashreplace").decode()
