"""Exact points, the archive of ended hosts and processes, the outbox, sizes of runs, and tombstones."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("blocks", sa.Column("exact", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_table(
        "ended_processes",
        sa.Column("run", sa.Integer, primary_key=True),
        sa.Column("host", sa.Integer, primary_key=True),
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("rank", sa.BigInteger),
        sa.Column("forked", sa.Boolean, nullable=False),
        sa.Column("offset", sa.BigInteger, nullable=False),
        sa.Column("data", sa.Text, nullable=False),
    )
    op.create_table(
        "past_hosts",
        sa.Column("run", sa.Integer, primary_key=True),
        sa.Column("uid", sa.String, primary_key=True),
        sa.Column("data", sa.Text, nullable=False),
    )
    op.create_table(
        "outbox",
        sa.Column("run", sa.Integer, primary_key=True),
        sa.Column("id", sa.BigInteger, primary_key=True),
        sa.Column("data", sa.Text, nullable=False),
    )
    op.create_table(
        "tombstones",
        sa.Column("run", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("uid", sa.String, nullable=False),
        sa.Column("namespace", sa.String, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.Column("purged", sa.Boolean, nullable=False),
    )
    op.create_table(
        "run_sizes",
        sa.Column("run", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("bytes", sa.BigInteger, nullable=False),
    )
    totals = "SELECT run, sum(length(data) + 64) AS bytes FROM {} GROUP BY run".format
    op.execute(
        "INSERT INTO run_sizes SELECT run, sum(bytes)"
        f" FROM ({totals('blocks')} UNION ALL {totals('samples')}) AS totals GROUP BY run"
    )
