"""`turbofan connections`."""

import json
from typing import Annotated, Any, Literal

import typer
from msgspec.structs import replace

from turbofan.cli import options, store
from turbofan.cli.admin import conn_formats, exchange
from turbofan.cli.options import Format, Output
from turbofan.cli.output import plural, say, show, warn
from turbofan.errors import Invalid
from turbofan.masking.names import MASK
from turbofan.nesting import is_too_deep
from turbofan.operations.secrets import CONNECTIONS, add_default_connections
from turbofan.store.secrets.connections import Conn

app = typer.Typer(help="Manage Connections.")

ConnId = Annotated[str, typer.Argument(metavar="CONN_ID")]
Field = Annotated[str | None, typer.Option()]
Color = Annotated[str, typer.Option(hidden=True)]


@app.command()
def create_default_connections() -> None:
    """Add those of Airflow's default Connections that do not exist yet."""
    say(f"Added {plural(len(add_default_connections(store.actor()).created), 'Connection')}.")


@app.command("list")
def list_(
    show_values: Annotated[bool, typer.Option("--show-values", help="Show every field.")] = False,
    hide_sensitive: Annotated[
        bool, typer.Option("--hide-sensitive", help="Mask passwords and extras.")
    ] = False,
    output: Output = Format.TABLE,
) -> None:
    """List the stored Connections."""
    if show_values:
        show([_row(_hidden(conn) if hide_sensitive else conn) for conn in _every()], output)
    else:
        show([{"conn_id": conn.conn_id, "conn_type": conn.conn_type} for conn in _every()], output)


@app.command()
def get(conn_id: ConnId, output: Output = Format.TABLE, color: Color = "auto") -> None:
    """Show a Connection with its secrets, from AIRFLOW_CONN_* or else the store."""
    if value := store.settings().environ.get(f"AIRFLOW_CONN_{conn_id.upper()}"):
        conn = conn_formats.parse(conn_id, value)
    else:
        conn = CONNECTIONS.get(store.actor(), conn_id)
    show([_row(conn)], output)


@app.command()
def add(
    conn_id: ConnId,
    conn_uri: Annotated[str | None, typer.Option(help="All of it, as a URI.")] = None,
    conn_json: Annotated[str | None, typer.Option(help="All of it, as JSON.")] = None,
    conn_type: Field = None,
    conn_description: Field = None,
    conn_host: Field = None,
    conn_login: Field = None,
    conn_password: Field = None,
    conn_schema: Field = None,
    conn_port: Annotated[int | None, typer.Option()] = None,
    conn_extra: Annotated[str | None, typer.Option(metavar="JSON")] = None,
) -> None:
    """Add a Connection from a URI, from JSON, or field by field."""
    if not (conn_uri or conn_json or conn_type):
        raise Invalid("Give --conn-uri, --conn-json or --conn-type.")
    flags = {
        "uri": conn_uri,
        "conn_type": conn_type,
        "description": conn_description,
        "host": conn_host,
        "login": conn_login,
        "password": conn_password,
        "schema": conn_schema,
        "port": conn_port,
        "extra": conn_extra,
    }
    fields = options.json_object(conn_json, "--conn-json")
    if isinstance(fields.get("conn_type"), str):
        fields["conn_type"] = conn_formats.usual_type(fields["conn_type"])
    for name, value in flags.items():
        if value is not None and fields.setdefault(name, value) != value:
            raise Invalid(f"The {name} is given both in --conn-json and as a flag. Keep one.")
    CONNECTIONS.put(store.actor(), [conn_formats.from_fields(conn_id, fields)], "fail")
    say(f"Added Connection {conn_id!r}.")


@app.command()
def delete(conn_id: ConnId, color: Color = "auto") -> None:
    """Delete a Connection."""
    CONNECTIONS.delete(store.actor(), conn_id)
    say(f"Deleted Connection {conn_id!r}.")


@app.command("test")
def try_out(conn_id: ConnId) -> None:
    """Connect with the provider's hook. The exit status is 1 if that fails."""
    from turbofan.cli.local.launch import launch

    if store.settings().airflow.get("core", "test_connection").lower() != "enabled":
        raise Invalid("Testing Connections is off. Set AIRFLOW__CORE__TEST_CONNECTION=Enabled.")
    with launch(store.settings()) as launched:
        from turbofan.cli.local import trials

        error = trials.connect(launched, conn_id)
    say(f"Connection {conn_id!r} " + ("works." if error is None else f"failed: {error}"))
    raise typer.Exit(0 if error is None else 1)


@app.command("import")
def import_(
    file: options.ImportFile,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the Connections that exist.")
    ] = False,
    literal: exchange.EnvReading = None,
) -> None:
    """Import Connections from a .json, .yaml or .env file, all or nothing."""
    entries = exchange.read_entries(file, literal, conn_formats.unquoted)
    found = [conn_formats.parse(*entry) for entry in entries.items()]
    written = CONNECTIONS.put(store.actor(), found, "overwrite" if overwrite else "skip")
    say(f"Imported {plural(len(found) - len(written.skipped), 'Connection')}.")
    if written.skipped:
        warn(f"These exist, and were kept: {', '.join(written.skipped)}. Pass --overwrite.")


@app.command()
def export(
    file: options.ExportFile,
    file_format: Annotated[
        Literal["json", "yaml", "env"] | None,
        typer.Option("--file-format", "--format", help="Default: by the file's ending."),
    ] = None,
    serialization_format: Annotated[
        Literal["uri", "json"], typer.Option(help="The form of each line of a .env file.")
    ] = "uri",
) -> None:
    """Export every Connection, with its secrets."""
    format = file_format or exchange.format_of(file)
    entries: dict[str, Any] = {}
    for conn in _every():
        fields = conn_formats.to_fields(conn)
        if format != "env":
            entries[conn.conn_id] = fields
        elif serialization_format == "json":
            entries[conn.conn_id] = json.dumps(fields)
        else:
            entries[conn.conn_id] = conn_formats.to_uri(conn)
    exchange.write_entries(file, entries, format)
    warn(f"Exported {plural(len(entries), 'Connection')}.")


def _every() -> list[Conn]:
    return CONNECTIONS.every(store.actor())


def _hidden(conn: Conn) -> Conn:
    extra = json.dumps(dict.fromkeys(conn.extras(), MASK))
    return replace(conn, password=conn.password and MASK, extra=extra)


def _row(conn: Conn) -> dict[str, Any]:
    fields = {"conn_id": conn.conn_id, **conn_formats.to_fields(conn)}
    del fields["extra"]
    uri = conn_formats.to_uri(conn)
    extras = conn.extra if is_too_deep(conn.extras()) else conn.extras()
    return fields | {"extra_dejson": extras, "get_uri": uri.replace("%2A%2A%2A", MASK)}
