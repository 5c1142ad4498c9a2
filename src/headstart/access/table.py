"""Keys in the database."""

from collections.abc import Mapping

import msgspec
from sqlalchemy import Connection, select

from headstart.access.key import Key
from headstart.ledger.sql.engine import insert_new
from headstart.ledger.sql.tables.keys import keys


def all_keys(connection: Connection) -> list[Key]:
    rows = connection.execute(select(keys).order_by(keys.c.created))
    return msgspec.convert(rows.all(), list[Key], from_attributes=True)


def add(connection: Connection, key: Key) -> bool:
    return insert_new(connection, keys, [msgspec.structs.asdict(key)])


def revoke(connection: Connection, name: str) -> bool:
    return connection.execute(keys.update().where(keys.c.name == name).values(revoked=True)).rowcount > 0


def charge(connection: Connection, dollars: Mapping[str, float]) -> None:
    for name in sorted(dollars):  # one order for every writer, so that none deadlocks
        connection.execute(
            keys.update().where(keys.c.name == name).values(spent=keys.c.spent + dollars[name])
        )
