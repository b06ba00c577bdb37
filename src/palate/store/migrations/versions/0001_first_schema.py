import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "events",
        sa.Column(
            "sequence",
            sa.BigInteger().with_variant(sa.Integer, "sqlite"),
            primary_key=True,
            autoincrement=False,
        ),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("user", sa.Text),
        sa.Column("item", sa.Text),
        sa.Column("value", sa.Double),
        sa.Column("detail", sa.Text),
        sa.Column("decision", sa.Text),
        sa.Column("event_id", sa.Text),
    )
    op.create_index("events_by_user", "events", ["user"])
    named = sa.text("event_id IS NOT NULL")
    op.create_index(
        "events_by_id",
        "events",
        ["event_id"],
        unique=True,
        sqlite_where=named,
        postgresql_where=named,
    )
    op.create_table(
        "decisions",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("user", sa.Text),
        sa.Column("items", sa.Text, nullable=False),
        sa.Column("propensities", sa.Text, nullable=False),
        sa.Column("estimated", sa.Boolean, nullable=False),
        sa.Column("context", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
    )
    op.create_index("decisions_by_time", "decisions", ["time"])
    op.create_index("decisions_by_user", "decisions", ["user", "time"])
    op.create_table(
        "snapshots",
        sa.Column("part", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("origin", sa.Text, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
