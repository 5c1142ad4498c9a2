from msgspec import Struct


class RetrievalNote(Struct, omit_defaults=True):
    chunks: list[str] = []  # those placed in the prompt, best first, as source:id
    late: list[str] = []  # sources that missed the deadline
    failed: dict[str, str] = {}  # source -> why
    cached: list[str] = []  # sources whose results were remembered
    source_ms: dict[str, float] = {}  # how long each of the others took
