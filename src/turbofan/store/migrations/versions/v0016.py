"""Store large XComs in parts"""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.create_table(
        "xcom_parts",
        sa.Column("run", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("task_id", sa.Text(), nullable=False),
        sa.Column("map_index", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("upload", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run"], ["runs.id"], name=op.f("fk_xcom_parts_run"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint(
            "run", "task_id", "map_index", "key", "upload", "number", name=op.f("pk_xcom_parts")
        ),
    )
    op.add_column("xcoms", sa.Column("upload", sa.Text(), nullable=True))
