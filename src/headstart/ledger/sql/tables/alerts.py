from sqlalchemy import Boolean, Column, Double, Integer, Table, Text

from headstart.ledger.sql.tables import metadata

# One row each time that an alert fires or resolves. An objective's newest row is its state.
alerts = Table(
    "alerts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("time", Double, nullable=False),
    Column("route", Text, nullable=False),
    Column("objective", Text, nullable=False),
    Column("firing", Boolean, nullable=False),
    Column("text", Text, nullable=False),
    Column("posted", Boolean, nullable=False),  # to the webhook
)
