"""`turbofan tasks`: the commands about the questions of human-in-the-loop tasks."""

from typing import Annotated

import typer

from turbofan.cli import lookup, options, store
from turbofan.cli.options import DagId, Format, Output, RunName
from turbofan.cli.output import say, show
from turbofan.errors import Invalid
from turbofan.operations import questions

app = typer.Typer()

COLUMNS = ("dag_id", "run_id", "task_id", "map_index", "subject", "options")
DETAILS = ("body", "multiple", "defaults", "created_at")


@app.command()
def inbox(
    dag_id: Annotated[str | None, typer.Argument(metavar="[DAG_ID]")] = None,
    run_name: Annotated[str | None, typer.Argument(metavar="[RUN]")] = None,
    output: Output = Format.TABLE,
) -> None:
    """List the questions that wait for a person's answer, oldest first."""
    wanted = questions.OPEN.where(**lookup.scope(dag_id, run_name))
    with store.read() as connection:
        found = wanted.fetch(connection)
    names = COLUMNS + DETAILS if output in (Format.JSON, Format.YAML) else COLUMNS
    rows = [
        {name: getattr(question, name) for name in names}
        | {"params": question.default_input}
        | {"assigned_users": [user.name for user in question.assigned_users]}
        for question in questions.visible(store.actor(), found)
    ]
    show(rows, output)


@app.command()
def answer(
    dag_id: DagId,
    task_id: Annotated[str, typer.Argument(metavar="TASK_ID")],
    run_name: RunName,
    chosen: Annotated[list[str], typer.Argument(metavar="OPTION...")],
    param: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="The rest keep their defaults.")
    ] = None,
    map_index: options.MapIndex = -1,
) -> None:
    """Answer the question of a human-in-the-loop task."""
    instance = lookup.instance(dag_id, task_id, run_name, map_index)
    question = questions.find(store.backend(), instance.ref)
    given = question.default_input
    for pair in param or ():
        name, equals, text = pair.partition("=")
        if not equals or name not in question.params:
            known = ", ".join(question.params) or "none"
            raise Invalid(f"--param takes NAME=VALUE, with one of the question's params: {known}.")
        given[name] = questions.typed_value(name, question.params[name], text)
    questions.answer(store.actor(), question, chosen, given)
    say(f"Answered {instance.ref}: {', '.join(chosen)}.")
