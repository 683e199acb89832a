"""The figures of each DAG that `/metrics` shows, for a bounded number of DAGs."""

from turbofan.operations.backend import Backend
from turbofan.store.queries.outcomes import OUTCOMES, Outcomes

MAX_DAGS = 1000


def outcomes_of_dags(backend: Backend) -> tuple[list[Outcomes], int]:
    """Those that are not paused come first. Also returns how many served DAGs are left out."""
    limit = int(backend.database.settings.number("TURBOFAN_METRICS_MAX_DAGS", MAX_DAGS))
    with backend.read() as connection:
        shown = OUTCOMES.order_by("is_paused").fetch(connection, limit)
        return shown, max(OUTCOMES.count(connection) - len(shown), 0)
