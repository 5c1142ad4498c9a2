from sqlalchemy import Column, Double, Table, Text

from headstart.ledger.sql.tables import metadata

# Values that machines must agree on: the first to claim a name sets it, until the claim expires.
claims = Table(
    "claims",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Column("expires", Double),
)
