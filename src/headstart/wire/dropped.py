"""What translation leaves out, as the call's record lists it. The names are others', so it is bounded."""

from collections.abc import Iterable

from headstart.core.request import Request

FOREIGN_REASONING = "reasoning of another provider"

_MAX_NAMES, _MAX_NAME_LENGTH = 50, 100


def listed(names: Iterable[str]) -> list[str]:
    return [*dict.fromkeys(name[:_MAX_NAME_LENGTH] for name in names)][:_MAX_NAMES]


def list_dropped(request: Request, name: str) -> None:
    record = request.call.record
    record.dropped = listed([*record.dropped, name])
