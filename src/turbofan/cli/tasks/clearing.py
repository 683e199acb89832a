"""What the commands that clear tasks share."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from turbofan.cli import options, store
from turbofan.cli.output import one_line, plural, say, warn
from turbofan.operations import clearing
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
        help="Move the run to the DAG's newest version. By default a folder's runs move, and "
        "rerun_with_latest_version decides for those of a commit.",
        show_default=False,
    ),
]


def clear_with_consent(clears: Sequence[Callable[..., list[Touched]]], yes: bool) -> None:
    """Each of `clears` takes `dry_run` and `previewed_new_tasks`."""
    new_tasks = None
    if not yes:
        found = [touched for clear in clears for touched in clear(dry_run=True)]
        if not found:
            say("No task instance matches, so nothing was cleared.")
            return
        _show(found)
        new_tasks = clearing.new_tasks(found)
        options.confirm(f"Clear {plural(len(found), 'task instance')}?", yes)
    cleared = [touched for clear in clears for touched in clear(previewed_new_tasks=new_tasks)]
    say(f"Cleared {plural(len(cleared), 'task instance')}.")
    if len(by_dag := Counter(touched.ref.dag_id for touched in cleared)) > 1:
        say("By DAG: " + ", ".join(f"{count:,} in {dag_id}" for dag_id, count in by_dag.items()))
    if added := clearing.new_tasks(cleared):
        say(f"These tasks are new to their runs, and will run too: {', '.join(sorted(added))}.")
    if cleared:
        store.warn_if_no_server()


def _show(preview: list[Touched]) -> None:
    """A long list is cut, but never so that it hides a DAG or a new task."""
    by_dag: dict[str, list[Touched]] = {}
    for touched in preview:
        by_dag.setdefault(touched.ref.dag_id, []).append(touched)
    for dag_id, of_dag in by_dag.items():
        if len(by_dag) > 1:
            warn(f"In DAG {dag_id}:")
        shown = of_dag[:MAX_LISTED]
        shown += {each.ref.task_id: each for each in of_dag[MAX_LISTED:] if each.is_new}.values()
        for each in shown:
            state = "a new task" if each.is_new else each.state
            warn(one_line(f"  {each.ref} in {each.ref.run_id} ({state})"))
        if len(of_dag) > len(shown):
            warn(f"  and {len(of_dag) - len(shown):,} more")
