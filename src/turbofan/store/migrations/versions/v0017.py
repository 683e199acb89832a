"""Keep the alarms of runs that have ended."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.create_table(
        "alarms",
        sa.Column("run", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("due", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run"], ["runs.id"], name=op.f("fk_alarms_run"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("run", "due", name=op.f("pk_alarms")),
    )
    op.create_index(op.f("ix_alarms_due"), "alarms", ["due"], unique=False)
