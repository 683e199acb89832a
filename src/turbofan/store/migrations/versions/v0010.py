"""Keep what each try waited for, and the links between DAGs."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "dag_links",
        sa.Column("dag_id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("other_dag_id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("dag_id", "kind", "other_dag_id", name=op.f("pk_dag_links")),
    )
    op.add_column("task_instances", sa.Column("waited_for", sa.Text(), nullable=True))
    op.add_column("task_instances", sa.Column("pauses", sa.Text(), nullable=True))
    op.create_index(
        "ix_task_instances_failed",
        "task_instances",
        ["end_date"],
        unique=False,
        sqlite_where=sa.text("state = 'failed'"),
        postgresql_where=sa.text("state = 'failed'"),
    )
    op.add_column("tries", sa.Column("waited_for", sa.Text(), nullable=True))
    op.add_column("tries", sa.Column("pauses", sa.Text(), nullable=True))
