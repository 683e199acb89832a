"""Seeing and answering the questions of human-in-the-loop tasks."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from turbofan.core.reasons import Ref
from turbofan.core.spec import ParamSpec
from turbofan.errors import Invalid
from turbofan.nesting import check_depth
from turbofan.operations.actor import Actor
from turbofan.operations.backend import Backend
from turbofan.operations.masking import Visible
from turbofan.protocol.questions import AnswerQuestion
from turbofan.protocol.work import InstanceKey
from turbofan.store.queries.instances import get_instance
from turbofan.store.tasks.questions import QUESTIONS, Question

OPEN = QUESTIONS.where(is_open=True).order_by("created_at")


def find(backend: Backend, ref: Ref, try_number: int | None = None) -> Question:
    """Of the given try, or else of the latest."""
    with backend.read() as connection:
        instance = get_instance(connection, ref.dag_id, ref.run_id, str(ref.task_id), ref.map_index)
        number = instance.try_number if try_number is None else try_number
        asked = QUESTIONS.where(
            run=instance.run, task_id=ref.task_id, map_index=ref.map_index, try_number=number
        )
        return asked.require(connection, f"{ref} has asked no question in try {number}.")


def visible(actor: Actor, questions: Sequence[Question]) -> list[Question]:
    mask = Visible(actor, (question.run for question in questions)).value
    return [
        replace(
            question,
            subject=mask(question.subject),
            body=mask(question.body),
            params={n: replace(p, default=mask(p.default, n)) for n, p in question.params.items()},
            params_input=mask(question.params_input),
        )
        for question in questions
    ]


def command(question: Question, options: Iterable[str], given: dict[str, Any]) -> AnswerQuestion:
    key = InstanceKey(question.dag_id, question.run_id, question.task_id, question.map_index)
    return AnswerQuestion(key, tuple(options), given, question.try_number)


def answer(actor: Actor, question: Question, options: Iterable[str], given: dict[str, Any]) -> None:
    actor.send(command(question, options, given))


def typed_value(name: str, param: ParamSpec, text: str) -> Any:
    """What was typed for a param: the text itself if the param takes text, and otherwise JSON."""
    kinds = param.schema.get("type", "string" if isinstance(param.default, str | None) else "")
    if "string" in kinds or text in param.schema.get("enum", ()):
        return text
    try:
        value = msgspec.json.decode(text)
        check_depth(value)
    except (ValueError, RecursionError):
        raise Invalid(f'Param {name!r} takes JSON, such as 3, true or ["a"].') from None
    return value
