"""What the log says and never says, its level and format, and the access log."""

import asyncio
import json
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from headstart.insight.hangs import HangLog
from headstart.transport.client import Transport
from tests.ledger.records import call, hung, refused
from tests.support.gateway import ask, write_config
from tests.support.keys import make_key
from tests.support.servers import free_port
from tests.support.waiting import eventually, wait_until


def post(served, body):
    url, headers = f"{served.url}/v1/chat/completions?key=SECRET-1", {"authorization": "Bearer SECRET-2"}
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as response:
        return response.headers


def lines(served):
    return [json.loads(line) for line in served.log.read_text().splitlines() if line.startswith("{")]


def test_the_access_log_has_a_json_line_for_each_request_and_no_secret(serve, simulated_in_thread):
    settings = '[server]\naccess_log = true\nlog_format = "json"\nlog_level = "error"\n'
    served = serve(settings + simulated_in_thread().toml("sim"))
    headers = post(served, ask("sim/m", "SECRET-3"))
    with pytest.raises(urllib.error.HTTPError):
        post(served, ask("nobody/m"))
    wait_until(lambda: len(lines(served)) == 4)
    listening, _, good, bad = map(json.loads, served.log.read_text().splitlines())
    assert listening["url"] == served.url
    assert (good["status"], good["target"], good["call"]) == (200, "sim/m", headers["x-headstart-call"])
    assert (bad["status"], bad["path"], bad["level"]) == (404, "/v1/chat/completions", "info")
    assert "SECRET" not in served.log.read_text()


def test_a_reload_changes_the_level_and_the_format(serve, tmp_path):
    served = serve('[server]\nlog_level = "error"\n[providers.a]\nbase_url = "http://127.0.0.1:1"')
    write_config(tmp_path, '[server]\nlog_format = "json"')
    assert wait_until(lambda: lines(served))[0]["message"] == "the configuration is reloaded"


async def test_the_access_log_names_a_key_that_was_refused(gateway, caplog):
    caplog.set_level("INFO", "headstart.access_log")
    gw = await gateway("[server]\naccess_log = true")
    await gw.chat(ask("any"), headers=await make_key(gw, "trial", expires=1.0))
    await gw.chat(ask("any"), headers=await make_key(gw, "gone", revoked=True))
    await gw.chat({}, path="/api/keys", headers=await make_key(gw, "shop"))
    await gw.chat(ask("any"), headers={"authorization": "Basic x"})
    logged = [(each.fields["status"], each.fields.get("key")) for each in caplog.records]
    assert logged == [(401, "trial"), (401, "gone"), (403, "shop"), (401, None)]


async def test_the_access_log_names_the_call_of_a_client_that_left(gateway, simulated, caplog):
    caplog.set_level("INFO", "headstart.access_log")
    provider = await simulated(ttft=60)
    gw = await gateway("[server]\naccess_log = true\n" + provider.toml("sim"))
    asking = asyncio.create_task(gw.chat(ask("sim/m")))
    await provider.until(lambda: provider.received)
    asking.cancel()
    [left] = await eventually(gw.calls)
    assert (499, left["id"]) in [(each.fields["status"], each.fields.get("call")) for each in caplog.records]


def test_a_target_that_hangs_is_logged_once_and_when_it_answers_again(caplog):
    caplog.set_level("INFO", "headstart")
    hangs = HangLog()
    hangs.observe([hung(900)] * 50 + [hung(6000), call()] * 5 + [refused()] * 5)
    assert not caplog.records
    hangs.observe(([hung(6000)] * 9 + [call()]) * 3)
    assert caplog.messages == [
        "box/m may be hanging: it gave no output in 2 attempts in a row, of up to 6s",
        "box/m answers again",
    ]


async def test_a_failure_is_logged_with_its_cause(gateway, http2, monkeypatch, caplog):
    async def misdirected(request):
        status = int(request.match_info["status"])
        return web.Response(status=status, text="<html>", headers={"location": "/"})

    async def resolve(host, *rest, **options):
        if host == "localhost":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        await asyncio.sleep(60 * (host == "::1"))
        return socket.getaddrinfo(host, *rest, **options)

    app, secure = web.Application(), await http2(lambda stream: None)
    app.router.add_post("/{status}/chat/completions", misdirected)
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", resolve)
    async with TestServer(app) as plain:
        causes = {
            f"http://127.0.0.1:{free_port()}": "unreachable (Connection refused)",
            "http://localhost": "unreachable (DNS lookup failed: Name or service not known)",
            secure.url: "unreachable (TLS certificate refused: ",
            f"https://127.0.0.1:{plain.port}": "unreachable (TLS handshake failed: ",
            f"http://127.0.0.1:{plain.port}/302": "it redirects (status 302)",
            f"http://127.0.0.1:{plain.port}/200": "its answer is not JSON",
            "http://[::1]": "unreachable (timed out after 0.01 s)",
        }
        gw = await gateway("".join(f'[providers.p{n}]\nbase_url = "{url}"\n' for n, url in enumerate(causes)))
        for n, (url, cause) in enumerate(causes.items()):
            if "::1" in url:
                monkeypatch.setattr("headstart.transport.pool.CONNECT_SECONDS", 0.01)
            assert (await gw.chat(ask(f"p{n}/m"))).status == 502
            assert f"an attempt at p{n}/m failed: {cause}" in caplog.text


