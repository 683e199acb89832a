from datetime import UTC, datetime, timedelta

from airflow.sdk import (
    DAG,
    AsyncCallback,
    BaseNotifier,
    DeadlineAlert,
    DeadlineReference,
    SyncCallback,
    task,
)
from airflow.sdk.definitions.deadline import BaseDeadlineReference, VariableInterval
from notes import note


def plain(context, who):
    note("late", [who, context])


async def awaited(who):
    note("late", [who, None])


class Pager(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, text, **kwargs):
        super().__init__(**kwargs)
        self.text = text

    def notify(self, context):
        note("late", ["sync notifier", self.text])

    async def async_notify(self, context):
        note("late", ["async notifier", self.text])


class NewYear(BaseDeadlineReference):
    required_kwargs = frozenset({"run_id"})

    def _evaluate_with(self, *, session, run_id):
        return datetime(int(run_id), 1, 1, tzinfo=UTC)


QUEUED, SOON = DeadlineReference.DAGRUN_QUEUED_AT, timedelta(seconds=1)
TEXT = {"text": "{{ dag_run.dag_run_id }} is late: {{ deadline.why }}"}
ALERTS = [
    DeadlineAlert(QUEUED, SOON, SyncCallback(plain, {"who": "sync"}), name="soon"),
    DeadlineAlert(QUEUED, VariableInterval("late_s"), AsyncCallback(awaited, {"who": "async"})),
    DeadlineAlert(NewYear(), timedelta(hours=2), SyncCallback(Pager, TEXT), name="custom"),
    DeadlineAlert(
        DeadlineReference.FIXED_DATETIME(datetime(2020, 1, 1, tzinfo=UTC)),
        SOON,
        AsyncCallback(Pager, TEXT),
    ),
    DeadlineAlert(QUEUED, VariableInterval("missing"), SyncCallback(plain), name="broken"),
    DeadlineAlert(QUEUED, timedelta(days=1), SyncCallback(plain), name="far"),
]

with DAG("late", deadline=ALERTS):
    task(task_id="load", pool="absent")(lambda: None)()
