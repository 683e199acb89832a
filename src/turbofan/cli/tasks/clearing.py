"""What the commands that clear tasks share."""

from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from turbofan.cli import options, store
from turbofan.cli.output import one_line, plural, say, warn
from turbofan.protocol.commands import Touched

MAX_LISTED = 30

OnlyFailed = Annotated[
    bool, typer.Option("-f", "--only-failed", help="Streams then keep their finished items.")
]
OnlyRunning = Annotated[bool, typer.Option("-r", "--only-running")]


LatestVersion = Annotated[
    bool | None,
    typer.Option(
        "--run-on-latest-version/--no-run-on-latest-version",
        help="Move the run to its bundle's newest commit. Default: rerun_with_latest_version.",
        show_default=False,
    ),
]


def clear_with_consent(clears: Sequence[Callable[..., list[Touched]]], yes: bool) -> None:
    """Each of `clears` takes `dry_run`."""
    if not yes:
        found = [touched for clear in clears for touched in clear(dry_run=True)]
        if not found:
            say("No task instance matches, so nothing was cleared.")
            return
        for touched in found[:MAX_LISTED]:
            warn(one_line(f"  {touched.ref} in {touched.ref.run_id} ({touched.state})"))
        if len(found) > MAX_LISTED:
            warn(f"  and {len(found) - MAX_LISTED:,} more")
        options.confirm(f"Clear {plural(len(found), 'task instance')}?", yes)
    cleared = sum(len(clear(dry_run=False)) for clear in clears)
    say(f"Cleared {plural(cleared, 'task instance')}.")
    if cleared:
        store.warn_if_no_server()
