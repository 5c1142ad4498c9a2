"""`headstart doctor`: it checks the file and the stores, and then the targets."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from headstart.access import table as key_table
from headstart.check.diagnosis import Checkup, symptom
from headstart.check.targets import TargetChecks
from headstart.config.load import DEFAULT_FILE, load_config
from headstart.config.percentages import likely_percentages
from headstart.config.schema import Config
from headstart.config.server import is_loopback
from headstart.core.errors import UserError
from headstart.core.tasks import Tasks
from headstart.storage.database import Database


async def examine(file: Path | None, *, calls: bool, timeout: float) -> list[Checkup]:
    """One fault does not hide the next. Without `calls`, no provider is contacted."""
    try:
        config = load_config(file)
        folder = config.data_dir
    except UserError as error:
        return [Checkup(str(file or DEFAULT_FILE), "file", "fault", str(error))]
    if config.file:
        found = [Checkup(Path(config.file).name, "file", "ok", f"valid; routes: {len(config.routes)}")]
    else:
        found = [Checkup(DEFAULT_FILE, "file", "warning", "there is none", "`headstart init` writes one")]
    found += [Checkup(found[0].subject, "share", "warning", *each) for each in likely_percentages(config)]
    found += await _check_stores(config, folder)
    return found + await TargetChecks(config, timeout).check(calls)


async def _check_stores(config: Config, folder: Path) -> list[Checkup]:
    found: list[Checkup] = []

    @asynccontextmanager
    async def checking(subject: str, good: str, fix: str) -> AsyncIterator[None]:
        try:
            yield
        except (UserError, OSError) as error:
            found.append(Checkup(subject, "store", "fault", symptom(error), fix))
        else:
            found.append(Checkup(subject, "store", "ok", good))

    fix = "let this user write there, or choose another server.data_dir"
    async with checking("data folder", f"{folder} can be written", fix):
        await asyncio.to_thread(folder.mkdir, mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    if config.server.database_url:
        fix = "check that it runs, and the address, user and password in server.database_url"
    else:
        fix = "let this user write the file, or restore it from a backup if it is damaged"
    async with checking("database", "it opens and can be written", fix), Database(config) as database:
        await database.write(lambda connection: key_table.update(connection, "", {"name": ""}))  # no row
        if await database.read(key_table.is_empty) and not is_loopback(host := config.server.host):
            message = f"there is none, so the gateway will refuse to listen on {host}"
            found.append(
                Checkup("gateway keys", "keys", "fault", message, "run `headstart keys create NAME --admin`")
            )
    if config.server.redis_url:
        from headstart.storage.redis import LONG_WAIT_SECONDS, RedisConnection

        tasks = Tasks()
        fix = "check that it runs and takes writes, and the address and password in server.redis_url"
        async with checking("Redis", "it answers and can be written", fix):
            redis = RedisConnection(config.server.redis_url, tasks)
            # A replica, or a server that is full, would answer a ping.
            await redis.ask(lambda: redis.client.set("headstart:1:probe", 1), LONG_WAIT_SECONDS)
        await tasks.close()
    return found
