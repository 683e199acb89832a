"""Human-in-the-loop tasks: asking, answering and going on with the answer.

A task stores its question, runs its notifiers, and ends its process to await input. An answer is a
command, so the scheduler takes one at a time and the first wins. It may come before the task has
begun to wait. The answer stays in the store, from which the process that resumes gets it.
"""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from turbofan.core.model import Instance
from turbofan.core.spec import ParamSpec
from turbofan.core.states import TaskState
from turbofan.errors import Conflict, Forbidden, Invalid, NotFound
from turbofan.protocol.questions import AnswerQuestion
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.runs.loading import find_run
from turbofan.scheduler.runs.params import MAX_CONF_BYTES, fault_in
from turbofan.scheduler.sdk.registry import Caller, Reply, answers
from turbofan.scheduler.transaction import Transaction
from turbofan.store.tasks import questions
from turbofan.store.tasks.questions import QUESTIONS, Assignee, Question


class CreateHITLDetailPayload(Struct):
    options: list[str]
    subject: str
    body: str | None = None
    defaults: list[str] | None = None
    multiple: bool | None = False
    params: dict[str, Any] | None = None
    assigned_users: list[Assignee] | None = None


class UpdateHITLDetail(Struct):
    """This and the next are what the provider's `HITLTrigger` asks."""

    chosen_options: list[str]
    params_input: dict[str, Any] | None = None


class GetHITLDetailResponse(Struct):
    pass


@answers(CreateHITLDetailPayload)
def ask(tx: Transaction, caller: Caller, request: CreateHITLDetailPayload) -> Reply:
    instance = _instance_of(caller)
    question = Question(
        run=instance.run.id,
        dag_id=instance.run.dag_id,
        run_id=instance.run.run_id,
        task_id=instance.task_id,
        map_index=instance.map_index,
        try_number=instance.try_number,
        attempt=caller.attempt_id,
        subject=request.subject,
        body=request.body,
        options=request.options,
        defaults=request.defaults,
        multiple=bool(request.multiple),
        params={name: _param(given) for name, given in (request.params or {}).items()},
        assigned_users=request.assigned_users or [],
        created_at=tx.now,
    )
    known = _of_try(tx, instance)
    # A request that is sent again must not wipe out an answer.
    if not known or known.attempt != caller.attempt_id:
        _store(tx, instance, question)
    return None


@answers(UpdateHITLDetail)
def answer_for_trigger(tx: Transaction, caller: Caller, request: UpdateHITLDetail) -> Reply:
    question = _require(tx, instance := _instance_of(caller))
    if not question.responded_at:
        _settle(tx, instance, question, None, request.chosen_options, request.params_input or {})
    return get_answer(tx, caller, GetHITLDetailResponse())


@answers(GetHITLDetailResponse)
def get_answer(tx: Transaction, caller: Caller, request: GetHITLDetailResponse) -> Reply:
    question = _require(tx, _instance_of(caller))
    received = question.responded_at is not None
    return {"type": "HITLDetailResponse", "response_received": received, **_answer_of(question)}


@handles(AnswerQuestion)
def answer(tx: Transaction, command: AnswerQuestion) -> None:
    key, author = command.key, command.author
    run_pk = find_run(tx, key.dag_id, key.run_id).id
    asked = QUESTIONS.where(run=run_pk, task_id=key.task_id, map_index=key.map_index)
    question = asked.where(try_number=command.try_number).reversed().first(tx.connection)
    if question is None:
        raise NotFound(f"Task {key.task_id!r} of run {key.run_id!r} has asked no question.")
    if question.responded_at:
        who = repr(question.responded_by) if question.responded_by else "its defaults"
        chosen = ", ".join(question.chosen_options or ())
        raise Conflict(f"The question has been answered already, by {who}: {chosen}.")
    instance = tx.engine.world.find((run_pk, key.task_id, key.map_index))
    has_timed_out = instance and instance.deferral and instance.deferral.timed_out
    if not question.is_open or not instance or has_timed_out:
        raise Conflict(f"{question.ref} no longer waits for this answer. Clear it to ask again.")
    # Whoever can use the command line can open the store, and so can change anything.
    if author and author.face != "cli" and not question.is_for(author.name):
        names = ", ".join(user.name for user in question.assigned_users)
        raise Forbidden(f"The question is assigned to {names}, and you are {author.name!r}.")
    _check_options(question, command.chosen_options)
    given = _checked_input(question, command.params_input)
    user = (author and author.name) or "unknown"
    _settle(tx, instance, question, user, list(command.chosen_options), given)
    resume_if_answered(tx, instance)


