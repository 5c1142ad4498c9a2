"""Raising budgets' alerts: in the log, in the database for the dashboard, and at a webhook."""

import asyncio
import html
import logging
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from headstart.config.schema import Config
from headstart.core.types import JsonObject
from headstart.insight.webhook import post
from headstart.ledger.alert import Alert
from headstart.ledger.database import Database, DatabaseUnavailable

if TYPE_CHECKING:
    from sqlalchemy import Connection

log = logging.getLogger(__name__)

# Seconds.
REVIEW_EVERY = 5
READ_TIMEOUT = 1
POST_FOR = 3600  # how long a webhook that is down is tried again


class Alerter:
    def __init__(self, config: Config, database: Database) -> None:
        self.config = config
        self._database = database
        self._firing: list[Alert] = []

    async def review(self, now: float | None = None) -> None:
        now = now or time.time()
        try:
            news = await self._database.read(partial(_news, self.config, now))
            for alert in await self._database.write(partial(_add, self.config, news)) if news else ():
                log.warning("%s", headline(alert))
            if webhook := self.config.alerts.webhook:
                await self._post_all(webhook, now)
        except DatabaseUnavailable as error:
            log.debug("budgets are not judged while the database is away: %s", error)

    async def firing(self) -> list[Alert]:
        """As last known, if the database does not answer: the other metrics matter most just then."""
        with suppress(DatabaseUnavailable, TimeoutError):
            async with asyncio.timeout(READ_TIMEOUT):
                self._firing = await self._database.read(_firing)
        return self._firing

    async def _post_all(self, webhook: str, now: float) -> None:
        from headstart.ledger.sql import alerts

        for alert in await self._database.read(partial(alerts.unposted, since=now - POST_FOR)):
            if failure := await post(webhook, _message(alert)):
                log.warning("the alert webhook %s; it will be tried again", failure)
                return
            await self._database.write(partial(alerts.mark_posted, alert=alert))


def headline(alert: Alert) -> str:
    return (
        f"{'FIRING' if alert.firing else 'RESOLVED'}: {alert.objective} of route {alert.route} {alert.text}"
    )


def _firing(connection: "Connection") -> list[Alert]:
    from headstart.ledger.sql import alerts

    return alerts.firing(connection)


def _news(config: Config, now: float, connection: "Connection") -> list[Alert]:
    from headstart.ledger.sql import alerts, rollups

    budgets = {name: route.budget for name, route in config.routes.items() if route.budget}
    firing = alerts.firing(connection)
    news = [
        msgspec.structs.replace(alert, time=now, firing=False, text="is no longer in the budget")
        for alert in firing
        if getattr(budgets.get(alert.route), alert.objective, None) is None
    ]
    for route, budget in budgets.items():
        from headstart.insight import burn  # with numpy, which a gateway without budgets does not need

        recent = rollups.read(connection, now - max(burn.WINDOWS), [route])
        active = {alert.objective for alert in firing if alert.route == route}
        news += burn.changes(route, budget, recent, active, now, config.alerts.min_calls)
    return news


def _add(config: Config, news: list[Alert], connection: "Connection") -> list[Alert]:
    from headstart.ledger.sql import alerts

    return alerts.add_changes(connection, news, posted=config.alerts.webhook is None)


def _message(alert: Alert) -> JsonObject:
    return {
        "text": html.escape(headline(alert), quote=False),  # Slack's own escapes
        "status": "firing" if alert.firing else "resolved",
        "route": alert.route,
        "objective": alert.objective,
        "time": alert.time,
    }
