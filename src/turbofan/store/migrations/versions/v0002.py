"""Give the cause of a run's end a code."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runs", sa.Column("cause_code", sa.Text(), nullable=True))
    op.execute(
        """
        UPDATE runs SET cause_code = CASE
            WHEN cause IN ('success', 'task_failure', 'timed_out', 'all_tasks_deadlocked')
                THEN cause
            WHEN cause LIKE 'fail_fast:%' THEN 'fail_fast'
            WHEN cause LIKE 'marked as %' OR cause = 'its backfill was cancelled' THEN 'marked'
            ELSE 'aborted'
        END
        WHERE verdict IS NOT NULL OR (state IN ('success', 'failed') AND cause != 'imported')
        """
    )
