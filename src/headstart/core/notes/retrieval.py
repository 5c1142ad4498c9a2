from msgspec import Struct


class RetrievalNote(Struct, omit_defaults=True):
    chunks: list[str] = []
    late: list[str] = []  # sources that missed the deadline
