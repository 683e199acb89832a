"""Keep the SLAs that runs have missed"""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table(
        "sla_misses",
        sa.Column("run", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("due", sa.BigInteger(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run"], ["runs.id"], name=op.f("fk_sla_misses_run"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("run", "due", name=op.f("pk_sla_misses")),
    )
    op.create_index(op.f("ix_sla_misses_due"), "sla_misses", ["due"], unique=False)
