"""`turbofan db`."""

import time
from functools import partial
from typing import Annotated

import typer

from turbofan.cli import options, store
from turbofan.cli.output import plural, say, warn
from turbofan.errors import Unavailable

app = typer.Typer(help="Look after the store.")

Ignored = Annotated[bool, typer.Option("--skip-archive", "--error-on-cleanup-failure", hidden=True)]


@app.command()
def migrate() -> None:
    """Create the store, or bring its schema up to date. Every other command does so too."""
    say(f"The store {store.database().name} is up to date.")


@app.command()
def check(
    retry: Annotated[int, typer.Option(min=0, help="How many more times to try.")] = 0,
    retry_delay: Annotated[float, typer.Option(min=0, help="Seconds between tries.")] = 1,
) -> None:
    """Check that the store can be reached."""
    for _ in range(retry):
        try:
            store.database()
            break
        except Unavailable as error:
            warn(f"{error} Trying again in {retry_delay:g} s.")
            time.sleep(retry_delay)
    say(f"The store {store.database().name} can be reached.")


@app.command()
def clean(
    before: Annotated[
        str,
        typer.Option("--clean-before-timestamp", metavar="DATE", help="Runs that ended before."),
    ],
    dag_ids: Annotated[str | None, typer.Option(help="Only these, with commas.")] = None,
    exclude_dag_ids: Annotated[str | None, typer.Option(help="Not these, with commas.")] = None,
    batch_size: Annotated[
        int, typer.Option(min=1, max=options.MAX_INT, help="Runs in one transaction.")
    ] = 50,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
    yes: options.Yes = False,
    always_so: Ignored = False,
) -> None:
    """Delete old runs with their logs and XComs, and old entries of the audit log.

    Nothing is archived. Unfinished runs stay, and so does each DAG's last scheduled run, for
    depends_on_past.
    """
    from turbofan.operations import audit, retention, runs
    from turbofan.store import cleanup

    cutoff = options.moment(before, "--clean-before-timestamp", store.settings())
    with store.read() as connection:
        counts = cleanup.count_old_runs(connection, cutoff)
    counts = {
        dag_id: count
        for dag_id, count in sorted(counts.items())
        if (dag_ids is None or dag_id in _names(dag_ids)) and dag_id not in _names(exclude_dag_ids)
    }
    for dag_id, count in counts.items():
        say(f"  {dag_id}: {plural(count, 'run')}")
    actor = store.actor()
    old_entries = audit.older_than(
        actor,
        cutoff,
        None if dag_ids is None else _names(dag_ids),
        None if exclude_dag_ids is None else _names(exclude_dag_ids),
    )
    with store.read() as connection:
        if entries := old_entries.count(connection):
            say(f"  and {plural(entries, 'line')} of the audit log")
    what = f"{plural(sum(counts.values()), 'run')} that ended before {cutoff.isoformat()}"
    if dry_run:
        say(f"Would delete {what}.")
        return
    options.confirm(f"Delete {what}, for good?", yes or not (counts or entries))
    audit.delete(actor, old_entries)
    database, delete = store.database(), partial(runs.delete, actor)
    deleted = 0
    for dag_id in counts:
        deleted += sum(retention.delete_old_runs(database, delete, dag_id, cutoff, batch_size))
    if dag_ids is None and exclude_dag_ids is None:
        list(retention.delete_leftovers(database, cutoff))
    say(f"Deleted {plural(deleted, 'run')}.")


@app.command()
def copy(
    target: Annotated[str, typer.Argument(metavar="TARGET_URL", help="An empty database.")],
) -> None:
    """Copy the store into another database, such as from SQLite to PostgreSQL."""
    from turbofan.store.copy import copy_store

    counts = copy_store(store.database(), target)
    say(f"Copied {plural(sum(counts.values()), 'row')} of {plural(len(counts), 'table')}.")
    say(
        "Set TURBOFAN_DATABASE_URL to the copy. "
        f"Keep {store.settings().home.path}, which holds the encryption key and the logs."
    )


def _names(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",")]
