"""`turbofan run`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from turbofan.cli import options
from turbofan.cli.output import show_json
from turbofan.errors import Invalid, NotFound
from turbofan.settings import Settings, use_dags_at

PostMortem = Annotated[
    bool, typer.Option("--post-mortem", help="Open a debugger where a task raises its error.")
]


def run(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A DAG file, or a folder of them.")],
    dag_id: Annotated[
        str, typer.Argument(metavar="DAG_ID", help="Needed if PATH holds several DAGs.")
    ] = "",
    conf: options.Conf = None,
    logical_date: Annotated[
        str | None,
        typer.Option("-l", "--logical-date", metavar="DATE", help="Default: now. Or 'none'."),
    ] = None,
    pool: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=SLOTS", help="Create or resize a pool first. Repeatable."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the result as JSON, and the rest on stderr.")
    ] = False,
    post_mortem: PostMortem = False,
) -> None:
    """Run one DAG from a file or folder to its end.

    The exit status is 0 if the run succeeded, 1 if it failed, 2 if it could not start and 130 if
    it was interrupted.
    """
    settings = Settings.load()
    if post_mortem and not os.isatty(0):
        raise Invalid("--post-mortem needs a terminal. `turbofan dags test` also reads a pipe.")
    use_post_mortem(post_mortem)
    use_path(path)
    run_conf = options.json_object(conf, "--conf")
    sizes = dict(map(_pool_size, pool or ()))
    is_undated = (logical_date or "").lower() == "none"
    date = None if is_undated else options.moment(logical_date, "--logical-date", settings)

    from turbofan.cli.local.launch import launch

    with launch(settings) as launched:
        from turbofan.cli.local.dagfiles import AtPath
        from turbofan.cli.local.execute import execute
        from turbofan.cli.local.views import view_for
        from turbofan.protocol.commands import PoolSettings, TriggerRun

        display = sys.stderr if as_json else sys.stdout
        trigger = TriggerRun(dag_id, logical_date=date, conf=run_conf, user=options.user())
        pools = tuple(PoolSettings(name, slots) for name, slots in sizes.items())
        ending = execute(
            launched,
            AtPath(path),
            trigger,
            view_for(display),
            pools,
            dated_now=logical_date is None,
            has_terminal=os.isatty(0),
        )
    for report in reversed(ending.reports):
        report.summarize(display, interrupted=ending.interrupted)
    if as_json and ending.reports:
        show_json(ending.reports[0].document())
    raise typer.Exit(ending.status)


def require_path(path: Path) -> None:
    if not path.exists():
        raise NotFound(f"{path} does not exist. Give the path of a DAG file or a folder of them.")


def use_path(path: Path | None) -> None:
    """Call it before `launch`, since the zygote copies the environment."""
    if path:
        require_path(path)
        use_dags_at(path)


def use_post_mortem(is_wanted: bool) -> None:
    """Call it before `launch` too."""
    if is_wanted:
        from turbofan.protocol.control import POST_MORTEM

        os.environ[POST_MORTEM] = "1"


def _pool_size(text: str) -> tuple[str, int]:
    name, _, slots = text.rpartition("=")
    if not name or not slots.strip().removeprefix("-").isdecimal():
        raise Invalid(f"--pool {text!r} must be a name and a number of slots, like warehouse=4.")
    return name, int(slots)
