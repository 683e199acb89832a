"""`turbofan why`, `workers` and `version`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from turbofan import __version__
from turbofan.cli import options, store
from turbofan.cli.options import Format, Output
from turbofan.cli.output import one_line, say, show

if TYPE_CHECKING:
    from turbofan.core.reasons import Waiter

workers = typer.Typer(help="See the workers.")


def why(
    dag_id: options.DagId,
    run_id: Annotated[str | None, typer.Argument(metavar="RUN_ID")] = None,
    task_id: Annotated[str | None, typer.Argument(metavar="TASK_ID")] = None,
    map_index: options.AnyIndex = None,
    output: Output = Format.TABLE,
) -> None:
    """Say what is waiting, for what, and who holds it."""
    from turbofan.core.reasons import sentence
    from turbofan.protocol.commands import Why

    waiters = store.backend().ask(Why(dag_id, run_id, task_id, map_index))
    if output in (Format.JSON, Format.YAML):
        show([_row(waiter) for waiter in waiters], output)
    elif not waiters:
        say("Nothing is waiting.")
    else:
        by_run: dict[str, list[Waiter]] = {}
        for waiter in waiters:
            by_run.setdefault(waiter.ref.run_id, []).append(waiter)
        for name, of_run in by_run.items():
            say(one_line(f"{dag_id} {name}"))
            for waiter in of_run:
                say(f"  {one_line(sentence(waiter))}")


def _row(waiter: "Waiter") -> dict[str, Any]:
    from msgspec.structs import asdict

    reason = waiter.reason
    return asdict(waiter.ref) | {
        "state": waiter.state,
        "count": waiter.count,
        "kind": reason.kind,
        "reason": reason.text,
        "holders": [asdict(holder) for holder in reason.holders],
        "pool": reason.pool,
        "position": reason.position,
        "until": reason.until,
    }


@workers.command("list")
def list_workers(output: Output = Format.TABLE) -> None:
    """List the workers that the scheduler knows."""
    from msgspec.structs import asdict

    from turbofan.protocol.commands import GetWorkers

    show([asdict(worker) for worker in store.backend().ask(GetWorkers())], output)


def version() -> None:
    """Print Turbofan's version."""
    say(__version__)