def resume_if_answered(tx: Transaction, instance: Instance) -> None:
    if instance.state is TaskState.AWAITING_INPUT:
        question = _of_try(tx, instance)
        if question and question.responded_at:
            tx.engine.take_answer(instance)


def event_for(tx: Transaction, instance: Instance) -> dict[str, Any]:
    """What the task resumes with, in the SDK's serde form. A timeout takes the defaults here."""
    question = _of_try(tx, instance)
    if question and not question.responded_at and question.defaults is not None:
        question = _settle(tx, instance, question, None, question.defaults, question.default_input)
    if not question or not question.responded_at:
        return {
            "error": "Nobody answered in time, and there are no defaults.",
            "error_type": "timeout",
        }
    moment = {"timestamp": question.responded_at.timestamp(), "tz": "UTC"}
    return _answer_of(question) | {
        "responded_at": {
            "__classname__": "datetime.datetime",
            "__version__": 1,
            "__data__": moment,
        },
        "timedout": question.responded_by is None,
    }


def _answer_of(question: Question) -> dict[str, Any]:
    return {
        "chosen_options": question.chosen_options,
        "params_input": question.params_input or {},
        "responded_at": question.responded_at,
        "responded_by_user": question.responder,
    }


def _settle(
    tx: Transaction,
    instance: Instance,
    question: Question,
    user: str | None,
    options: list[str],
    given: dict[str, Any],
) -> Question:
    answered = replace(
        question, responded_by=user, responded_at=tx.now, chosen_options=options, params_input=given
    )
    _store(tx, instance, answered)
    return answered


def _store(tx: Transaction, instance: Instance, question: Question) -> None:
    questions.put(tx.connection, question)
    tx.engine.touch(instance)


def _check_options(question: Question, chosen: tuple[str, ...]) -> None:
    offered = ", ".join(map(repr, question.options))
    if unknown := [option for option in chosen if option not in question.options]:
        raise Invalid(f"{unknown[0][:100]!r} is not one of the options: {offered}.", "options")
    if not chosen or len(set(chosen)) < len(chosen) or (len(chosen) > 1 and not question.multiple):
        how_many = "one or more, each once," if question.multiple else "one"
        raise Invalid(f"Choose {how_many} of: {offered}.", "options")


def _checked_input(question: Question, given: dict[str, Any]) -> dict[str, Any]:
    """An answer that the task would fail on is refused, so that a better one can follow."""
    if (size := len(msgspec.json.encode(given))) > MAX_CONF_BYTES:
        raise Invalid(f"The answer has {size:,} bytes, and the limit is {MAX_CONF_BYTES:,}.")
    if _has_reserved_key(given):
        raise Invalid("Keys that start with '__' are reserved for encoded objects. Rename them.")
    if not given or not question.params:
        return given
    if unknown := sorted(given.keys() - question.params.keys()):
        known = ", ".join(question.params)
        raise Invalid(f"The question has no param {unknown[0][:100]!r}. It has: {known}.")
    whole = question.default_input | given
    for name, param in question.params.items():
        if param.schema and (fault := fault_in(param, whole[name])):
            raise Invalid(f"Param {name!r} is invalid: {fault}.", f"param.{name}")
    return whole


def _has_reserved_key(value: Any) -> bool:
    if isinstance(value, dict):
        return any(key.startswith("__") or _has_reserved_key(value[key]) for key in value)
    return isinstance(value, list) and any(map(_has_reserved_key, value))


def _param(given: Any) -> ParamSpec:
    if isinstance(given, dict) and {"value", "description", "schema"} <= given.keys():
        return ParamSpec(given["schema"] or {}, given["description"], True, given["value"])
    return ParamSpec(has_default=True, default=given)


def _instance_of(caller: Caller) -> Instance:
    if caller.instance is None:
        raise Invalid("A callback cannot ask a question. Only a task can wait for the answer.")
    return caller.instance


def _of_try(tx: Transaction, instance: Instance) -> Question | None:
    run, task_id, map_index = instance.key
    of_instance = QUESTIONS.where(run=run, task_id=task_id, map_index=map_index)
    return of_instance.where(try_number=instance.try_number).first(tx.connection)


def _require(tx: Transaction, instance: Instance) -> Question:
    if question := _of_try(tx, instance):
        return question
    raise NotFound(f"{instance.ref} has asked no question in this try.")
