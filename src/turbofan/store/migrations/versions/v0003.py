"""Tell a task instance that a stopped run left undone from one that was skipped on purpose."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column(
        "task_instances",
        sa.Column("halted", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    op.execute(
        """
        UPDATE task_instances SET halted = TRUE
        WHERE state = 'skipped' AND (
            cause IN (
                'marked as failed',
                'its backfill was cancelled',
                'the run timed out',
                'the `turbofan run` that executed it has ended'
            )
            OR cause LIKE 'fail_fast:%'
            OR cause LIKE 'a fault in Turbofan:%'
        )
        """
    )
