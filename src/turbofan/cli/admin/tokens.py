"""`turbofan tokens`."""

from typing import Annotated

import typer
from msgspec.structs import asdict

from turbofan.cli import store
from turbofan.cli.options import Format, Output
from turbofan.cli.output import say, show, warn
from turbofan.operations import users
from turbofan.store.access.users import Role

app = typer.Typer(help="Manage the tokens with which scripts use the API.")

Name = Annotated[str, typer.Argument(metavar="NAME")]


@app.command("list")
def list_(output: Output = Format.TABLE) -> None:
    """List the tokens. Their texts are not kept."""
    show([asdict(token) for token in users.list_tokens(store.actor())], output)


@app.command()
def create(
    name: Name,
    role: Annotated[Role, typer.Option("-r", "--role", case_sensitive=False)] = Role.VIEWER,
    expires_in_days: Annotated[
        int | None, typer.Option(help="Default: it lasts until it is revoked.")
    ] = None,
) -> None:
    """Create a token, and print it alone on standard output."""
    _, text = users.create_token(store.actor(), name, role, expires_in_days)
    warn(f"Created API token {name!r} with the role {role}. It cannot be shown again.")
    say(text)


@app.command()
def revoke(name: Name) -> None:
    """Revoke a token. Every server refuses it at once."""
    users.revoke_token(store.actor(), name)
    say(f"Revoked API token {name!r}.")
