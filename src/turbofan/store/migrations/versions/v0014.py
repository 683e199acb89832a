"""Favourite DAGs, and the plugins"""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_table(
        "dag_favorites",
        sa.Column("user_name", sa.Text(), nullable=False),
        sa.Column("dag_id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("user_name", "dag_id", name=op.f("pk_dag_favorites")),
    )
    op.create_table(
        "plugins",
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("plugin", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_plugins")),
    )
