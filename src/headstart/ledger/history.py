"""Reading what was recorded. These block: a gateway runs them in a thread."""

from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from itertools import islice

from headstart.config.schema import Config
from headstart.core.record import CallRecord
from headstart.ledger.database import Database
from headstart.ledger.rollup import Rollup

MAX_SEARCHED = 50_000  # how far back a `where` looks, since it has to decode each call


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def calls(
        self,
        *,
        limit: int,
        route: str | None = None,
        since: float | None = None,
        before: float | None = None,
        where: Callable[[CallRecord], bool] | None = None,
    ) -> list[CallRecord]:
        """Newest first, by arrival. Times are Unix seconds."""
        if not self._database.exists():
            return []
        from headstart.ledger.sql import calls

        searched = max(limit, MAX_SEARCHED) if where else limit
        return self._database.read_now(
            lambda connection: list(
                islice(
                    filter(
                        where,
                        calls.newest(connection, limit=searched, route=route, since=since, before=before),
                    ),
                    limit,
                )
            )
        )

    def call(self, call_id: str) -> CallRecord | None:
        if not self._database.exists():
            return None
        from headstart.ledger.sql import calls

        return self._database.read_now(lambda connection: calls.find(connection, call_id))

    def rollups(self, *, since: float = 0, routes: Collection[str] | None = None) -> list[Rollup]:
        """They cover every call, those past their retention included."""
        if not self._database.exists():
            return []
        from headstart.ledger.sql import rollups

        return self._database.read_now(lambda connection: rollups.read(connection, since, routes))


@contextmanager
def open_history(config: Config) -> Iterator[History]:
    """For commands. It works whether or not a gateway is running."""
    with closing(Database(config)) as database:
        yield History(database)
