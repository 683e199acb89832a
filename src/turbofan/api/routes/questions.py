"""The questions of human-in-the-loop tasks, which Airflow calls HITL details."""

from typing import Annotated, Any

from fastapi import Depends
from pydantic import Field

from turbofan.api.bodies import Body, Integer, unless_any
from turbofan.api.context import Asker
from turbofan.api.documents import instance_documents, try_document
from turbofan.api.routes.instances import find_instance, find_try
from turbofan.api.routing import RUN, TASK, V2, Document, Router
from turbofan.api.search import Filter, Query, Search, Text, patterns, ranges, sortable
from turbofan.core.reasons import Ref
from turbofan.core.states import TaskState
from turbofan.operations import questions
from turbofan.operations.actor import Actor
from turbofan.store.tasks.questions import QUESTIONS, Question

router = Router(V2)

_ONE = TASK + "/{map_index}/hitlDetails"
_RESPONDER = ("responded_by_user_id", "responded_by_user_name")
_LISTING = Search(
    {
        **patterns("dag_id"),
        **patterns("task_id"),
        **ranges("created_at"),
        **dict.fromkeys(_RESPONDER, Filter(list[Text], "responded_by")),
        "task_id": Filter(),
        "map_index": Filter(Integer),
        "state": Filter(list[TaskState]),
        "response_received": Filter(bool, "is_answered"),
        "subject_search": Filter(Text, "subject_pattern"),
        "body_search": Filter(Text, "body_pattern"),
    },
    sortable(
        *("subject", "responded_at", "created_at", "dag_id", "run_id", "run_after"),
        "rendered_map_index",
        **dict.fromkeys(_RESPONDER, "responded_by"),
        ti_id="run",
        task_display_name="task_id",
        task_instance_operator="operator",
        task_instance_state="state",
    ),
)
_AS_STORED = (
    *("options", "subject", "body", "defaults", "multiple", "assigned_users", "created_at"),
    *("responded_at", "chosen_options"),
)


class Answer(Body):
    chosen_options: list[str] = Field(min_length=1)
    params_input: dict[str, Any] = {}


@router.get(RUN + "/hitlDetails")
def list_questions(
    actor: Asker, dag_id: str, run_id: str, query: Annotated[Query, Depends(_LISTING)]
) -> Document:
    wanted = QUESTIONS.where(dag_id=unless_any(dag_id), run_id=unless_any(run_id), is_latest=True)
    with actor.backend.read() as connection:
        page = query.page(connection, wanted)
    return {"hitl_details": _documents(actor, page.items), **page.totals}


@router.get(_ONE)
def show_question(
    actor: Asker, dag_id: str, run_id: str, task_id: str, map_index: Integer
) -> Document:
    question = questions.find(actor.backend, Ref(dag_id, run_id, task_id, map_index))
    return _documents(actor, [question])[0]


@router.get(_ONE + "/tries/{try_number}")
def show_question_of_try(
    actor: Asker, dag_id: str, run_id: str, task_id: str, map_index: Integer, try_number: Integer
) -> Document:
    api = actor.backend
    question = questions.find(api, Ref(dag_id, run_id, task_id, map_index), try_number)
    found = find_try(api, dag_id, run_id, task_id, map_index, try_number)
    return _documents(actor, [question])[0] | {"task_instance": try_document(api, found)}


@router.patch(_ONE)
def answer_question(
    actor: Asker, dag_id: str, run_id: str, task_id: str, map_index: Integer, body: Answer
) -> Document:
    api, ref = actor.backend, Ref(dag_id, run_id, task_id, map_index)
    question = questions.find(api, ref)
    questions.answer(actor, question, body.chosen_options, body.params_input)
    (answered,) = questions.visible(actor, [questions.find(api, ref, question.try_number)])
    names = ("responded_at", "chosen_options", "params_input")
    return {"responded_by": answered.responder} | {name: getattr(answered, name) for name in names}


def _documents(actor: Actor, found: list[Question]) -> list[Document]:
    api = actor.backend
    instances = [find_instance(api, q.dag_id, q.run_id, q.task_id, q.map_index) for q in found]
    pairs = zip(questions.visible(actor, found), instance_documents(api, instances), strict=True)
    return [
        {
            **{name: getattr(question, name) for name in _AS_STORED},
            "params": {
                name: {"value": p.default, "description": p.description, "schema": p.schema}
                | {"source": "task"}
                for name, p in question.params.items()
            },
            "responded_by_user": question.responder,
            "params_input": question.params_input or {},
            "response_received": question.responded_at is not None,
            "task_instance": instance,
        }
        for question, instance in pairs
    ]
