"""`turbofan variables`."""

import json
import sys
from typing import Annotated, Any, Literal

import typer

from turbofan.cli import options, store
from turbofan.cli.admin import exchange
from turbofan.cli.options import Format, Output
from turbofan.cli.output import plural, say, show, warn
from turbofan.errors import Invalid, NotFound
from turbofan.masking.names import MASK
from turbofan.nesting import check_depth
from turbofan.operations.secrets import VARIABLES
from turbofan.store.secrets import variables
from turbofan.store.secrets.variables import Variable

app = typer.Typer(help="Manage Variables.")

Key = Annotated[str, typer.Argument(metavar="KEY", callback=options.not_an_option)]


@app.command("list")
def list_(
    show_values: Annotated[bool, typer.Option("--show-values", help="Show values too.")] = False,
    hide_sensitive: Annotated[
        bool, typer.Option("--hide-sensitive", help="Mask the values.")
    ] = False,
    output: Output = Format.TABLE,
) -> None:
    """List the stored Variables."""
    if show_values:
        show(
            [
                {"key": v.key, "val": MASK if hide_sensitive else v.value}
                for v in VARIABLES.every(store.actor())
            ],
            output,
        )
    else:
        with store.read() as connection:
            show([{"key": key} for key in variables.keys(connection)], output)


@app.command()
def get(
    key: Key,
    as_json: Annotated[bool, typer.Option("-j", "--json", help="Decode it as JSON.")] = False,
    default: Annotated[
        str | None, typer.Option("-d", "--default", help="Print this if there is none.")
    ] = None,
) -> None:
    """Print a Variable, from AIRFLOW_VAR_* or else the store."""
    value = store.settings().environ.get(f"AIRFLOW_VAR_{key.upper()}")
    if value is None:
        try:
            value = VARIABLES.get(store.actor(), key).value or ""
        except NotFound:
            if default is None:
                raise
            value, as_json = default, False
    if as_json:
        try:
            value = _as_text(json.loads(value))
        except (ValueError, RecursionError) as error:
            raise Invalid(f"Variable {key!r} is not JSON: {error}. Leave out --json.") from None
    if sys.stdout.isatty():
        say(value)
    else:
        print(value)


@app.command("set", context_settings=options.NEGATIVE_NUMBERS)
def set_(
    key: Key,
    value: Annotated[str, typer.Argument(metavar="VALUE", callback=options.not_an_option)],
    description: Annotated[str | None, typer.Option()] = None,
    as_json: Annotated[
        bool, typer.Option("-j", "--json", help="Store the value as a JSON string.")
    ] = False,
) -> None:
    """Create or change a Variable."""
    actor = store.actor()
    if description is None and (old := VARIABLES.find(actor, key)):
        description = old.description
    VARIABLES.put(actor, [Variable(key, json.dumps(value) if as_json else value, description)])
    say(f"Set Variable {key!r}.")


@app.command()
def delete(key: Key) -> None:
    """Delete a Variable."""
    VARIABLES.delete(store.actor(), key)
    say(f"Deleted Variable {key!r}.")


@app.command("import")
def import_(
    file: options.ImportFile,
    action: Annotated[
        Literal["overwrite", "fail", "skip"],
        typer.Option("-a", "--action-on-existing-key", help="What to do with a key that exists."),
    ] = "overwrite",
    literal: exchange.EnvReading = None,
) -> None:
    """Import Variables from a .json, .yaml or .env file, all or nothing."""
    found = [_from_entry(*entry) for entry in exchange.read_entries(file, literal).items()]
    written = VARIABLES.put(store.actor(), found, action)
    say(f"Imported {plural(len(found) - len(written.skipped), 'Variable')}.")
    if written.skipped:
        warn(f"These exist, and were kept: {', '.join(written.skipped)}.")


@app.command()
def export(file: options.ExportFile) -> None:
    """Export every Variable, secret or not."""
    format = exchange.format_of(file)
    entries = {
        v.key: v.value if format == "env" else _to_entry(v) for v in VARIABLES.every(store.actor())
    }
    exchange.write_entries(file, entries, format)
    warn(f"Exported {plural(len(entries), 'Variable')}.")


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _from_entry(key: str, entry: Any) -> Variable:
    # With any other key beside these two, the object is the value itself, and none of it is lost.
    if isinstance(entry, dict) and "value" in entry and entry.keys() <= {"value", "description"}:
        description = entry.get("description")
        return Variable(
            key, _as_text(entry["value"]), None if description is None else _as_text(description)
        )
    return Variable(key, _as_text(entry))


def _to_entry(variable: Variable) -> Any:
    """JSON is exported as a structure, unless that would change it, as from 1.10 to 1.1."""
    value: Any = variable.value or ""
    try:
        decoded = json.loads(value)
        check_depth({variable.key: {"value": decoded}})
        again = json.dumps(decoded, ensure_ascii=value.isascii(), allow_nan=False)
        if isinstance(decoded, dict | list):
            value = decoded if "".join(again.split()) == "".join(value.split()) else value
        elif again == value and not isinstance(decoded, str):
            value = decoded
    except (ValueError, RecursionError):
        pass
    if variable.description or (isinstance(value, dict) and "value" in value):
        return {"value": value, "description": variable.description}
    return value
