"""Embedded services own their jobs, searches are capped and take turns, and devices record when they were served."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("owners", sa.Text(), server_default="", nullable=False))
    op.add_column("jobs", sa.Column("max_seconds", sa.Double(), server_default="3600", nullable=False))
    op.add_column("jobs", sa.Column("yielded_at", sa.Double(), server_default="0", nullable=False))
    is_active = sa.text("status IN ('queued', 'running')")
    op.drop_index("jobs_in_line", "jobs")
    columns = ["device", "status", "priority", "yielded_at", "created_at"]
    op.create_index("jobs_in_line", "jobs", columns, sqlite_where=is_active, postgresql_where=is_active)

    for old, new in {"ticket": "queue_entry", "ticketed_at": "enqueued_at", "vetted": "provisional_sought"}.items():
        op.alter_column("jobs", old, new_column_name=new)

    op.add_column("workers", sa.Column("owner", sa.Text()))
    op.add_column("workers", sa.Column("memory_bytes", sa.BigInteger()))
    for name in ("served_at", "uploads_served_at"):
        op.add_column("devices", sa.Column(name, sa.Double(), server_default="0", nullable=False))
        op.execute(sa.table("devices", sa.column(name)).update().values({name: time.time()}))
