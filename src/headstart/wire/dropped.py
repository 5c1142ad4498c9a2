"""What translation leaves out, as the call's record lists it. The names are others', so it is bounded."""

from collections.abc import Iterable

from headstart.core.request import Request

_MOST_LISTED, _LONGEST_LISTED = 50, 100


def listed(names: Iterable[str]) -> list[str]:
    return [*dict.fromkeys(name[:_LONGEST_LISTED] for name in names)][:_MOST_LISTED]


def list_dropped(request: Request, name: str) -> None:
    record = request.call.record
    record.dropped = listed([*record.dropped, name])