async def test_a_target_that_cannot_be_warmed_is_logged_once(caplog):
    caplog.set_level("INFO", "headstart")
    transport, url = Transport(), f"https://127.0.0.1:{free_port()}"
    for _ in range(3):
        await transport.warm([url])
    [line] = caplog.messages
    assert line.endswith("unreachable (Connection refused)")


async def test_the_gateways_own_calls_log_no_words_of_the_provider(gateway, simulated, tmp_path, caplog):
    async def echo(request):
        return web.json_response({"error": {"message": f"Bad: {await request.text()}"}}, status=400)

    caplog.set_level("DEBUG", "headstart")
    app = web.Application()
    app.router.add_post("/chat/completions", echo)
    (tmp_path / "questions.txt").write_text("SECRET?")
    turns = [{"role": role, "content": "SECRET " * 100} for role in ["user", "assistant"] * 9 + ["user"]]
    async with TestServer(app) as provider:
        gw = await gateway(f"""
            [providers.echo]
            base_url = "http://127.0.0.1:{provider.port}"
            {(await simulated()).toml("sim")}
            [routes.r]
            targets = ["sim/m"]
            context = {{ max_tokens = 1000, history = "summarize", summarizer = "echo/m" }}
            [routes.ahead]
            targets = ["echo/m"]
            prewarm = {{ system = "SECRET" }}
            precompute = {{ questions = "questions.txt" }}
        """)
        await gw.chat({"model": "r", "messages": turns})
        await eventually(lambda: all(each in caplog.text for each in ("summary", "pre-warm", "precompute")))
    assert "SECRET" not in caplog.text


async def test_a_request_that_is_not_http_is_not_quoted(gateway, caplog):
    caplog.set_level("DEBUG")
    gw = await gateway()
    for rest in b"authorization : SECRET", b"transfer-encoding: chunked\r\n\r\nSECRET":
        reader, writer = await asyncio.open_connection("127.0.0.1", gw.url.rpartition(":")[2])
        writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n%b\r\n\r\n" % rest)
        assert b" 400 " in await reader.readline()
        writer.close()
    assert "not valid HTTP" in caplog.text and "SECRET" not in caplog.text


TROUBLE = """
import logging, threading
from headstart.config.server import ServerConfig
from headstart.core.errors import Refused
from headstart.core.log_once import ONCE
from headstart.server.logs import configure_logging

configure_logging(ServerConfig(log_format="json"))
ours, library, secret = logging.getLogger("headstart.any"), logging.getLogger("library"), "SECRET"
for number in range(50):
    ours.warning("route %s failed", "ab"[number % 2], extra=ONCE)
    library.warning("try %d at https://me:SECRET@host/SECRET?k=SECRET with url: /SECRET failed", number)
    try:
        raise KeyError from Refused(secret, status=400, api="chat")
    except KeyError:
        ours.exception("call %d failed", number)
for _ in range(2):
    ours.info("reloaded")
thread = threading.Thread(target=lambda: 1 / 0)
thread.start()
thread.join()
texts = secret, f"{secret} and {secret}", f"a\\n\\n{secret}\\r{secret}\\n"
first, *rest = (Refused(text, status=403, api="chat") for text in texts)
(wrapper := KeyError()).__cause__ = Refused(f"b {secret}", status=404, api="chat")
ours.error("tasks failed", exc_info=ExceptionGroup("", [first, ExceptionGroup("", [*rest, wrapper])]))
raise OSError
"""


def test_trouble_is_logged_once_as_json_and_without_secrets():
    written = subprocess.run([sys.executable, "-c", TROUBLE], capture_output=True, text=True).stderr
    logged = [json.loads(line) for line in written.splitlines()]
    assert [each["message"] for each in logged] == [
        "route a failed",
        "try 0 at https://host with url:  failed",
        "call 0 failed",
        "route b failed",
        *["reloaded"] * 2,
        "ZeroDivisionError was not caught",
        "tasks failed",
        "OSError was not caught",
    ]
    assert logged[-2]["traceback"].count("status 403") == 3
    assert "status 400" in logged[2]["traceback"] and "SECRET" not in written
