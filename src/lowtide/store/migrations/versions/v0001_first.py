"""The first schema."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Text, text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "journal",
        Column("tenant", Text, primary_key=True),
        Column("key", LargeBinary, primary_key=True),
        Column("slot", Text, primary_key=True),
        Column("conversation", Text, nullable=False),
        Column("value", LargeBinary, nullable=False),
        Index("journal_by_conversation", "tenant", "conversation"),
    )
    op.create_table(
        "originals",
        Column("tenant", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("conversation", Text, primary_key=True),
        Column("at", Double, nullable=False),
        Column("value", LargeBinary, nullable=False),
        Index("originals_by_conversation", "tenant", "conversation", "at"),
    )
    op.create_table(
        "threads",
        Column("tenant", Text, primary_key=True),
        Column("thread", Text, primary_key=True),
        Column("conversation", Text, nullable=False),
        Column("at", Double, nullable=False),
        Column("tip", LargeBinary),
    )
    op.create_table(
        "ledger",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("tenant", Text, nullable=False),
        Column("at", Double, nullable=False),
        Column("kind", Text, nullable=False),
        Column("thread", Text, nullable=False),
        Column("session", Text, nullable=False),
        Column("model", Text, nullable=False),
        Column("baseline_usd", Double),
        Column("actual_usd", Double),
        Column("counts", Text, nullable=False),
        Column("detail", Text, nullable=False),
        Column("rolled_up", Boolean, nullable=False),
        Index("ledger_by_thread", "tenant", "thread"),
        Index("ledger_by_kind", "tenant", "kind", "at"),
        Index("ledger_pending", "id", sqlite_where=text("rolled_up = 0"), postgresql_where=text("NOT rolled_up")),
    )
    op.create_table(
        "totals",
        Column("tenant", Text, primary_key=True),
        Column("path", Text, primary_key=True),
        Column("day", Integer, primary_key=True),
        Column("value", Double, nullable=False),
    )
    op.create_table(
        "tokens",
        Column("digest", Text, primary_key=True),
        Column("tenant", Text, nullable=False),
        Column("admin", Boolean, nullable=False),
        Column("created", Double, nullable=False),
    )
