"""The log of a try. It is sent as it is read, so its size costs no memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from fastapi import Header, Response
from fastapi.responses import StreamingResponse

from turbofan.api.bodies import Integer
from turbofan.api.context import Api
from turbofan.api.documents import line_document
from turbofan.api.routes.instances import find_try
from turbofan.api.routing import TASK, V2, Document, Router, negotiate
from turbofan.core.states import FINISHED, TaskState
from turbofan.errors import Invalid
from turbofan.logs import read_after, read_before
from turbofan.masking.masker import Masker
from turbofan.operations.masking import masker_of
from turbofan.store.queries.instances import InstanceRecord
from turbofan.store.tasks.logs import log_file

router = Router(V2)

NDJSON = "application/x-ndjson"
_SILENT = FINISHED | {TaskState.NONE, TaskState.UP_FOR_RETRY}


@router.get(TASK + "/logs/{try_number}")
def show_log(
    api: Api,
    dag_id: str,
    run_id: str,
    task_id: str,
    try_number: Integer,
    map_index: Integer = -1,
    full_content: bool = False,
    token: str = "",
    accept: Annotated[str, Header()] = "*/*",
) -> Response:
    """Every reply goes to the present end of the log, so `full_content` always holds."""
    media_type = negotiate(accept, "application/json", NDJSON)
    if token and not (token.isascii() and token.isdigit() and len(token) < 16):
        raise Invalid("The token is not a continuation token that this API gave out.")
    # The state is read first, so that no line can come between the end seen and "no more".
    found = find_try(api, dag_id, run_id, task_id, map_index, try_number)
    path = log_file(api.database, dag_id, run_id, task_id, map_index, try_number)
    end = read_before(path, limit=0).end
    batches = _batches(path, int(token or 0), end, masker_of(api, [found.run]))
    is_latest = isinstance(found, InstanceRecord)
    next_token = str(end) if is_latest and found.state not in _SILENT else None
    if media_type == NDJSON:
        headers = {"Airflow-Continuation-Token": next_token} if next_token else None
        lines = map(msgspec.json.Encoder().encode_lines, batches)
        return StreamingResponse(lines, headers=headers, media_type=NDJSON)
    return StreamingResponse(_as_one_document(batches, next_token), media_type=media_type)


def _batches(path: Path, offset: int, end: int, masker: Masker) -> Iterator[list[Document]]:
    while offset < end and (piece := read_after(path, offset, limit=5000, masker=masker)).lines:
        yield [line_document(line) for line in piece.lines if line.offset < end]
        offset = piece.end


def _as_one_document(batches: Iterator[list[Document]], token: str | None) -> Iterator[bytes]:
    yield b'{"content":['
    for number, batch in enumerate(batches):
        yield (b"," if number else b"") + msgspec.json.encode(batch)[1:-1]
    yield b'],"continuation_token":' + msgspec.json.encode(token) + b"}"
