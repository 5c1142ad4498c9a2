"""What every kind of source gives back."""

from msgspec import Struct


class Chunk(Struct, frozen=True, omit_defaults=True):
    id: str
    text: str
    title: str = ""
    metadata: str = ""  # as JSON

    @property
    def searchable(self) -> str:
        return f"{self.title}\n{self.text}" if self.title else self.text


class Query(Struct, frozen=True):
    """All that results may depend on, and so the key that they are remembered by."""

    text: str
    top_k: int
    caller: str
    user: str | None


class SourceFailed(Exception):
    """The message says why, and goes into the call's record."""
