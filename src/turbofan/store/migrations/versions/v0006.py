"""Keep the runs that a backfill has started and has yet to start, and when a timetable changed."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "backfill_pages",
        sa.Column(
            "backfill_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False
        ),
        sa.Column("first_run_after", sa.BigInteger(), nullable=False),
        sa.Column("entries", sa.Text(), nullable=False),
        sa.Column("taken", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["backfill_id"],
            ["backfills.id"],
            name=op.f("fk_backfill_pages_backfill_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("backfill_id", "first_run_after", name=op.f("pk_backfill_pages")),
    )
    op.create_table(
        "backfill_runs",
        sa.Column(
            "backfill_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False
        ),
        sa.Column("run", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("state", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["backfill_id"],
            ["backfills.id"],
            name=op.f("fk_backfill_runs_backfill_id"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["run"], ["runs.id"], name=op.f("fk_backfill_runs_run"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("backfill_id", "run", name=op.f("pk_backfill_runs")),
    )
    op.create_index(op.f("ix_backfill_runs_run"), "backfill_runs", ["run"], unique=False)
    op.add_column("backfills", sa.Column("cancelled_at", sa.BigInteger(), nullable=True))
    op.add_column("backfills", sa.Column("triggering_user", sa.Text(), nullable=True))
    op.add_column("backfills", sa.Column("schedule", sa.Text(), nullable=True))
    op.add_column("backfills", sa.Column("listed_to", sa.Text(), nullable=True))
    op.add_column(
        "backfills", sa.Column("waiting_runs", sa.BigInteger(), server_default="0", nullable=False)
    )
    op.add_column(
        "backfills", sa.Column("skipped_runs", sa.BigInteger(), server_default="0", nullable=False)
    )
    op.add_column("dags", sa.Column("timetable", sa.Text(), nullable=True))
    op.add_column("dags", sa.Column("timetable_changed_at", sa.BigInteger(), nullable=True))
    op.execute(
        "INSERT INTO backfill_runs (backfill_id, run) SELECT backfills.id, runs.id "
        "FROM runs JOIN backfills ON backfills.id = runs.backfill_id"
    )
    op.execute(
        """
        UPDATE backfills SET cancelled_at = completed_at WHERE id IN (
            SELECT backfill_id FROM runs WHERE cause = 'its backfill was cancelled'
        )
        """
    )
