"""The audit log, as Airflow's event logs."""

from typing import Annotated

import msgspec
from fastapi import Depends

from turbofan.api.bodies import Integer, Moment
from turbofan.api.context import Asker
from turbofan.api.routing import V2, Document, Router
from turbofan.api.search import Filter, Query, Search, Text, patterns, sortable
from turbofan.operations import audit
from turbofan.store.access.audit import AuditEntry

router = Router(V2 + "/eventLogs")

_NAMES = ("dag_id", "task_id", "run_id", "owner", "event")
_LISTING = Search(
    {
        **{name: Filter() for name in _NAMES},
        **{key: found for name in _NAMES for key, found in patterns(name).items()},
        "map_index": Filter(Integer),
        # No entry is about one try, so none matches.
        "try_number": Filter(Integer, lambda _number: {"id": []}),
        "included_events": Filter(list[Text], "event"),
        "excluded_events": Filter(list[Text], "event_not"),
        "before": Filter(Moment, "at_lt"),
        "after": Filter(Moment, "at_gt"),
    },
    sortable(
        "id", "logical_date", *_NAMES, event_log_id="id", when="at", dttm="at", extra="details"
    ),
)


@router.get("")
def list_entries(actor: Asker, query: Annotated[Query, Depends(_LISTING)]) -> Document:
    with actor.backend.read() as connection:
        page = query.page(connection, audit.visible_to(actor))
    return {"event_logs": [_document(entry) for entry in page.items], **page.totals}


@router.get("/{entry_id}")
def show_entry(actor: Asker, entry_id: Integer) -> Document:
    wanted = audit.visible_to(actor).where(id=entry_id)
    with actor.backend.read() as connection:
        return _document(wanted.require(connection, f"There is no event log {entry_id}."))


def _document(entry: AuditEntry) -> Document:
    return {
        "event_log_id": entry.id,
        "when": entry.at,
        **{name: getattr(entry, name) for name in (*_NAMES, "map_index", "logical_date")},
        "try_number": None,
        "extra": msgspec.json.encode({"via": entry.face, **entry.details}).decode(),
    }
