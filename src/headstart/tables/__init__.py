"""Users' files of rows, as people really save them: JSONL, CSV or TSV, read in flat memory."""

from headstart.tables.prompts import (
    PROMPT_COLUMNS,
    conversation_of,
    message_text,
    read_conversations,
    read_prompts,
)
from headstart.tables.reading import read_rows, read_text
from headstart.tables.row import Row, column_name

__all__ = [
    "PROMPT_COLUMNS",
    "Row",
    "column_name",
    "conversation_of",
    "message_text",
    "read_conversations",
    "read_prompts",
    "read_rows",
    "read_text",
]
