"""`turbofan users`."""

import secrets
import sys
from typing import Annotated

import typer

from turbofan.cli import store
from turbofan.cli.options import Format, Output
from turbofan.cli.output import say, show
from turbofan.errors import Invalid
from turbofan.store.access import users
from turbofan.store.access.users import Role

app = typer.Typer(help="Manage the logins of the API and the web UI.")

Name = Annotated[str, typer.Argument(metavar="NAME")]
Password = Annotated[
    str | None,
    typer.Option("-p", "--password", help="Default: ask on a terminal, or else generate one."),
]
FromStdin = Annotated[
    bool, typer.Option("--password-stdin", help="Read the password from standard input.")
]


@app.command("list")
def list_(output: Output = Format.TABLE) -> None:
    """List the users and their roles."""
    with store.read() as connection:
        found = users.list_users(connection)
    show([{"username": u.name, "role": u.role, "changed_at": u.changed_at} for u in found], output)


@app.command()
def add(
    name: Name,
    role: Annotated[Role, typer.Option("-r", "--role", case_sensitive=False)] = Role.VIEWER,
    password: Password = None,
    from_stdin: FromStdin = False,
) -> None:
    """Add a user."""
    password, note = _choose(password, from_stdin)
    with store.actor().write() as connection:
        users.add_user(connection, name, role, password)
    say(f"Added user {name!r} as {role}.{note}")


@app.command()
def reset_password(name: Name, password: Password = None, from_stdin: FromStdin = False) -> None:
    """Give a user a new password, which ends their sessions."""
    password, note = _choose(password, from_stdin)
    with store.actor().write() as connection:
        users.set_password(connection, name, password)
    say(f"Changed the password of {name!r}.{note}")


@app.command()
def delete(name: Name) -> None:
    """Delete a user."""
    with store.actor().write() as connection:
        users.delete_user(connection, name)
    say(f"Deleted user {name!r}.")


def _choose(password: str | None, from_stdin: bool) -> tuple[str, str]:
    """The password, and what to tell the user about it."""
    if from_stdin and password is not None:
        raise Invalid("Give --password or --password-stdin, not both.")
    if from_stdin:
        return sys.stdin.readline().rstrip("\r\n"), ""
    if password is not None:
        return password, ""
    if sys.stdin.isatty():
        return typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True), ""
    password = secrets.token_urlsafe(18)
    return password, f"\nPassword: {password}"
