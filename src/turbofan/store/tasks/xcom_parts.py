"""Large XComs, which are stored in the parts that they came in. See `protocol/values.py`.

Such an XCom's row has no value, and names its upload. Parts that no row names any more, as after a
task was killed while it sent them, go when their XCom or their run is deleted.
"""

from datetime import datetime
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Connection, bindparam, func, select, type_coerce

from turbofan.errors import Invalid
from turbofan.protocol.values import LargeXCom
from turbofan.store.database import upsert
from turbofan.store.tables.base import Json
from turbofan.store.tables.taskdata import xcom_parts, xcoms

Place = dict[str, Any]
"""An XCom's primary key."""

_PLACE = ("run", "task_id", "map_index", "key")
_XCOM_AT_PLACE = [xcoms.c[name] == bindparam(name) for name in _PLACE]
_AT_PLACE = [xcom_parts.c[name] == bindparam(name) for name in _PLACE]
_OF_UPLOAD = [*_AT_PLACE, xcom_parts.c.upload == bindparam("upload")]

_IN_ORDER = (
    select(xcom_parts.c.text)
    .where(*(xcom_parts.c[name] == xcoms.c[name] for name in (*_PLACE, "upload")))
    .order_by(xcom_parts.c.number)
    .correlate(xcoms)
    .subquery()
)
_JOINED = select(func.aggregate_strings(_IN_ORDER.c.text, "")).scalar_subquery()
WHOLE_VALUE = type_coerce(func.coalesce(xcoms.c.value, _JOINED), Json)
"""In a query of `xcoms`, the value, however it is stored."""

_WHOLE = select(WHOLE_VALUE).select_from(xcoms).where(*_XCOM_AT_PLACE)
_UPLOAD = select(xcoms.c.upload).where(*_XCOM_AT_PLACE)
_UPLOAD_IN_USE = _UPLOAD.where(xcoms.c.value.is_(None))
_COUNT = select(func.count()).select_from(xcom_parts).where(*_OF_UPLOAD)
_PART = select(xcom_parts.c.text).where(*_OF_UPLOAD, xcom_parts.c.number == bindparam("number"))
_DELETE = xcom_parts.delete().where(*_AT_PLACE)
_DELETE_REPLACED = _DELETE.where(
    xcom_parts.c.upload == _UPLOAD.scalar_subquery(), xcom_parts.c.upload != bindparam("upload")
)


def put(connection: Connection, place: Place, upload: str, number: int, text: str) -> None:
    upsert(connection, xcom_parts, [place | {"upload": upload, "number": number, "text": text}])


def publish(
    connection: Connection, place: Place, upload: str, parts: int, now: datetime, dag_result: bool
) -> None:
    """Make an upload the XCom's value."""
    params = place | {"upload": upload}
    if not parts or connection.scalar(_COUNT, params) != parts:
        raise Invalid(f"The XCom {place['key']!r} was deleted while it was being stored.")
    connection.execute(_DELETE_REPLACED, params)
    row = params | {"value": None, "dag_result": dag_result, "created_at": now}
    upsert(connection, xcoms, [row])


def read(connection: Connection, place: Place, in_parts: bool) -> Any:
    """The value of a large XCom, or what stands for it. `None` if there is no such XCom."""
    if (upload := connection.scalar(_UPLOAD_IN_USE, place)) is None:
        return None
    if not in_parts:
        return connection.scalar(_WHOLE, place)
    params = place | {"upload": upload}
    return LargeXCom(**params, parts=connection.execute(_COUNT, params).scalar_one()).as_extension()


def read_part(connection: Connection, xcom: LargeXCom, number: int) -> str | None:
    """`None` if the XCom has been replaced or deleted."""
    text: str | None = connection.scalar(_PART, asdict(xcom) | {"number": number})
    return text


def delete(connection: Connection, place: Place) -> None:
    connection.execute(_DELETE, place)
