from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, Table, Text

from headstart.ledger.sql.tables import metadata

calls = Table(
    "calls",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time", Double, nullable=False),
    Column("route", Text, nullable=False),
    Column("record", LargeBinary, nullable=False),  # a `CallRecord` with its attempts, as MessagePack
    Index("calls_by_time", "time"),
    Index("calls_by_route", "route", "time"),
)

# Each call is counted in exactly one row. Rows are added and folded together, never updated.
rollups = Table(
    "rollups",
    metadata,
    Column("start", BigInteger, nullable=False),
    Column("width", Integer, nullable=False),  # in seconds; 0 for part of a minute, not yet folded
    Column("route", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("region", Text, nullable=False),
    Column("summary", LargeBinary, nullable=False),  # a `Summary`, as MessagePack
    Index("rollups_by_start", "start"),
    Index("rollups_by_width", "width", "start"),
)
