"""`turbofan config`, `providers`, `plugins`, `info` and `jobs`."""

import platform
import socket
import sys
from dataclasses import asdict
from importlib.metadata import version
from typing import Annotated, Literal

import typer

from turbofan import __version__
from turbofan.cli import store
from turbofan.cli.options import Format, Output
from turbofan.cli.output import plural, say, show, warn
from turbofan.errors import Invalid, NotFound
from turbofan.operations import installation

config = typer.Typer(help="See the Airflow settings that act here.")
providers = typer.Typer(help="See the installed providers.")
jobs = typer.Typer(help="Check the parts of the servers.")


@config.command("list")
def list_config(
    section: Annotated[str | None, typer.Option()] = None,
    show_values: Annotated[bool, typer.Option("--show-values", hidden=True)] = False,
    shows_secrets: Annotated[bool, typer.Option("--show-secrets")] = False,
) -> None:
    """Print the settings that act here, with Airflow's defaults for those that are not set."""
    sections = installation.config(store.settings(), section, shows_secrets=shows_secrets)
    say(installation.as_ini(sections))


@config.command("get-value")
def get_value(section: str, option: str) -> None:
    """Print one setting, as tasks get it."""
    say(installation.config_value(store.settings(), section, option, shows_secrets=True))


@providers.command("list")
def list_providers(output: Output = Format.TABLE) -> None:
    """List the installed providers."""
    names = ("package_name", "description", "version")
    show([{n: getattr(each, n) for n in names} for each in installation.providers()], output)


@providers.command("get")
def get_provider(name: str, output: Output = Format.TABLE) -> None:
    """Show one provider, given the name of its package."""
    if not (found := [each for each in installation.providers() if each.package_name == name]):
        raise NotFound(f"No provider {name!r} is installed. List them: turbofan providers list")
    show([asdict(found[0])], output)


def plugins(output: Output = Format.TABLE) -> None:
    """Load the plugins, and list them. The exit status is 1 if one fails to load."""
    from turbofan.cli.local.launch import launch

    with launch(store.settings()) as launched:
        from turbofan.cli.local.session import Session
        from turbofan.processor.plugins import list_plugins

        session = Session(launched)
        found = session.complete(lambda: list_plugins(launched.zygote, session.link))
    show(
        [{"name": p.name, "source": p.source, **p.parts} for p in found if p.error is None], output
    )
    for plugin in (broken := [each for each in found if each.error is not None]):
        warn(f"{plugin.source} failed to load: {plugin.error}")
    raise typer.Exit(1 if broken else 0)


def info(output: Output = Format.TABLE) -> None:
    """Show the versions, folders and providers, as a bug report needs them. It shows no secret."""
    settings = store.settings()
    core = installation.config(settings, "core")["core"]
    facts = {
        "turbofan": __version__,
        "apache-airflow": version("apache-airflow"),
        "python": f"{platform.python_version()} ({sys.executable})",
        "system": platform.platform(),
        "store": "PostgreSQL" if settings.uses_postgres else "SQLite",
        "executor": settings.executor,
        "home": str(settings.home.path),
        "airflow_home": str(settings.airflow.home),
        **{name: core[name] for name in ("dags_folder", "plugins_folder")},
        **{each.package_name: each.version for each in installation.providers()},
    }
    show([{"name": name, "value": value} for name, value in facts.items()], output)


@jobs.command()
def check(
    job_type: Annotated[
        Literal["SchedulerJob", "TriggererJob", "DagProcessorJob"], typer.Option()
    ] = "SchedulerJob",
    hostname: Annotated[str | None, typer.Option()] = None,
    local: Annotated[bool, typer.Option("--local", help="Only on this machine.")] = False,
    allow_multiple: Annotated[bool, typer.Option("--allow-multiple", hidden=True)] = False,
    limit: Annotated[int, typer.Option(hidden=True)] = 1,
) -> None:
    """Exit with status 1 unless such a job is alive. A stand-by has no SchedulerJob."""
    from turbofan.operations.jobs import alive

    if local and hostname:
        raise Invalid("Give --local or --hostname, not both.")
    host = socket.gethostname() if local else hostname
    found = [
        job
        for job in alive(store.backend())
        if job.job_type == job_type and host in (None, job.process.hostname)
    ]
    if not found:
        warn(f"No {job_type} is alive{f' on {host}' if host else ''}.")
        raise typer.Exit(1)
    say(f"Found {plural(len(found), 'alive job')}.")
