"""`turbofan users`."""

import secrets
import sys
from typing import Annotated

import typer

from turbofan.cli import store
from turbofan.cli.options import Format, Output
from turbofan.cli.output import plural, say, show
from turbofan.errors import Invalid
from turbofan.operations import users
from turbofan.store.access.users import Role, list_users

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
        found = list_users(connection)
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
    users.add(store.actor(), name, role, password)
    say(f"Added user {name!r} as {role}.{note}")


@app.command()
def reset_password(name: Name, password: Password = None, from_stdin: FromStdin = False) -> None:
    """Give a user a new password, which ends their sessions."""
    password, note = _choose(password, from_stdin)
    users.reset_password(store.actor(), name, password)
    say(f"Changed the password of {name!r}.{note}")


@app.command()
def delete(name: Name) -> None:
    """Delete a user."""
    users.delete(store.actor(), name)
    say(f"Deleted user {name!r}.")


@app.command()
def sign_out(name: Name) -> None:
    """End a user's browser sessions, those from single sign-on too."""
    say(f"Ended {plural(users.sign_out(store.actor(), name), 'session')} of {name!r}.")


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
