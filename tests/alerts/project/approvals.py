from datetime import timedelta

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.hitl import (
    ApprovalOperator,
    HITLBranchOperator,
    HITLEntryOperator,
    HITLOperator,
)
from airflow.sdk import DAG, Param

SECOND = timedelta(seconds=1)

with DAG("approvals"):
    ApprovalOperator(task_id="approve", subject="Ship {{ run_id }}?") >> EmptyOperator(
        task_id="ship"
    )
    HITLOperator(task_id="choose", subject="Which?", options=["a", "b", "c"], multiple=True)
    HITLEntryOperator(
        task_id="enter",
        subject="How <many>?",
        body="Count **them**.",
        params={"count": Param(1, type="integer", minimum=1), "word": Param("one", type="string")},
    )
    branch = HITLBranchOperator(
        task_id="branch",
        subject="Where?",
        options=["Go left", "right"],
        options_mapping={"Go left": "left"},
    )
    branch >> [EmptyOperator(task_id="left"), EmptyOperator(task_id="right")]
    ApprovalOperator(task_id="by_default", subject="?", defaults="Approve", response_timeout=SECOND)
    ApprovalOperator(task_id="unanswered", subject="?", response_timeout=SECOND)
