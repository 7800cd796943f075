"""First-call checks, and the arrays that a job is tuned on."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for table, more in {
        "passed_checks": [],
        "rejections": [sa.Column("detail", sa.Text()), sa.Column("job", sa.Text())],
    }.items():
        op.create_table(
            table,
            sa.Column("id", sa.Text(), primary_key=True),
            sa.Column("subject", sa.Text(), nullable=False, index=True),
            *(
                sa.Column(name, sa.Text(), nullable=False)
                for name in ("name", "version", "device", "key", "candidate", "signature", "token")
            ),
            sa.Column("at", sa.Double(), nullable=False, index=True),
            *more,
        )
        op.create_index(f"{table}_of_a_token", table, ["token", "at"])

    op.add_column("jobs", sa.Column("has_data", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.create_table(
        "uploads",
        sa.Column("job", sa.Text(), primary_key=True),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("arrays", sa.JSON(), nullable=False),
        sa.Column("touched_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "upload_chunks",
        sa.Column("job", sa.Text(), sa.ForeignKey("uploads.job"), primary_key=True),
        sa.Column("position", sa.BigInteger(), primary_key=True),
        sa.Column("content", sa.LargeBinary(), nullable=False),
    )
