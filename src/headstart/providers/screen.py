"""Which of a route's targets can honour a request."""

from collections.abc import Sequence

from headstart.core.handler import Answer
from headstart.core.request import Request
from headstart.core.services import Services
from headstart.providers.target import Target


class Screen:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def suitable(self, request: Request, targets: Sequence[Target]) -> Sequence[Target]:
        return targets

    def watch(self, request: Request, target: Target, answer: Answer) -> Answer:
        return answer
