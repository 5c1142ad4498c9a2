"""What a gateway that is stopping finishes, and what it no longer begins."""

import asyncio
import json

import aiohttp
import pytest

from headstart.server.app import listening
from headstart.server.process.connections import Acceptor, Capacity
from headstart.server.process.sockets import bind
from tests.support.gateway import ask
from tests.support.waiting import eventually

BODY = json.dumps(ask("sim/m")).encode()
HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n" % len(BODY)
FILE = b"x" * (24 << 20)  # more than the sockets between hold


async def connect(gw):
    return await asyncio.open_connection(*gw.url.removeprefix("http://").split(":"))


async def begin_to_stop(gw):
    """Returns once a kept-alive connection with nothing in flight has been closed."""
    reader, writer = await connect(gw)
    writer.write(b"GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n")
    await reader.readuntil(b"}")
    stopping = asyncio.create_task(gw.stop())
    assert await reader.read() == b""
    writer.close()
    return stopping


async def test_a_body_that_is_still_arriving_is_answered_and_no_call_follows_it(gateway, simulated):
    provider = await simulated()
    gw = await gateway(provider.toml("sim"))
    reader, writer = await connect(gw)
    writer.write(HEAD + b"expect: 100-continue\r\n\r\n" + BODY[:5])
    await reader.readuntil(b"Continue\r\n\r\n")
    stopping = await begin_to_stop(gw)

    writer.write(BODY[5:] + HEAD + b"\r\n" + BODY)
    answer = (await reader.read()).lower()
    await stopping
    writer.close()
    assert answer.startswith(b"http/1.1 200") and b"connection: close" in answer
    assert len(provider.received) == 1


async def test_a_proxys_open_connection_gets_one_last_call_and_is_told_so(gateway, simulated):
    gw = await gateway('[server]\ndrain = "10m"\n' + (await simulated()).toml("sim"))
    [listener] = bind("127.0.0.1", 0)
    serving = listening(gw.core, listener, linger=60)
    await serving.__aenter__()
    connections = [await asyncio.open_connection(*listener.getsockname()) for _ in range(2)]
    stopping = asyncio.create_task(serving.__aexit__(None, None, None))
    await eventually(lambda: listener.fileno() < 0)
    await asyncio.sleep(0.1)  # over a look for idle connections

    asked = {HEAD + b"\r\n" + BODY: b"200", b"GET /ready HTTP/1.1\r\nhost: localhost\r\n\r\n": b"503"}
    for (reader, writer), (request, status) in zip(connections, asked.items(), strict=True):
        writer.write(request)
        answer = (await reader.read()).lower()
        writer.close()
        assert answer.startswith(b"http/1.1 " + status) and b"connection: close" in answer
    await stopping


async def test_a_gateway_that_is_full_does_not_listen_again_once_stopped(gateway, monkeypatch):
    monkeypatch.setattr(Capacity, "of_this_process", lambda _: Capacity(calls=1, connections=0))
    gw, listened = await gateway(), []
    monkeypatch.setattr(Acceptor, "_listen", lambda acceptor: listened.append(acceptor._listener.fileno()))
    pause, paused = Acceptor._pause, asyncio.Event()
    monkeypatch.setattr(Acceptor, "_pause", lambda acceptor: (pause(acceptor), paused.set()))
    _, writer = await connect(gw)
    await paused.wait()
    await gw.stop()
    await asyncio.sleep(0.05)
    writer.close()
    assert -1 not in listened  # which a closed socket has


async def test_a_connection_that_is_being_opened_is_not_cut_midway(gateway, monkeypatch):
    """uvloop would close it without telling aiohttp, and the drain would then wait for its request."""
    gw, loop = await gateway(), asyncio.get_running_loop()
    connect_accepted, began, opened = loop.connect_accepted_socket, asyncio.Event(), []

    async def slowly(*arguments):
        began.set()
        await asyncio.sleep(0.05)
        opened.append(await connect_accepted(*arguments))

    monkeypatch.setattr(loop, "connect_accepted_socket", slowly)
    _, writer = await connect(gw)
    await began.wait()
    await gw.stop()
    writer.close()
    assert opened


@pytest.mark.parametrize("drain", ["30s", "0s"])
async def test_a_download_gets_the_drain_and_never_an_error_as_its_content(gateway, monkeypatch, drain):
    monkeypatch.setattr("headstart.server.app.LAST_WRITE_SECONDS", 0.01)
    gw = await gateway(f'[server]\ndrain = "{drain}"')
    form = aiohttp.FormData({"purpose": "batch"})
    form.add_field("file", FILE.decode(), filename="in.jsonl")
    file = await (await gw.http.post("/v1/files", data=form)).json()
    reader, writer = await connect(gw)
    writer.write(f"GET /v1/files/{file['id']}/content HTTP/1.1\r\nhost: localhost\r\n\r\n".encode())
    await reader.readuntil(b"\r\n\r\n")
    stopping = await begin_to_stop(gw)

    content = await reader.read()
    await stopping
    writer.close()
    assert (len(content) == len(FILE), content.strip(b"x")) == (drain == "30s", b"")
