"""Reads users' JSONL, CSV and TSV files row by row, tolerating the ways that people really save them."""

from headstart.datasets.prompts import (
    PROMPT_COLUMNS,
    conversation_of,
    message_text,
    read_conversations,
    read_prompts,
)
from headstart.datasets.readers import read_rows, read_text
from headstart.datasets.row import Row, column_name, field_name

__all__ = [
    "PROMPT_COLUMNS",
    "Row",
    "column_name",
    "conversation_of",
    "field_name",
    "message_text",
    "read_conversations",
    "read_prompts",
    "read_rows",
    "read_text",
]
