from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Table, Text

from headstart.ledger.sql.tables import metadata

files = Table(
    "files",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("filename", Text, nullable=False),
    Column("purpose", Text, nullable=False),
    Column("size", BigInteger),  # null until the upload is whole
    Column("job", Text),  # set on a job's output, which is read from its lines and has no pieces
)

file_pieces = Table(
    "file_pieces",
    metadata,
    Column("file", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("open", Boolean, nullable=False),
    Column("job", LargeBinary, nullable=False),  # a `Job`, as JSON
    Index("jobs_by_open", "open"),
)

job_lines = Table(
    "job_lines",
    metadata,
    Column("job", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("line", LargeBinary, nullable=False),  # a `Line`, as JSON
    Column("ok", Boolean),
    Column("result", LargeBinary),  # a line of the output; set once
)
