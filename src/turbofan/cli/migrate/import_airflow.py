"""`turbofan import-airflow`."""

import getpass
import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from turbofan.cli import store
from turbofan.cli.output import plural, say, warn
from turbofan.errors import Invalid
from turbofan.settings import configured_dialect

if TYPE_CHECKING:
    from turbofan.cli.migrate.airflow_api import Snapshot

PASSWORD = "AIRFLOW_PASSWORD"
TOKEN = "AIRFLOW_TOKEN"


def import_airflow(
    url: Annotated[str, typer.Argument(metavar="URL", help="Where Airflow's web UI is.")],
    username: Annotated[
        str | None, typer.Option("-u", "--username", help="Who to log in to Airflow as.")
    ] = None,
    runs: Annotated[
        int, typer.Option(min=1, max=1000, help="How many of each DAG's latest runs to copy.")
    ] = 10,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Read, and write nothing.")] = False,
) -> None:
    """Copy pause flags, pools, Variables and recent runs from a running Airflow.

    Airflow is only read. The password comes from AIRFLOW_PASSWORD or a prompt; without a user,
    AIRFLOW_TOKEN is sent as a bearer token. Each schedule goes on after Airflow's last scheduled
    or backfilled run. Run it again at any time to take in what has changed.
    """
    from turbofan.cli.migrate.airflow_api import AirflowApi

    with AirflowApi(url) as airflow:
        if username:
            airflow.log_in(username, _password(username))
        elif token := os.environ.get(TOKEN, "").strip():
            airflow.use_token(token)
        snapshot = airflow.snapshot(runs)

    paused = sum(dag.is_paused for dag in snapshot.dags)
    found = (
        f"{plural(len(snapshot.dags), 'DAG')} ({paused:,} paused), "
        f"{plural(len(snapshot.pools), 'pool')}, {plural(len(snapshot.variables), 'Variable')} and "
        f"{plural(sum(len(dag.runs) for dag in snapshot.dags), 'run')}"
    )
    say(f"Would copy {found}." if dry_run else f"Copied {found} ({_apply(snapshot):,} new).")
    if snapshot.withheld:
        warn(
            f"Airflow's API hides or rounds these Variables, so they were left out: "
            f"{', '.join(snapshot.withheld)}. Copy them with `airflow variables export FILE` and "
            "`turbofan variables import FILE`."
        )
    if snapshot.unfinished:
        warn(
            f"These runs have not finished, and Turbofan will not run them: "
            f"{', '.join(snapshot.unfinished)}. Let Airflow finish them, then import again."
        )
    if snapshot.is_airflow_2 and configured_dialect(os.environ) != 2:
        warn(
            "This is an Airflow 2. Set TURBOFAN_DIALECT=2 for every Turbofan server, worker and "
            "command, so that all of its DAG files keep their dates and meaning."
        )
    say(
        "Connections are not copied, since the API hides their secrets. Use "
        "`airflow connections export FILE.json` and `turbofan connections import FILE.json`."
    )


def _password(username: str) -> str:
    if PASSWORD in os.environ:
        return os.environ[PASSWORD]
    if not sys.stdin.isatty():
        raise Invalid(f"Put the password of {username!r} in {PASSWORD}.")
    return getpass.getpass(f"Airflow's password for {username}: ")


def _apply(snapshot: "Snapshot") -> int:
    """DAGs go last, so that none is unpaused before its pools and Variables are there."""
    from turbofan.operations import pools
    from turbofan.operations.secrets import VARIABLES
    from turbofan.store.access.users import Role

    actor = store.actor()
    VARIABLES.put(actor, snapshot.variables)
    pools.put(actor, snapshot.pools)
    return sum(actor.send(dag, Role.ADMIN) for dag in snapshot.dags)
