from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Table, Text

from headstart.ledger.sql.tables import metadata

keys = Table(
    "keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("admin", Boolean, nullable=False),
    Column("routes", JSON, nullable=False),
    Column("rpm", BigInteger),
    Column("tpm", BigInteger),
    Column("spend_limit", Double),
    Column("spent", Double, nullable=False),
    Column("revoked", Boolean, nullable=False),
)
