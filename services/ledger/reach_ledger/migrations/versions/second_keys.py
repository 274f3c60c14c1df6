"""Adds a claim's second key, the feed of changed tasks, the mark that shows a restore, and an index of receivers."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("claims", sa.Column("other_key", sa.LargeBinary()))
    op.add_column("claims", sa.Column("is_former", sa.Boolean(), nullable=False, server_default=sa.true()))
    named = sa.text("other_key IS NOT NULL")
    op.create_index("claims_by_other_key", "claims", ["other_key"], sqlite_where=named, postgresql_where=named)
    op.add_column("identity", sa.Column("mark", sa.BigInteger(), nullable=False, server_default="0"))
    op.create_index("messages_by_receiver", "messages", ["state", "tenant", "receiver", "alarm_at"])
    op.create_table(
        "task_changes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("writer", sa.BigInteger(), nullable=False),
        sa.Column("task_ids", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
