"""A killed gateway, a full disk, and a database that goes away."""

import asyncio
import resource
import sqlite3
import time
from contextlib import closing

import pytest

from headstart.config.load import load_config
from headstart.core.tasks import Tasks
from headstart.ledger.queries import open_history
from headstart.ledger.record_batch import make_batch
from headstart.ledger.summary import merged
from headstart.ledger.writer import Backlog
from headstart.storage.kv_sql import SqlStore
from tests.ledger.records import call, rolled_up, write
from tests.support.clock import SteadyClock
from tests.support.gateway import ask
from tests.support.posting import post
from tests.support.waiting import eventually, wait_until


def send(gw):
    reply = post(gw, ask("sim/m"))
    assert reply.status == 200
    return reply.headers["x-headstart-call"]


def recorded(gw):
    """Straight from the disk: asking the gateway would make it write."""
    with open_history(load_config(gw.config)) as history:
        ids = [each.id for each in history.each_call()]
        return ids, merged([rollup.summary for rollup in history.rollups()])


def test_kill_9_loses_at_most_the_last_second_and_corrupts_nothing(serve, simulated_in_thread):
    gw = serve(simulated_in_thread().toml("sim"))
    send(gw)
    gw.calls()
    # Time counts only while the gateway answers, so a machine that pauses cannot use up its second.
    clock = SteadyClock(time.monotonic)
    answered = {send(gw): clock()}
    until = clock() + 1.7
    while clock() < until:
        answered[send(gw)] = clock()
    gw.process.kill()
    gw.process.wait()
    ids, summary = recorded(gw)
    due = {name for name, when in answered.items() if when < until - 1}
    assert due and due <= set(ids)
    assert summary.calls == len(ids)
    with closing(sqlite3.connect(gw.config.parent / "data/headstart.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to limit another process's files")
def test_a_full_disk_stops_no_call_and_loses_no_record(serve, simulated_in_thread):
    gw = serve(simulated_in_thread().toml("sim"))
    sent = [send(gw)]
    gw.calls()
    # From now on the database cannot write a page; the log, which is shorter than that, still can.
    usual = resource.prlimit(gw.process.pid, resource.RLIMIT_FSIZE, (8000, resource.RLIM_INFINITY))
    sent += [send(gw) for _ in range(20)]
    wait_until(lambda: "records are kept in memory" in gw.log.read_text())
    sent += [send(gw) for _ in range(20)]
    assert len(gw.calls()) == 1
    resource.prlimit(gw.process.pid, resource.RLIMIT_FSIZE, usual)
    wait_until(lambda: "the records that waited are written" in gw.log.read_text())
    ids, summary = recorded(gw)
    assert (sorted(ids), summary.calls) == (sorted(sent), 41)


async def test_a_file_that_is_no_database_stops_no_call(gateway, simulated, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/headstart.db").write_text("Not a database. " * 1000)
    gw = await gateway((await simulated()).toml("sim"))
    assert (await gw.chat(ask("sim/m"))).status == 200
    refusal = await gw.http.get("/api/calls")
    assert refusal.status == 503 and "not a database" in await refusal.text()
    assert "headstart_records_waiting 1.0" in await (await gw.http.get("/metrics")).text()


async def test_a_batch_whose_commit_went_unconfirmed_counts_once(ledgers):
    ledger = await ledgers()
    batch = make_batch([call() for _ in range(100)], {})
    for _ in range(2):
        ledger.backlog.add(batch)
        await ledger.flush()
    assert len(ledger.history.calls(limit=1000)) == rolled_up(ledger).calls == 100


async def test_the_backlog_is_bounded_and_says_what_it_dropped(ledgers):
    ledger = await ledgers()
    batches = [make_batch([call(), call()], {}) for _ in range(5)]
    backlog = Backlog(ledger.database, max_bytes=sum(batch.size for batch in batches[:3]))
    for batch in batches:
        backlog.add(batch)
    assert (backlog.waiting, backlog.dropped) == (6, 4)
    await backlog.save()
    assert (backlog.waiting, rolled_up(ledger).calls) == (0, 6)


async def test_machines_share_postgres_and_catch_up_after_it_was_down(ledgers, postgres_server):
    machines = [await ledgers(f'server.database_url = "{postgres_server.url}"') for _ in range(3)]

    async def work(ledger):
        await write(ledger, [call(ago=ago, route="a\0b") for ago in (0, 0, 86400)])

    await asyncio.gather(*map(work, machines))
    first, heard = machines[0], []
    first.subscribe(heard.extend)
    await asyncio.to_thread(postgres_server.stop)
    tasks = Tasks()
    store = SqlStore(first.database, tasks)
    store.bound("space", 1000)
    store.put("space", "key", b"value")
    await asyncio.gather(*map(work, machines))
    assert (first.backlog.waiting, len(heard)) == (3, 3)
    assert await store.get("space", "other") is None

    await asyncio.to_thread(postgres_server.start)
    await eventually(lambda: not any(ledger.trouble for ledger in machines))
    first.backlog.add(batch := make_batch([call(), call()], {}))
    first.backlog.add(batch)
    await asyncio.gather(first.flush(), *(ledger.tidy() for ledger in machines))
    assert len(first.history.calls(limit=100)) == rolled_up(first).calls == 20
    await store.flush()
    assert await SqlStore(machines[1].database, tasks).items("space") == [("key", b"value")]
    await tasks.close()
    assert first.history.alerts(since=0) == ([], [])
