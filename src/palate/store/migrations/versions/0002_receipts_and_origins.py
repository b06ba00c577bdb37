import sqlalchemy as sa
from alembic import op

from palate.store.schema import EventRow

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    receipts = op.create_table(
        "receipts",
        sa.Column("fingerprint", sa.LargeBinary, primary_key=True),
        sqlite_with_rowid=False,
    )
    events = sa.table("events", *map(sa.column, EventRow._fields))
    named = sa.select(events).where(events.c.event_id.is_not(None)).order_by(events.c.sequence)
    after = 0
    while page := op.get_bind().execute(named.where(events.c.sequence > after).limit(20_000)).all():
        # These rows do not say whether the client named the decision.
        rows = (EventRow(*row) for row in page)
        either = {own.fingerprint() for row in rows for own in (row, row._replace(decision=None))}
        op.bulk_insert(receipts, [{"fingerprint": fingerprint} for fingerprint in either])
        after = page[-1].sequence
    op.drop_index("events_by_id", "events")

    op.create_table("origins", sa.Column("checksum", sa.Text, primary_key=True))
    op.execute("INSERT INTO origins SELECT origin FROM snapshots WHERE part = 0")
    heartbeat = op.create_table(
        "heartbeat", sa.Column("beats", sa.BigInteger, primary_key=True, autoincrement=False)
    )
    op.bulk_insert(heartbeat, [{"beats": 0}])
