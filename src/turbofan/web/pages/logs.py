"""A try's log: the page, the pieces that the page fetches, and the whole file."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from turbofan import startup
from turbofan.errors import NotFound
from turbofan.logs import (
    LEVELS,
    LogFilter,
    LogLine,
    LogPiece,
    read_after,
    read_before,
    read_whole,
)
from turbofan.store.queries.instances import Try
from turbofan.store.tasks.logs import log_file
from turbofan.web import text, urls
from turbofan.web.pages.task import Task, TaskView, mapped, tab

router = APIRouter()

LINES_A_PIECE = 500
LARGEST_OFFSET = 2**62


class ShownLine(NamedTuple):
    at: datetime | None
    level: str
    event: str
    item: object
    fields: dict[str, str]
    traceback: str


@tab(router, "")
def log(view: Task) -> Response:
    if view.instance is None:
        return mapped(view)
    shown = view.shown_try
    if shown is None:
        return view.page("task/log.html")
    # A page that is refreshing keeps the lines that it has, and fetches new ones itself.
    limit = 0 if view.visit.is_fetch else LINES_A_PIECE
    wanted = _filter(view)
    piece = read_before(_file(view, shown), None, limit, wanted, view.masker)
    source = urls.task(
        view.ref,
        "log",
        try_number=shown.try_number,
        q=wanted.text,
        level=wanted.min_level,
        item=wanted.item,
    )
    return view.page(
        "task/log.html",
        source=source,
        levels=LEVELS,
        phases=startup.PHASES,
        verdict=shown.startup and startup.verdict([shown.startup]),
        **_shown(piece),
    )


@tab(router, "/log")
def more(view: Task) -> Response:
    form, file = view.visit.form, _file(view, view.shown_try)
    after, before = (form.integer(name, most=LARGEST_OFFSET) for name in ("after", "before"))
    if after is None:
        piece = read_before(file, before, LINES_A_PIECE, _filter(view), view.masker)
    else:
        piece = read_after(file, after, LINES_A_PIECE, _filter(view), view.masker)
    return view.visit.page("task/piece.html", **_shown(piece))


@tab(router, "/log/download")
def download(view: Task) -> Response:
    file = _file(view, view.shown_try)
    if not file.exists():
        raise NotFound(f"This try of {view.ref} has no log.")

    name = urls.segment(f"{view.ref}.log").replace(":", "%3A")
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
    # The file may grow meanwhile, so no length is promised.
    return StreamingResponse(
        read_whole(file, view.masker), media_type="application/x-ndjson", headers=headers
    )


def _file(view: TaskView, of: Try | None) -> Path:
    if of is None:
        raise NotFound(f"{view.ref} has not run yet, so it has no log.")
    database = view.visit.backend.database
    return log_file(database, of.dag_id, of.run_id, of.task_id, of.map_index, of.try_number)


def _filter(view: TaskView) -> LogFilter:
    form = view.visit.form
    return LogFilter(form.choice("level", LEVELS), form.optional("q"), form.integer("item"))


def _shown(piece: LogPiece) -> dict[str, Any]:
    lines = [_line(line) for line in piece.lines if not line.event.startswith("::endgroup::")]
    return {"piece": piece, "lines": lines}


def _line(line: LogLine) -> ShownLine:
    at = None
    with suppress(ValueError):
        at = datetime.fromisoformat(line.timestamp or "")
    fields = {k: text.clipped(str(v)) for k, v in line.own_fields.items()}
    return ShownLine(
        at,
        line.level if line.level in LEVELS else "info",
        text.clipped(line.event.removeprefix("::group::")),
        line.fields.get("item"),
        fields,
        text.clipped(line.traceback),
    )
