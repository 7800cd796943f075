"""Searches, sweeps, misses, tokens, counters, pins, changes, imported tunes, and jobs' tickets."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

IS_ACTIVE = sa.text("status IN ('queued', 'running')")
JSON = sa.JSON(none_as_null=True)


def upgrade() -> None:
    for column in (
        sa.Column("budget", JSON),
        sa.Column("priority", sa.BigInteger(), server_default="100", nullable=False),
        sa.Column("token", sa.Text()),
        sa.Column("ticket", sa.Text()),
        sa.Column("ticketed_at", sa.Double()),
        sa.Column("worker", sa.Text()),
        sa.Column("vetted", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("provisional", JSON),
        sa.Column("search", JSON),
    ):
        op.add_column("jobs", column)
    op.add_column("winners", sa.Column("search", JSON))
    op.add_column("winners", sa.Column("pinned", sa.Text()))
    op.create_index("recent_jobs", "jobs", ["created_at"])
    # Their entries in the queue are named after them.
    op.execute(f"UPDATE jobs SET ticket = id, ticketed_at = created_at WHERE {IS_ACTIVE}")
    where_active = {"sqlite_where": IS_ACTIVE, "postgresql_where": IS_ACTIVE}
    op.create_index("jobs_in_line", "jobs", ["device", "status", "priority", "created_at"], **where_active)
    op.create_index("jobs_of_a_token", "jobs", ["token", "priority"], **where_active)

    op.create_table(
        "sweeps",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("version", sa.Text(), sa.ForeignKey("set_versions.version"), nullable=False),
        sa.Column("device", sa.Text(), sa.ForeignKey("devices.id"), nullable=False),
        sa.Column("skipped", sa.BigInteger(), nullable=False),
        sa.Column("cancelled", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "sweep_jobs",
        sa.Column("sweep", sa.Text(), sa.ForeignKey("sweeps.id"), primary_key=True),
        sa.Column("position", sa.BigInteger(), primary_key=True),
        sa.Column("job", sa.Text(), sa.ForeignKey("jobs.id"), nullable=False, index=True),
    )
    op.create_table(
        "misses",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("device", sa.Text(), sa.ForeignKey("devices.id"), primary_key=True),
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("shape", JSON),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.Column("last_at", sa.Double(), nullable=False, index=True),
    )
    op.create_table(
        "tokens",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("digest", sa.Text(), nullable=False, unique=True, index=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("revoked_at", sa.Double()),
        sa.Column("expires_at", sa.Double()),
    )
    op.create_table(
        "changes",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("at", sa.Double(), nullable=False, index=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("token", "who", "action")),
        sa.Column("name", sa.Text(), nullable=False, index=True),
        *(sa.Column(name, sa.Text()) for name in ("version", "replaced", "device", "key", "detail")),
    )
    op.create_table(
        "imported_tunes",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False, index=True),
        sa.Column("about", JSON, nullable=False),
        sa.Column("results", JSON, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "counters",
        sa.Column("device", sa.Text(), sa.ForeignKey("devices.id"), primary_key=True),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("label", sa.Text(), primary_key=True),
        sa.Column("value", sa.Double(), nullable=False),
    )
