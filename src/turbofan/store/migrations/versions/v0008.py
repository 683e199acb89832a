"""Keep each DAG's dialect, and which of a run's alarms have rung."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("dags", sa.Column("dialect", sa.Integer(), server_default="3", nullable=False))
    op.add_column(
        "dags", sa.Column("skips_backlog", sa.Boolean(), server_default=sa.false(), nullable=False)
    )
    op.add_column("runs", sa.Column("alarms_checked_at", sa.BigInteger(), nullable=True))
