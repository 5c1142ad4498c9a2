from msgspec import Struct


class RoutingNote(Struct, omit_defaults=True):
    reason: str = ""  # why the first target was chosen
    hedge_due_ms: float | None = None  # from the call's arrival
