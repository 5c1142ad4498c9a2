"""Announces budget alerts: in the log, in the database for the dashboard, and at a webhook."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from headstart.config.route import Budget
from headstart.config.schema import Config
from headstart.core.errors import DatabaseUnavailable
from headstart.core.types import JsonObject
from headstart.insight.webhook import WebhookFailure, post
from headstart.ledger.alert import Alert
from headstart.storage.database import Database

if TYPE_CHECKING:
    from sqlalchemy import Connection

log = logging.getLogger(__name__)

# Seconds.
REVIEW_EVERY = 5
READ_TIMEOUT = 1
POST_FOR = 3600  # how long a webhook that is down is tried again

QUOTED_CALLS = 500  # the latest, from which an alert's quote is worked out


class Alerter:
    """Reviews every route's budget on a schedule, and reports each alert that fires or resolves."""

    def __init__(self, config: Config, database: Database) -> None:
        self._config = config
        self._database = database
        self._firing: list[Alert] = []
        self._last_failure: WebhookFailure | None = None
        self._idle_under: Config | None = None  # a configuration that has left nothing to judge or post

    def configure(self, config: Config) -> None:
        self._config = config

    async def review(self, now: float | None = None) -> None:
        """Judge the budgets, and announce each alert that fires or resolves."""
        config, now = self._config, now or time.time()
        if config is self._idle_under:
            return
        try:
            if changes := await self._database.read(partial(_find_changes, config, now)):
                for alert in await self._database.write(partial(_store_changes, config, changes)):
                    log.warning("%s", _headline(alert))
            posted = not config.alerts.webhook or await self._post_all(config.alerts.webhook, now)
        except DatabaseUnavailable as error:
            log.debug("budgets are not judged while the database is unavailable: %s", error)
            return
        if posted and not any(route.budget for route in config.routes.values()):
            self._idle_under = config

    async def firing(self) -> list[Alert]:
        """As last known, if the database does not answer: the other metrics matter most just then."""
        with suppress(DatabaseUnavailable, TimeoutError):
            async with asyncio.timeout(READ_TIMEOUT):
                self._firing = await self._database.read(_firing)
        return self._firing

    async def _post_all(self, webhook: str, now: float) -> bool:
        """Says whether the webhook took every alert that was waiting for it."""
        from headstart.ledger.sql import alerts

        for alert in await self._database.read(partial(alerts.unposted, since=now - POST_FOR)):
            failure = await post(webhook, _message(alert))
            if failure and failure.permanent:
                log.error("the alert webhook %s, so an alert was not sent; check alerts.webhook", failure)
            elif failure:
                if failure != self._last_failure:
                    log.warning("the alert webhook %s; it will be tried again", failure)
                self._last_failure = failure
                return False
            self._last_failure = None
            await self._database.write(partial(alerts.mark_posted, alert=alert))
        return True


def _headline(alert: Alert) -> str:
    state = "FIRING" if alert.firing else "RESOLVED"
    return f"{state}: {alert.objective} of route {alert.route} {alert.text}"


# These run on the database's threads, which is where SQLAlchemy may be loaded.


def _firing(connection: "Connection") -> list[Alert]:
    from headstart.ledger.sql import alerts

    return alerts.firing(connection)


def _find_changes(config: Config, now: float, connection: "Connection") -> list[Alert]:
    from headstart.ledger.sql import alerts, rollups

    budgets = {name: route.budget for name, route in config.routes.items() if route.budget}
    firing = alerts.firing(connection)
    changes = [
        msgspec.structs.replace(alert, time=now, firing=False, text="was removed from the configuration")
        for alert in firing
        if not _is_set(alert.objective, budgets.get(alert.route))
    ]
    for route, budget in budgets.items():
        from headstart.insight.alerts import burn  # it loads numpy, which only budgets need

        recent = rollups.read(connection, now - max(burn.WINDOWS), [route])
        active = {alert.objective for alert in firing if alert.route == route}
        price = partial(_price, connection, config, route)
        changes += burn.changes(route, budget, recent, active, now, config.alerts.min_calls, price)
    return changes


def _is_set(objective: str, budget: Budget | None) -> bool:
    if budget is None:
        return False
    from headstart.insight.objectives import ERRORS  # it loads numpy

    return objective == ERRORS or getattr(budget, objective, None) is not None


def _price(connection: "Connection", config: Config, route: str, objective: str, since: float) -> str:
    """What to do about the objective, by the calls that set off its alert."""
    from headstart.insight.advice.advisor import price_line
    from headstart.ledger.sql import calls

    recent = calls.newest(
        connection, limit=QUOTED_CALLS, route=route, since=since, before=None, with_text=False
    )
    try:
        return price_line(config, route, objective, recent[::-1])
    except Exception:
        log.exception("route %s cannot be quoted, so its alert goes without a price", route)
        return ""


def _store_changes(config: Config, changes: list[Alert], connection: "Connection") -> list[Alert]:
    from headstart.ledger.sql import alerts

    return alerts.add_changes(connection, changes, posted=config.alerts.webhook is None)


def _message(alert: Alert) -> JsonObject:
    return {
        "text": _headline(alert),
        "status": "firing" if alert.firing else "resolved",
        "route": alert.route,
        "objective": alert.objective,
        "time": alert.time,
    }
