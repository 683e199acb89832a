"""`turbofan pools`."""

from typing import Annotated, Any

import msgspec
import typer

from turbofan.cli import options, store
from turbofan.cli.admin import exchange
from turbofan.cli.options import Format, Output
from turbofan.cli.output import plural, say, show, warn
from turbofan.core.pace import rate_text
from turbofan.errors import Invalid
from turbofan.operations import pools
from turbofan.protocol.commands import EditPool, GetPools, PoolSettings

app = typer.Typer(help="Manage pools.")

Name = Annotated[str, typer.Argument(metavar="NAME", callback=options.not_an_option)]


class _PoolInFile(msgspec.Struct, forbid_unknown_fields=True):
    slots: int
    description: str | None = None
    include_deferred: bool = False
    rate: str | None = None
    team_name: None = None


@app.command("list")
def list_(output: Output = Format.TABLE) -> None:
    """List the pools."""
    every = pools.every(store.backend())
    with_rate = any(pool.rate for pool in every)
    show([_row(pool, with_rate) for pool in every], output)


@app.command()
def get(name: Name, output: Output = Format.TABLE) -> None:
    """Show one pool."""
    show([_row(pools.get(store.backend(), name))], output)


@app.command()
def usage(
    name: Annotated[str | None, typer.Argument(metavar="NAME")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Show how many slots are in use, and how many tasks wait for them."""
    rows = [
        {
            "pool": use.name,
            "slots": use.settings and use.settings.slots,
            "occupied_slots": use.occupied_slots,
            "deferred_slots": use.deferred_slots,
            "waiting_tasks": use.waiting_tasks,
            "rate": use.settings and use.settings.rate,
            "slowed_to": use.slowed_to and rate_text(use.slowed_to),
        }
        for use in store.backend().ask(GetPools(name))
    ]
    show(rows, output)


@app.command("set", context_settings=options.NEGATIVE_NUMBERS)
def set_(
    name: Name,
    slots: Annotated[int, typer.Argument(metavar="SLOTS", help="-1 is unlimited, 0 holds all.")],
    description: Annotated[
        str | None, typer.Argument(metavar="DESCRIPTION", callback=options.not_an_option)
    ] = None,
    include_deferred: Annotated[
        bool, typer.Option("--include-deferred", help="Deferred tasks keep their slots.")
    ] = False,
    rate: Annotated[
        str | None,
        typer.Option(help="The most starts of tasks and items, like 50/s. `none` removes it."),
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Create or change a pool. With only a name and slots, its other settings stay."""
    description = description or None  # Airflow's command needs one, so people give "".
    if description is None and include_deferred:
        description = next(
            (pool.description for pool in pools.every(store.backend()) if pool.name == name), None
        )
    pool = PoolSettings(name, slots, description, include_deferred, rate)
    only_size = description is None and not include_deferred
    pools.put(store.actor(), [pool], "resize" if only_size else "overwrite")
    get(name, output)


@app.command()
def rename(name: Name, new_name: Annotated[str, typer.Argument(metavar="NEW_NAME")]) -> None:
    """Rename a pool."""
    pools.edit(store.actor(), EditPool(name, new_name=new_name))
    say(f"Renamed pool {name!r} to {new_name!r}.")


@app.command()
def delete(name: Name, output: Output = Format.TABLE) -> None:
    """Delete a pool. Tasks that name it wait until it is back."""
    pools.delete(store.actor(), name)
    if output in (Format.JSON, Format.YAML):
        show([{"pool": name}], output)
    else:
        say(f"Deleted pool {name!r}.")


@app.command("import")
def import_(file: options.ImportFile) -> None:
    """Import pools from a .json or .yaml file, all or nothing."""
    found = tuple(_from_entry(*entry) for entry in exchange.read_entries(file).items())
    pools.put(store.actor(), found)
    say(f"Imported {plural(len(found), 'pool')}.")


@app.command()
def export(file: options.ExportFile) -> None:
    """Export every pool."""
    entries = {row.pop("pool"): row for row in map(_row, pools.every(store.backend()))}
    exchange.write_entries(file, entries, exchange.format_of(file))
    warn(f"Exported {plural(len(entries), 'pool')}.")


def _row(pool: PoolSettings, with_rate: bool = False) -> dict[str, Any]:
    """With no rate it is just what Airflow's commands give and take."""
    return {
        "pool": pool.name,
        "slots": pool.slots,
        "description": pool.description,
        "include_deferred": pool.include_deferred,
        **({"rate": pool.rate} if pool.rate or with_rate else {}),
    }


def _from_entry(name: str, value: Any) -> PoolSettings:
    try:
        entry = msgspec.convert(value, _PoolInFile, strict=False)
    except msgspec.ValidationError as error:
        raise Invalid(
            f"Pool {name!r} is not valid: {error}. Write it like "
            '{"slots": 4, "description": "", "include_deferred": false}. Nothing was changed.'
        ) from None
    return PoolSettings(name, entry.slots, entry.description, entry.include_deferred, entry.rate)
