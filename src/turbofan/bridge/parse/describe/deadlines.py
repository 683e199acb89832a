"""A DAG's deadline alerts as specs."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from airflow.sdk import DAG
from airflow.sdk.definitions import deadline as references

from turbofan.bridge import sdk
from turbofan.bridge.parse.describe.problems import Refused
from turbofan.core.spec import DeadlineSpec

_BUILT_IN: dict[type, Literal["queued_at", "logical_date", "fixed", "average_runtime"]] = {
    references.DagRunQueuedAtDeadline: "queued_at",
    references.DagRunLogicalDateDeadline: "logical_date",
    references.FixedDatetimeDeadline: "fixed",
    references.AverageRuntimeDeadline: "average_runtime",
}


def alerts_of(dag: DAG) -> list[Any]:
    given = dag.deadline or []
    return given if isinstance(given, list) else [given]


def is_custom(reference: Any) -> bool:
    return type(reference) not in _BUILT_IN


def describe(dag: DAG) -> Iterator[DeadlineSpec]:
    for alert in alerts_of(dag):
        reference, interval = alert.reference, alert.interval
        if not isinstance(interval, timedelta | references.VariableInterval):
            raise Refused(
                f"DAG {dag.dag_id!r} has a deadline with interval={interval!r}. "
                "Give a timedelta or a VariableInterval."
            )
        if is_custom(reference) and not sdk.can_evaluate(reference):
            raise Refused(
                f"DAG {dag.dag_id!r} has a deadline with reference={reference!r}. Give one of "
                "DeadlineReference's, or an instance of a class with @deadline_reference."
            )
        fields = {} if is_custom(reference) else reference.serialize_reference()
        fixed = fields.get("datetime")
        yield DeadlineSpec(
            reference=_BUILT_IN.get(type(reference), "custom"),
            reference_type=type(reference).__name__,
            interval_s=interval.total_seconds() if isinstance(interval, timedelta) else None,
            name=alert.name,
            fixed_at=None if fixed is None else datetime.fromtimestamp(fixed, UTC),
            max_runs=fields.get("max_runs", 0),
            min_runs=fields.get("min_runs", 0),
        )


def warnings(dag: DAG) -> Iterator[str]:
    for alert in alerts_of(dag):
        if "<" in (path := alert.callback.path):
            yield (
                f"The deadline's callback {path.rpartition('.')[2]} cannot be imported when it is "
                "due. Define it with def, at the top level of a module."
            )
