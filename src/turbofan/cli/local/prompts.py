"""Puts the questions of a run's human-in-the-loop tasks to the person at the terminal."""

import asyncio
import json
import os
import sys
from typing import Any

from msgspec.structs import replace

from turbofan.cli.local.session import Session
from turbofan.cli.local.views import View
from turbofan.cli.local.watcher import TICK_S, RunFollower
from turbofan.cli.output import one_line, warn
from turbofan.core.states import TaskState
from turbofan.errors import TurbofanError
from turbofan.operations import questions
from turbofan.store.tasks.questions import Question

STDIN = 0


async def ask_all(session: Session, watcher: RunFollower, view: View) -> None:
    """Run until cancelled, or until the terminal's input ends."""
    while True:
        await asyncio.sleep(TICK_S)
        rows = (row for run in watcher.runs.values() for row in run.values())
        if any(row.counts[TaskState.AWAITING_INPUT] for row in rows) and (found := _open(session)):
            view.pause()
            try:
                await _ask_while_open(session, found[0])
            except EOFError:
                warn("\nAnswer from another terminal: turbofan tasks answer")
                return
            finally:
                view.resume()


def _open(session: Session) -> list[Question]:
    with session.database.read() as connection:
        return questions.OPEN.where(owner=session.info.id).fetch(connection)


async def _ask_while_open(session: Session, question: Question) -> None:
    typing = asyncio.create_task(_read_answer(question))
    try:
        while not (await asyncio.wait([typing], timeout=4 * TICK_S))[0]:
            if question not in _open(session):
                warn("\nThe task no longer waits for this answer.")
                return
        command = questions.command(question, *typing.result())
        await session.link.call(replace(command, author=session.author))
    except TurbofanError as error:
        warn(str(error))
    finally:
        typing.cancel()


async def _read_answer(question: Question) -> tuple[list[str], dict[str, Any]]:
    warn(f"\n{one_line(str(question.ref))} asks: {question.subject}")
    if question.body:
        warn(question.body)
    given = question.default_input
    for name, param in question.params.items():
        about = f" ({param.description})" if param.description else ""
        if text := await _read_line(f"{name}{about} [{json.dumps(param.default)}]"):
            given[name] = questions.typed_value(name, param, text)
    by_number = {str(number): option for number, option in enumerate(question.options, 1)}
    for number, option in by_number.items():
        warn(f"  {number}. {one_line(option)}")
    while True:
        line = await _read_line("Numbers, with commas" if question.multiple else "Number")
        numbers = line.replace(",", " ").split()
        if numbers and all(number in by_number for number in numbers):
            return [by_number[number] for number in numbers], given


async def _read_line(prompt: str) -> str:
    print(one_line(f"{prompt}: "), end="", file=sys.stderr, flush=True)
    loop, is_typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(STDIN, is_typed.set)
    try:
        await is_typed.wait()
    finally:
        loop.remove_reader(STDIN)
    if not (line := os.read(STDIN, 65536)):
        raise EOFError
    return line.decode(errors="replace").rstrip("\r\n")
