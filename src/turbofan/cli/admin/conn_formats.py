"""A Connection as a URI and as JSON, in the forms that Airflow reads and writes."""

import json
import re
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import msgspec
from msgspec.structs import asdict

from turbofan.errors import Invalid
from turbofan.nesting import check_depth
from turbofan.store.secrets.connections import Conn

WHOLE_EXTRA = "__extra__"


def parse(conn_id: str, value: Any) -> Conn:
    """From a URI, from fields, or from fields as JSON text."""
    if isinstance(value, str):
        value = unquoted(value)
    if isinstance(value, str) and value.startswith("{"):
        try:
            value = json.loads(value)
            check_depth(value)
        except (ValueError, RecursionError) as error:
            raise Invalid(f"Connection {conn_id!r} is not valid JSON: {error}.") from None
    if isinstance(value, str):
        return from_uri(conn_id, value)
    if isinstance(value, dict):
        return from_fields(conn_id, value)
    raise Invalid(f"Connection {conn_id!r} must be a URI or an object with a conn_type.")


def unquoted(text: str) -> str:
    """Neither a URI nor a JSON object begins with a quote, so quotes around one are a file's."""
    return re.sub(r"""^(['"])(.*)\1$""", r"\2", text.strip())


def from_fields(conn_id: str, given: dict[str, Any]) -> Conn:
    name = f"Connection {conn_id!r}"
    fields = {key: value for key, value in given.items() if value is not None}
    if fields.setdefault("conn_id", conn_id) != conn_id:
        raise Invalid(f"{name} has the conn_id {fields['conn_id']!r} inside. Make them the same.")
    if "extra_dejson" in fields and "extra" not in fields:
        fields["extra"] = fields.pop("extra_dejson")
    if not isinstance(fields.get("extra", ""), str):
        fields["extra"] = json.dumps(fields["extra"])
    if fields.get("port") == "":
        del fields["port"]
    if "uri" in fields:
        from_link = to_fields(from_uri(conn_id, str(fields.pop("uri"))))
        if both := sorted(key for key in fields if from_link.get(key)):
            raise Invalid(f"{name} gives its {both[0]} both in the URI and beside it. Keep one.")
        fields = from_link | fields
    if unknown := sorted(fields.keys() - Conn.__struct_fields__):
        known = ", ".join(Conn.__struct_fields__[1:])
        raise Invalid(f"{name} has the unknown field {unknown[0]!r}. The fields are {known}.")
    # A login or a password that is all digits is easily written without quotes.
    fields |= {key: str(value) for key, value in fields.items() if type(value) is int}
    try:
        return msgspec.convert(fields, Conn, strict=False)
    except msgspec.ValidationError as error:
        raise Invalid(f"{name} is not valid: {error}.") from None


def to_fields(conn: Conn) -> dict[str, Any]:
    return {key: value for key, value in asdict(conn).items() if key != "conn_id"}


def from_uri(conn_id: str, uri: str) -> Conn:
    # The message leaves the URI out, since it holds the password.
    invalid = Invalid(
        f"The URI of Connection {conn_id!r} must be like type://login:password@host:port/schema, "
        "with any of : / ? # @ in a part percent-encoded."
    )
    conn_type, separator, rest = uri.strip().partition("://")
    protocol, has_protocol, address = rest.partition("://")
    if not (has_protocol and _is_scheme(protocol)):
        protocol, address = "", rest
    try:
        parts = urlsplit(f"//{address}")
        port = parts.port
    except ValueError:
        raise invalid from None
    in_query = "@" in parts.query.partition("=")[0]
    if not (separator and _is_scheme(conn_type)) or "#" in uri or "@" in parts.path or in_query:
        raise invalid
    place = parts.netloc.rpartition("@")[2]
    host = unquote(place[1:].partition("]")[0] if place[:1] == "[" else place.partition(":")[0])
    return Conn(
        conn_id,
        usual_type(conn_type.lower()),
        host=(f"{protocol}://{host}" if protocol and host else host) or None,
        schema=unquote(parts.path[1:]) or None,
        login=unquote(parts.username or "") or None,
        password=unquote(parts.password or "") or None,
        port=port,
        extra=_extra_of(parts.query) if parts.query else None,
    )


def to_uri(conn: Conn) -> str:
    uri = quote(conn.conn_type.lower().replace("_", "-"), safe="+") + "://"
    if conn.login or conn.password:
        uri += quote(conn.login or "", safe="")
        uri += f":{quote(conn.password, safe='')}@" if conn.password else "@"
    uri += quote(conn.host or "", safe="")
    if conn.port is not None:
        uri += f":{conn.port}"
    if conn.schema or conn.extras():
        uri += "/" + quote(conn.schema or "", safe="")
    if extras := conn.extras():
        is_flat = WHOLE_EXTRA not in extras and all(isinstance(v, str) for v in extras.values())
        survives = is_flat and _extra_of(urlencode(extras)) == json.dumps(extras)
        uri += "?" + urlencode(extras if survives else {WHOLE_EXTRA: conn.extra})
    return uri


def usual_type(conn_type: str) -> str:
    """The name that providers know, for one that is spelled as in a URI."""
    return "postgres" if conn_type == "postgresql" else conn_type.replace("-", "_")


def _is_scheme(text: str) -> bool:
    return text[:1].isalpha() and all(char.isalnum() or char in "+-._" for char in text)


def _extra_of(query: str) -> str:
    pairs = dict(parse_qsl(query, keep_blank_values=True))
    if WHOLE_EXTRA in pairs:
        return pairs[WHOLE_EXTRA]
    return json.dumps({key: _json_or_text(value) for key, value in pairs.items()})


def _json_or_text(text: str) -> Any:
    try:
        value = json.loads(text)
        check_depth([value])
    except (ValueError, RecursionError):
        return text
    return value
