from msgspec import Struct


class EasyNote(Struct, omit_defaults=True):
    easy: bool  # whether the small targets were tried first
    trained: bool  # if not, the route takes plain rules
    reason: str
    difficulty: float | None = None  # how much better the large targets were expected to score
    escalated: str | None = None  # the small targets' failure, after which the large ones took the call
