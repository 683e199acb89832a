"""Record the input that each shard of a stream has read"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("stream_progress", sa.Column("input_digest", sa.Text(), nullable=True))
    op.add_column("stream_progress", sa.Column("input_try", sa.Integer(), nullable=True))
