"""Send a request to the small targets or the large ones, and to the large ones if the small ones fail."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from headstart.config.easy import Easy
from headstart.core.errors import CallError
from headstart.core.handler import Answer, Handler
from headstart.core.notes.easy import EasyNote
from headstart.core.request import Request
from headstart.core.services import Services
from headstart.routing.easy.rules import by_header, by_kind, by_length


class EasyOrHard:
    def __init__(
        self, small: Handler, large: Handler, route: str, settings: Easy, services: Services
    ) -> None:
        self._small, self._large, self._settings = small, large, settings

    @asynccontextmanager
    async def __call__(self, request: Request) -> AsyncIterator[Answer]:
        verdict = by_header(request) or by_kind(request) or by_length(request, self._settings.max_chars)
        note = request.call.record.easy = EasyNote(verdict.easy, False, verdict.reason)
        async with AsyncExitStack() as exits:
            try:
                answer = await exits.enter_async_context((self._small if note.easy else self._large)(request))
            except CallError as error:
                if not note.easy:
                    raise
                note.escalated = error.message[:500]
                answer = await exits.enter_async_context(self._large(request))
            yield answer
