"""A model of each set's tunes, and a note on the results that it shortlisted."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for table in ("jobs", "winners"):
        op.add_column(table, sa.Column("shortlist", sa.JSON(none_as_null=True)))
    op.create_table(
        "predictors",
        sa.Column("version", sa.Text(), primary_key=True),
        sa.Column("device", sa.Text(), primary_key=True),
        sa.Column("as_of", sa.Double(), nullable=False),
        sa.Column("tuned_keys", sa.BigInteger(), nullable=False),
        sa.Column("audits", sa.JSON(), nullable=False),
        sa.Column("checked", sa.JSON(), nullable=False),
        sa.Column("format", sa.BigInteger(), nullable=False),
        sa.Column("model", sa.LargeBinary()),
    )
