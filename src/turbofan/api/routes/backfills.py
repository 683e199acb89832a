"""Backfills."""

from typing import Annotated, Any, Literal, Self

from fastapi import Depends
from pydantic import Field, model_validator

from turbofan.api.bodies import Body, Integer, Moment
from turbofan.api.context import Api, Asker
from turbofan.api.routing import V2, Document, Router
from turbofan.api.search import Query, Search, sortable
from turbofan.operations import dags
from turbofan.operations.actor import Actor
from turbofan.operations.masking import Visible
from turbofan.protocol.commands import CreateBackfill
from turbofan.store.queries.dags import DAGS
from turbofan.store.queries.runs import BACKFILLS, BackfillRecord, backfill_run_counts, get_backfill

router = Router(V2 + "/backfills")

MAX_PREVIEWED_RUNS = 500_000

_LISTING = Search(order=sortable("id"))


class NewBackfill(Body):
    dag_id: str
    from_date: Moment
    to_date: Moment
    run_backwards: bool = False
    dag_run_conf: dict[str, Any] | None = None
    reprocess_behavior: Literal["none", "failed", "completed"] = "none"
    max_active_runs: Annotated[Integer, Field(ge=1)] = 10
    run_on_latest_version: bool | None = None

    @model_validator(mode="after")
    def _takes_latest_version(self) -> Self:
        if self.run_on_latest_version is False and self.reprocess_behavior != "none":
            raise ValueError(
                "a backfill always runs the DAG's latest version. Leave out run_on_latest_version"
            )
        return self

    def command(self) -> CreateBackfill:
        return CreateBackfill(
            self.dag_id,
            self.from_date,
            self.to_date,
            reprocess_behavior=self.reprocess_behavior,
            max_active_runs=self.max_active_runs,
            run_backwards=self.run_backwards,
            conf=self.dag_run_conf or {},
        )


@router.get("")
def list_backfills(
    api: Api, actor: Asker, dag_id: str, query: Annotated[Query, Depends(_LISTING)]
) -> Document:
    with api.read() as connection:
        page = query.page(connection, BACKFILLS.where(dag_id=dag_id))
    return {"backfills": [_document(actor, backfill) for backfill in page.items], **page.totals}


@router.post("")
def create_backfill(api: Api, actor: Asker, body: NewBackfill) -> Document:
    plan = dags.create_backfill(actor, body.command())
    assert plan.backfill_id is not None
    return show_backfill(api, actor, plan.backfill_id)


@router.post("/dry_run")
def preview_backfill(actor: Asker, body: NewBackfill) -> Document:
    runs = [
        {"logical_date": slot.logical_date, "partition_key": None, "partition_date": None}
        for slot in dags.preview_backfill(actor, body.command(), MAX_PREVIEWED_RUNS)
    ]
    return {"backfills": runs, "total_entries": len(runs)}


@router.get("/{backfill_id}")
def show_backfill(api: Api, actor: Asker, backfill_id: Integer) -> Document:
    with api.read() as connection:
        backfill = get_backfill(connection, backfill_id)
    return _document(actor, backfill)


@router.put("/{backfill_id}/{action}")
def control_backfill(
    api: Api, actor: Asker, backfill_id: Integer, action: Literal["pause", "unpause", "cancel"]
) -> Document:
    dags.control_backfill(actor, backfill_id, action)
    return show_backfill(api, actor, backfill_id)


def _document(actor: Actor, backfill: BackfillRecord) -> Document:
    api = actor.backend
    with api.read() as connection:
        dag = DAGS.where(dag_id=backfill.dag_id).first(connection)
        counts = backfill_run_counts(connection, backfill)
    params = api.definition(dag.version_id).spec.params if dag and dag.version_id else {}
    return {
        "id": backfill.id,
        "dag_id": backfill.dag_id,
        "from_date": backfill.from_date,
        "to_date": backfill.to_date,
        "dag_run_conf": Visible(actor).conf(backfill.conf, params),
        "is_paused": backfill.is_paused,
        "reprocess_behavior": backfill.reprocess_behavior,
        "max_active_runs": backfill.max_active_runs,
        "created_at": backfill.created_at,
        "completed_at": backfill.completed_at,
        "updated_at": backfill.updated_at,
        "dag_display_name": dag.display_name if dag else backfill.dag_id,
        "state": backfill.state,
        "cancelled_at": backfill.cancelled_at,
        "runs": counts,
        "has_unlisted_runs": backfill.has_unlisted_runs,
    }
