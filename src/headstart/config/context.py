from typing import Literal, TypeAlias

from headstart.config.values import Count, Table

OutputCap: TypeAlias = Count | Literal["classify", "short", "explain"]
Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high"]

TASK_TOKENS = {"classify": 5, "short": 100, "explain": 500}


class Context(Table):
    max_tokens: Count | None = None
    history: Literal["drop", "summarize"] = "drop"
    summarizer: str | None = None  # by default, whichever target answered the conversation
    compress: bool = False

    def __post_init__(self) -> None:
        if self.max_tokens is None and (self.history == "summarize" or not self.compress):
            raise ValueError("add max_tokens, the size that prompts must fit")
        if self.summarizer and self.history != "summarize":
            raise ValueError('a summarizer needs history = "summarize"')


class Output(Table):
    brevity: bool | str = False
    reasoning_effort: Effort | None = None
    cap_structured: bool = False  # cap requests with tools or a schema too
