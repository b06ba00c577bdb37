import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    # The snapshot still holds the users. The first service to start moves them here.
    op.create_table(
        "generations",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("version", sa.Integer),
        sa.Column("sequence", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "checkpoints",
        sa.Column("part", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "users",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("about", sa.Text, nullable=False),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("number", sa.BigInteger, nullable=False),
        sa.Column("events", sa.LargeBinary, nullable=False),
        sa.Column("prior", sa.LargeBinary),
        sa.Column("terms", sa.LargeBinary),
    )
    op.create_table(
        "readers",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("until", sa.Double, nullable=False),
    )
    some = sa.text("terms IS NOT NULL")
    op.create_index("users_with_terms", "users", ["key"], sqlite_where=some, postgresql_where=some)
    erasures = sa.text("kind = 'forget'")
    op.create_index(
        "erasures", "events", ["sequence"], sqlite_where=erasures, postgresql_where=erasures
    )
