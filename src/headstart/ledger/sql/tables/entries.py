from sqlalchemy import Column, Double, Index, Integer, LargeBinary, Table, Text

from headstart.ledger.sql.tables import metadata

entries = Table(
    "entries",
    metadata,
    Column("space", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("written", Double, nullable=False),
    Column("expires", Double),
    Column("size", Integer, nullable=False),
    Column("value", LargeBinary, nullable=False),
    Index("entries_by_age", "space", "written", "size"),
    Index("entries_by_expiry", "expires"),
)
