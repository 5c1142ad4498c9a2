"""What this worker knows of every target, shared by all routes."""

from headstart.core.services import Services


class Fleet:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def restore(self) -> None:
        """Take up what earlier runs and other workers have learned."""
