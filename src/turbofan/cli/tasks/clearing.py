"""What the commands that clear tasks share."""

from typing import Annotated

import typer
from msgspec.structs import replace

from turbofan.cli import options, store
from turbofan.cli.output import one_line, plural, say, warn
from turbofan.protocol.commands import ClearTasks

MAX_LISTED = 30

OnlyFailed = Annotated[
    bool, typer.Option("-f", "--only-failed", help="Streams then keep their finished items.")
]
OnlyRunning = Annotated[bool, typer.Option("-r", "--only-running")]


def clear_with_consent(commands: list[ClearTasks], yes: bool) -> None:
    if not yes:
        found = [t for command in commands for t in store.call(replace(command, dry_run=True))]
        if not found:
            say("No task instance matches, so nothing was cleared.")
            return
        for touched in found[:MAX_LISTED]:
            warn(one_line(f"  {touched.ref} in {touched.ref.run_id} ({touched.state})"))
        if len(found) > MAX_LISTED:
            warn(f"  and {len(found) - MAX_LISTED:,} more")
        options.confirm(f"Clear {plural(len(found), 'task instance')}?", yes)
    cleared = sum(len(store.call(command)) for command in commands)
    say(f"Cleared {plural(cleared, 'task instance')}.")
    if cleared:
        store.warn_if_no_server()
