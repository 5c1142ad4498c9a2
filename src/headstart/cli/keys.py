"""`headstart keys`: create, list, update and revoke gateway keys."""

import asyncio
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter
from rich.table import Table
from rich.text import Text

from headstart.access import management, table
from headstart.access.keyring import REFRESH_SECONDS, Keyring
from headstart.access.keys import Key
from headstart.cli.options import print_json
from headstart.config.load import load_config
from headstart.render.terminal import Terminal
from headstart.render.units import dollars
from headstart.storage.database import Database

keys = App(name="keys", help="Create, list, update and revoke gateway keys.")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class _Options:
    """A key's settings.

    Parameters
    ----------
    admin
        May also see the dashboard, /api/ and /metrics, and manage keys.
    routes
        The routes and targets that it may use, with commas between; * matches anything. By default, all.
    rpm
        Requests a minute.
    tpm
        Tokens a minute.
    spend_limit
        Dollars, over the key's life.
    daily_limit
        Dollars in each day (UTC).
    monthly_limit
        Dollars in each calendar month (UTC).
    expires
        When it stops working: a duration from now such as 30d, or a date such as 2030-01-31.
    """

    admin: Annotated[bool | None, Parameter(negative="--no-admin")] = None
    routes: str | None = None
    rpm: str | None = None
    tpm: str | None = None
    spend_limit: str | None = None
    daily_limit: str | None = None
    monthly_limit: str | None = None
    expires: str | None = None

    def given(self) -> dict[str, object]:
        return {name: _value(name, written) for name, written in asdict(self).items() if written is not None}


_NO_OPTIONS = _Options()


@keys.command
def create(
    name: str, *, options: _Options = _NO_OPTIONS, config: Path | None = None, json: bool = False
) -> None:
    """Make a key and print it, once. From then on the gateway needs a key for all but its health checks.

    Parameters
    ----------
    name
        Who or what the key is for. It stands in the records of its calls.
    """
    with _changing(config) as database:
        key, secret = database.write_now(
            lambda connection: management.create(connection, name, options.given())
        )
        has_admin = any(each.admin and each.active for each in database.read_now(table.all_keys))
    if json:
        print_json({"key": secret, "name": name})
    else:
        print(secret)
        advice = "" if has_admin else " The dashboard now needs a key made with --admin."
        advice += " It has expired already, since --expires is in the past." * key.expired
        print(f"Keep it: only its hash is stored.{advice}", file=sys.stderr)


@keys.command(name="list")
def list_keys(*, config: Path | None = None, json: bool = False) -> None:
    """Show every key, with its limits and what it has spent."""
    with closing(Database(load_config(config, uses=[]))) as database:
        found = database.read_now(table.all_keys)
    if json:
        print_json({"keys": list(map(management.describe, found))})
    else:
        Terminal().print(
            _listing(found) if found else "There are no keys. Make one with: headstart keys create NAME"
        )


@keys.command
def update(
    name: str, *, options: _Options = _NO_OPTIONS, config: Path | None = None, json: bool = False
) -> None:
    """Change a key's settings. Write `none` to lift a limit or an expiry. Its secret and spend stay."""
    with _changing(config) as database:
        key = database.write_now(lambda connection: management.update(connection, name, options.given()))
    if json:
        print_json(management.describe(key))
    else:
        Terminal().print(_listing([key]))


@keys.command
def revoke(name: str, *, config: Path | None = None, json: bool = False) -> None:
    """Stop a key from working. Its calls in flight finish."""
    with _changing(config) as database:
        database.write_now(lambda connection: management.revoke(connection, name))
    if json:
        print_json({"revoked": name})
    else:
        print(f"Revoked {name}.")


def _value(option: str, written: bool | str) -> object:
    """As the admin API takes it. What is not valid is left for that to refuse."""
    if isinstance(written, bool):
        return written
    if option == "routes":
        return list(filter(None, map(str.strip, written.split(","))))
    if written.lower() in ("none", "never"):
        return None
    with suppress(ValueError):
        if option != "expires":
            return int(number) if (number := float(written)).is_integer() else number
    return written


def _listing(found: list[Key]) -> Table:
    listing = Table("Name", "Kind", "Created", "Routes", "Limits", "Spent", box=None)
    for key in found:
        kind = "revoked" if key.revoked else "expired" if key.expired else "admin" if key.admin else "client"
        shown = management.describe(key)
        limits = [f"{rate:,} {unit}" for rate, unit in [(key.rpm, "rpm"), (key.tpm, "tpm")] if rate]
        spent = [dollars(key.spent)]
        if key.spend_limit is not None:
            limits.append(f"${key.spend_limit:g} in all")
        if key.monthly_limit is not None:
            limits.append(f"${key.monthly_limit:g} a month")
            spent.append(f"{dollars(shown['spent_this_month'])} this month")
        if key.daily_limit is not None:
            limits.append(f"${key.daily_limit:g} a day")
            spent.append(f"{dollars(shown['spent_today'])} today")
        if key.expires is not None:
            limits.append(f"until {_date(key.expires)}")
        cells = [key.name, kind, _date(key.created), ", ".join(key.routes) or "all"]
        listing.add_row(*map(Text, [*cells, "\n".join(limits), "\n".join(spent)]))
    return listing


def _date(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d}"


@contextmanager
def _changing(file: Path | None) -> Iterator[Database]:
    config = load_config(file, uses=[])
    with closing(Database(config)) as database:
        yield database
        if not database.url:  # else gateways ask the database, and this data folder may be another's
            asyncio.run(Keyring(config.data_dir, database).refresh())
    time.sleep(REFRESH_SECONDS * 1.5)  # so that, when the command returns, running gateways know
