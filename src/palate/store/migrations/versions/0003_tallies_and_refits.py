import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("decisions", sa.Column("at_random", sa.SmallInteger))
    op.add_column("decisions", sa.Column("explored", sa.Integer))
    op.add_column("decisions", sa.Column("rewards", sa.Text))
    answered = sa.text('rewards IS NOT NULL AND "user" IS NOT NULL')
    op.create_index(
        "answered_decisions",
        "decisions",
        ["user"],
        sqlite_where=answered,
        postgresql_where=answered,
    )
    op.create_table(
        "tallies",
        sa.Column("span", sa.Integer, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        *(
            sa.Column(name, sa.BigInteger, nullable=False)
            for name in ("number", "slots", "explored", "rewarded")
        ),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("reward", "squares")),
    )
    op.create_table(
        "item_tallies",
        sa.Column("span", sa.Integer, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        # It is compressed already, and PostgreSQL would be slow to try again.
        op.execute("ALTER TABLE item_tallies ALTER COLUMN data SET STORAGE EXTERNAL")
    # Nothing is counted yet. A service catches up in the background.
    counted = op.create_table(
        "counted",
        sa.Column("sequence", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("time", sa.Double, nullable=False),
    )
    op.bulk_insert(counted, [{"sequence": 0, "time": 0.0}])
    op.create_table(
        "refits",
        sa.Column("time", sa.Double, primary_key=True),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("swapped", sa.SmallInteger, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
    )
