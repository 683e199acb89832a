"""Add the rates and further slots of pools, and the steps of streams."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("failed_items", sa.Column("step", sa.Text(), nullable=True))
    op.add_column("pools", sa.Column("rate", sa.Text(), nullable=True))
    op.add_column("pools", sa.Column("pace", sa.Text(), nullable=True))
    op.add_column("stream_progress", sa.Column("steps", sa.Text(), nullable=True))
    op.add_column("stream_progress", sa.Column("shards", sa.Integer(), nullable=True))
    op.add_column("stream_progress", sa.Column("input_size", sa.BigInteger(), nullable=True))
    op.add_column("task_instances", sa.Column("further_slots", sa.Text(), nullable=True))
