"""Blocks of points whose steps are fractions, or whose integers are too large to pack."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("blocks", sa.Column("exact", sa.Boolean, nullable=False, server_default=sa.false()))
