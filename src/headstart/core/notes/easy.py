from msgspec import Struct


class EasyNote(Struct, omit_defaults=True):
    easy: bool = False
    reason: str = ""
