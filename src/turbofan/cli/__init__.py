"""The command line. Only the command that is asked for is imported, so that it starts fast."""

import atexit
import gc
import io
import sys
from importlib import import_module

import typer

from turbofan.cli.output import complain
from turbofan.errors import Invalid, TurbofanError
from turbofan.procs.concealment import conceal_keys

COLLECT_EVERY = 100_000

COMMANDS = {
    "run": "local.run:run",
    "serve": "servers.serve:serve",
    "worker": "servers.worker:worker",
    "check": "dags.check:check",
    "why": "servers.status:why",
    "dags": "dags.dags:app",
    "tasks": "tasks.tasks:app",
    "backfill": "dags.backfill:app",
    "assets": "dags.assets:app",
    "pools": "admin.pools:app",
    "variables": "admin.variables:app",
    "connections": "admin.connections:app",
    "users": "admin.users:app",
    "tokens": "admin.tokens:app",
    "audit": "admin.audit:audit",
    "workers": "servers.status:workers",
    "jobs": "servers.installation:jobs",
    "config": "servers.installation:config",
    "providers": "servers.installation:providers",
    "plugins": "servers.installation:plugins",
    "info": "servers.installation:info",
    "db": "servers.db:app",
    "rotate-fernet-key": "admin.keys:rotate_fernet_key",
    "import-airflow": "migrate.import_airflow:import_airflow",
    "version": "servers.status:version",
}
"""Each is a function or a group in a module of this package."""


def main() -> None:
    conceal_keys()
    # Imports make many objects and no garbage. Collecting would take a fifth of a short command.
    gc.set_threshold(COLLECT_EVERY)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _require_text(sys.argv[1:])
        arguments = ["version"] if sys.argv[1:] == ["--version"] else sys.argv[1:]
        build(arguments)(arguments, prog_name="turbofan")
    except TurbofanError as error:
        complain(str(error))
        sys.exit(2)


def build(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        help="Run Apache Airflow DAG files on Turbofan's own scheduler, store and workers.",
        callback=lambda: None,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    asked = [name for name in arguments[:1] if name in COMMANDS]
    for name in asked or COMMANDS:
        module, _, attribute = COMMANDS[name].partition(":")
        command = getattr(import_module(f"{__name__}.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, no_args_is_help=True)
        else:
            app.command(name)(command)
    return app


def _require_text(arguments: list[str]) -> None:
    for number, argument in enumerate(arguments, 1):
        try:
            argument.encode()
        except UnicodeEncodeError:
            raise Invalid(f"Argument {number} is not UTF-8 text. Check the locale.") from None
