"""`turbofan audit`."""

from typing import Annotated

import typer

from turbofan.cli import options, store
from turbofan.cli.options import Format, Output
from turbofan.cli.output import show
from turbofan.operations.audit import visible_to

COLUMNS = ("at", "owner", "face", "event", "dag_id", "run_id", "task_id", "map_index", "details")

Exact = Annotated[str | None, typer.Option()]


def audit(
    dag_id: Exact = None,
    run_id: Exact = None,
    user: Exact = None,
    event: Exact = None,
    after: Annotated[str | None, typer.Option(metavar="DATE")] = None,
    limit: Annotated[int, typer.Option(min=1, max=options.MAX_INT)] = 100,
    output: Output = Format.TABLE,
) -> None:
    """List who changed what and when, newest first."""
    entries = visible_to(store.actor()).where(
        dag_id=dag_id,
        run_id=run_id,
        owner=user,
        event=event,
        at_gt=options.moment(after, "--after", store.settings()),
    )
    with store.read() as connection:
        found = entries.order_by("-id").fetch(connection, limit)
    show([{name: getattr(entry, name) for name in COLUMNS} for entry in found], output)
