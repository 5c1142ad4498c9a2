from typing import Literal, TypeAlias

from headstart.config.values import Count, Table

OutputCap: TypeAlias = Count | Literal["classify", "short", "explain"]


class Context(Table):
    max_tokens: Count | None = None
    history: Literal["drop", "summarize"] = "drop"
    compress: bool = False


class Output(Table):
    brevity: bool | str = False
